"""A model that does what a test tells it to, and a back end that a test can watch and hold up."""

import threading
from dataclasses import dataclass

import numpy as np

from sonant.backends.cpu import CpuBackend
from sonant.backends.graph import Graph
from sonant.backends.ops import Attention, KvCache, State
from sonant.engine.api import Engine
from sonant.engine.introspection import usage
from sonant.models.base import END, Model, Prefix, Sampling, Segment, Sequence, Stop, StopRule
from sonant.text import speaking_seconds
from sonant.weights.checkpoint import Matrix, Origin
from sonant.weights.precision import Precision

FRAME = 1920
# At its peak on every frame's edge, so that a careless join would click.
TONE = np.cos(np.arange(FRAME) * 2 * np.pi / 240).astype(np.float32)
_WIDTH = 24


def talk(frames, loudness=0.2):
    """Frames that never repeat. Column 0 is the loudness of a tone."""
    rows = np.random.default_rng(frames).standard_normal((frames, _WIDTH)).astype(np.float32)
    rows[:, 0] = loudness
    return rows


def usual_frames(text):
    return round(speaking_seconds(text) * 12.5) + 2


@dataclass(frozen=True)
class _Settings:
    pass


class _Counting(StopRule):
    stateless = True

    def __init__(self, slots):
        super().__init__(slots)
        self._ends = np.zeros(slots, int)

    def start(self, slot, sequence):
        self._ends[slot] = sequence.stop

    def check(self, slots, steps, limits, outputs):
        return [Stop(row, steps[row], END) for row in np.flatnonzero(steps == self._ends[slots])]


class Scripted(Model):
    """`plan(spec)` gives the frames of a sequence, after which it ends."""

    name = "scripted"
    presets = tuple(f"voice{i}" for i in range(40))
    default_voice = "voice0"
    piece_limit = 80
    sampling = Sampling(0.7)
    settings = _Settings()
    origin = Origin("scripted", "1")
    prefix_rows = 21

    def __init__(self, plan=lambda spec: talk(usual_frames(spec.text))):
        self._plan, self.specs = plan, []
        cache, state = KvCache(1, _WIDTH // 3), State(1, _WIDTH)
        prefill, step, head, codec = (
            Graph("prefill"),
            Graph("frame"),
            Graph("frame"),
            Graph("codec"),
        )
        prefill.attend(prefill.input("rows", _WIDTH), cache, Attention(1))
        step.store(step.attend(step.load(state), cache, Attention(1)), State(1, _WIDTH // 3))
        head.store(frame := head.pool(head.input("frame", _WIDTH), "last"), state)
        tone = Matrix("tone", FRAME, 1, lambda: TONE, "exact")
        loudness = codec.columns(codec.input("frame", _WIDTH), 0, 1)
        self.programs = {
            "prefill": prefill.finish(),
            "step": step.finish(),
            "head": head.finish(frame=frame),
            "codec": codec.finish(audio=codec.linear(loudness, tone)),
        }

    def length(self, text):
        return len(text)

    def raw_pieces(self, text, params):
        return text.split("|")

    def piece_seed(self, seed, index):
        return seed

    def voice(self, source, encode, raw):
        rows = talk(self.prefix_rows)
        return Prefix(source, lambda: [Segment("prefill", {"rows": rows}, len(rows))])

    def sequence(self, spec, voice):
        self.specs.append(spec)
        frames, limit = self._plan(spec), spec.cap or 1000
        prompt = Segment("prefill", {"rows": talk(len(spec.text))}, len(spec.text))
        inputs = {"frame": np.resize(frames, (limit, _WIDTH))}
        return Sequence(voice, [prompt], inputs, limit, max(len(frames), spec.minimum))

    def stop_rule(self, slots):
        return _Counting(slots)


class Watched(CpuBackend):
    """Logs (program, batch) in `calls`, after giving them to `before_call`.

    With `lag`, results are late, as on a GPU, so the engine launches ahead of what it has read.
    """

    def __init__(self, lag=0, threads=1):
        super().__init__(threads)
        self.calls, self.before_call = [], lambda program, batch: None
        self._lag, self.joins_step_and_head = lag, lag > 0

    def load(self, *arguments):
        runtime = super().load(*arguments)
        run = runtime.run

        def watched(program, batch, inputs):
            self.before_call(program, batch)
            self.calls.append((program, batch))
            return _Late(run(program, batch, inputs), self._lag)

        runtime.run = watched
        return runtime

    def count(self, program):
        return sum(program in name.split("+") for name, _ in self.calls)

    def hold_at(self, program, count):
        """Stops the device before a program's `count`th call from now. Gives (reached, resume)."""
        reached, resume, target = threading.Event(), threading.Event(), self.count(program) + count

        def hold(name, _):
            if program in name.split("+") and self.count(program) + 1 == target:
                reached.set()
                assert resume.wait(20)

        self.before_call = hold
        return reached, resume


class _Late:
    def __init__(self, pending, polls):
        self.result, self._polls = pending.result, polls

    def ready(self):
        self._polls -= 1
        return self._polls < 0


def scripted_engine(model=None, backend=None, max_requests=64, kv_bytes=None):
    return Engine(model or Scripted(), backend or Watched(), Precision(), max_requests, kv_bytes)


def is_idle(engine):
    """Whether every slot and page has come back."""
    return usage(engine)[1:] == (0, 0)


def heard(chunks):
    return np.concatenate([np.zeros(0, np.float32), *chunks])
