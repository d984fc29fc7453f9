"""The real frame head, with scripted logits in place of the first codebook's matmul."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from sonant.backends import open_backend, ops
from sonant.engine.api import Engine
from sonant.models import draws
from sonant.models.base import Sequence
from sonant.models.maya2.config import Settings
from sonant.models.maya2.loading import random_sources
from sonant.models.maya2.model import Maya, piece_seed
from sonant.models.maya2.stopping import MayaStopRule, StopParams
from sonant.weights.precision import Precision
from tests.models.maya2.cases import NARROW
from tests.support.devices import DEVICES
from tests.support.scripted import Watched

END = 2048
TEXT = "Hello there."  # at least 4 frames, and at most 117


class ScriptedMaya(Maya):
    def __init__(self):
        super().__init__(random_sources(replace(NARROW, depth_layers=1)), {})
        head, logits = self.programs["head"], ops.Value(END + 1, 1, False)
        recorded = [
            ops.Combine(op.out, logits, op.add, "add")
            if isinstance(op, ops.Linear) and op.out.channels == END + 1
            else op
            for op in head.ops
        ]
        inputs = head.inputs | {"logits": logits}
        self.programs["head"] = replace(head, inputs=inputs, ops=tuple(recorded))

    def sequence(self, spec, voice):
        sequence, self.boosted = super().sequence(spec, voice), []
        sequence.inputs["logits"] = np.float32([self.script(n) for n in range(sequence.limit)])
        return sequence

    def stop_rule(self, slots):
        rule = super().stop_rule(slots)
        step_input = rule.step_input

        def watched(name, slots, steps):
            if (rows := step_input(name, slots, steps)) is not None and rows.any():
                self.boosted += steps.tolist()
            return rows

        rule.step_input = watched
        return rule


@pytest.fixture(scope="module", params=[*DEVICES, "running ahead"])
def speak(request):
    ahead = request.param == "running ahead"
    model, backend = ScriptedMaya(), Watched(lag=2) if ahead else open_backend(request.param, 1)

    def speak(script, text=TEXT, **request):
        model.script = script
        defaults = {"seed": 3, "raw": True, "temperature": 1, "repetition_penalty": 0}
        stats = engine.generate(text, **defaults | request).stats
        speak.boosted = [step for step in model.boosted if step < stats.frames]
        speak.pieces = stats.pieces
        return stats.frames, stats.reason

    with Engine(model, backend, Precision(), 1, 1 << 24) as engine:
        yield speak


def logits(codes, end=1e-20):
    """At temperature 1, end-of-audio has the probability `end`, and the codes share the rest."""
    row = np.full(END + 1, -100.0)
    row[codes], row[END] = math.log((1 - end) / len(codes)), math.log(end)
    return row


def upstream_probabilities(row, recent, temperature, top_k, top_p, repetition_penalty):
    row = row / temperature
    row[list(set(recent))] -= repetition_penalty
    weights = np.where(row >= np.sort(row)[-top_k], np.exp(row - row.max()), 0)
    order = np.argsort(-weights)
    above = np.cumsum(weights[order]) - weights[order]
    weights[order[above > top_p * weights.sum()]] = 0
    return weights / weights.sum()


@pytest.mark.parametrize(
    "settings", [(0.9, 64, 1.0, 0.8), (0.5, 3, 1.0, 2.0), (1.4, 40, 0.6, 1.5), (1.0, 2048, 0.9, 5)]
)
def test_the_first_code_is_drawn_in_upstreams_order(speak, observed, settings):
    rows = np.random.default_rng(0).standard_normal((40, END + 1))
    rows[:, [*range(14), END]] += 6  # So that codes recur, and end-of-audio is a rival.
    names = ("temperature", "top_k", "top_p", "repetition_penalty")
    request = dict(zip(names, settings, strict=True))
    speak(rows.__getitem__, max_frames=40, options={"min_frames": 40}, **request)
    codes = [frame[0] for frame, _ in observed]
    assert len(codes) == 40
    assert any(signals[0] for _, signals in observed)
    for n, (draw,) in enumerate(draws.uniform(piece_seed(3, 0), 40, 1)):
        expected = upstream_probabilities(rows[n], codes[max(n - 12, 0) : n], *settings)
        signals = [expected[END], expected.argmax() == END]
        np.testing.assert_allclose(observed[n][1], signals, atol=1e-5)
        cumulative = expected[:END].cumsum()
        assert codes[n] == (cumulative > draw * cumulative[-1]).argmax()


@pytest.mark.parametrize(
    ("codes", "end", "request_", "expected"),
    [
        (20, 0.1, {}, (4, "aeos_argmax")),
        (1, 0.36, {}, (4, "aeos_tau")),
        (1, 0.34, {}, (6, "aeos_hazard")),  # 0.34, 0.56, 0.71
        (1, 0.1, {}, (12, "aeos_hazard")),
        (1, 0.1, {"options": {"stop_hazard": 0.25}}, (6, "aeos_hazard")),
        (1, 0.1, {"options": {"stop_threshold": 0.05, "min_frames": 9}}, (9, "aeos_tau")),
        (1, 0.45, {"top_k": 1, "max_frames": 12}, (12, "max_frames")),
        (1, 0.45, {"temperature": 0, "max_frames": 12}, (12, "max_frames")),
        (1, 0.55, {"temperature": 0}, (4, "aeos_argmax")),
        (1, 0.45, {"temperature": 0, "repetition_penalty": 0.3}, (4, "aeos_argmax")),
    ],
)
def test_the_controlled_stop(speak, codes, end, request_, expected):
    assert speak(lambda _: logits(range(codes), end), **request_) == expected


@pytest.mark.parametrize("narrowing", [{"top_k": 1}, {"top_p": 1e-6}, {"temperature": 1e-4}])
def test_the_best_code_stands_in_when_only_the_end_is_left(speak, observed, narrowing):
    assert speak(lambda n: logits([n + 5], 0.9), **narrowing) == (4, "aeos_argmax")
    assert [frame[0] for frame, _ in observed[:4]] == [5, 6, 7, 8]


def test_the_caps(speak):
    def endless(n):
        return logits([n])

    assert speak(endless) == (117, "cap_guard")
    assert (speak.pieces[0].cap, speak.pieces[0].loop_boosts) == (117, 0)
    assert speak(endless, options={"max_piece_frames": 30}) == (30, "cap")
    assert speak(endless, "a", language="mr", options={"cap_guard": False}) == (164, "cap")
    assert speak(endless, "a", max_frames=23, options={"cap_ratio": 0}) == (15, "cap_guard")
    assert speak(endless, "a", max_frames=15, options={"cap_ratio": 0}) == (15, "max_frames")


def test_the_engines_own_limits_hold_when_they_are_tighter(speak):
    frames, reason = speak(lambda n: logits([n]), "Hi.", raw=False, temperature=0)
    assert (reason, 25 < frames < 60) == ("cap", True)
    text, eager = "A much longer sentence than that one.", lambda n: logits([n], 0.9)
    assert speak(eager, text, options={"min_frames": 1}) == (1, "aeos_argmax")
    assert speak(eager, text, options={"min_frames": 1}, raw=False, temperature=0)[0] > 5


def test_a_boost_lets_a_stalled_model_end_by_itself(speak):
    # Four more in the logit, after the temperature, turn 0.01 into 0.36.
    assert speak(lambda _: logits([7], 0.01) / 2, temperature=0.5) == (32, "aeos_tau")


def test_unless_it_is_raw_long_pauses_are_not_loops(speak):
    def two_pauses(n):
        return logits([n if n % 38 < 4 else 7])

    text, settings = "A sentence that is long enough to take its time. " * 2, {"max_frames": 76}
    speak(two_pauses, text, **settings)
    assert speak.boosted
    assert speak(two_pauses, text, raw=False, temperature=0, **settings) == (76, "max_frames")
    assert not speak.boosted
    speak(lambda _: logits([7]), text, raw=False, temperature=0, max_frames=40)
    assert speak.boosted == list(range(36, 40))


def test_a_loop_that_outlasts_the_boost_is_cut(speak):
    assert speak(lambda _: logits([7])) == (56, "loop_backstop")
    assert speak.boosted == list(range(32, 56))
    assert speak(lambda n: logits([n % 5])) == (88, "loop_backstop")
    assert speak.boosted == list(range(64, 88))


def test_a_clean_check_clears_the_boost_and_its_clock(speak):
    assert speak(lambda n: logits([7 if n < 35 else n]), max_frames=60) == (60, "max_frames")
    assert speak.boosted == [32, 33, 34, 35]
    options = {"loop_stall": 8, "loop_backstop": 10}
    assert speak(lambda n: logits([7 if n < 12 else 9]), options=options) == (30, "loop_backstop")
    assert speak.boosted == [*range(8, 14), *range(20, 30)]
    assert speak.pieces[0].loop_boosts == 2


def test_the_other_modes_of_the_loop_guard(speak):
    stop, off = {"loop_guard": "stop"}, {"loop_guard": "off"}
    assert speak(lambda _: logits([7]), options=stop) == (32, "loop_stall")
    assert speak(lambda n: logits([n % 16]), options=stop) == (64, "loop_period")
    assert speak(lambda _: logits([7]), options=stop, max_frames=32) == (32, "max_frames")
    assert speak(lambda _: logits([7]), options=off, max_frames=60) == (60, "max_frames")


def test_an_exempt_window_delays_the_guard_and_keeps_a_boost(speak):
    stop = {"loop_guard": "stop"}
    assert speak(lambda _: logits([7]), "[sighs] Oh.", options=stop) == (52, "loop_stall")
    # Exempt from 27 to 75.
    text, options = "Hi. Ravi: yes.", {"loop_stall": 8, "speaker_hold_s": 1}
    speak(lambda n: logits([7 if n < 30 else n]), text, options=options, max_frames=80)
    assert speak.boosted == list(range(8, 76))


def follow(codes, settings):
    """Runs a batch of [sequences, frames] first codes. Gives each step's stops and waits."""
    slots = np.arange(len(codes))
    rule, signals = MayaStopRule(len(slots)), np.zeros((len(slots), 2), np.float32)
    for slot, own in zip(slots, itertools.cycle(settings), strict=False):
        rule.start(
            slot, Sequence(None, [], {}, 999, StopParams(own, own.loop_rule(True), 0, [], 4.0))
        )
    for step, column in enumerate(codes.T):
        outputs = {"frame": column[:, None], "signals": signals}
        stops = rule.check(slots, np.full_like(slots, step), np.full_like(slots, 999), outputs)
        yield {stop.row: stop.reason for stop in stops}, rule.blocking


def test_the_cheap_test_misses_no_loop_in_a_batch_of_mixed_settings():
    random, found = np.random.default_rng(1), set()
    small = {"loop_window": 9, "loop_agreement": 0.5, "loop_stall": 4}
    settings = [Settings(loop_guard="stop"), Settings(loop_guard="stop", **small)]
    cases = itertools.product((1, 2, 3, 9, 15, 16, 17), (0.02, 0.1, 0.15, 0.2, 0.3), settings)
    frames = np.arange(90)
    codes = np.array(
        [np.where(random.random(90) < n, frames + 99, frames % p) for p, n, _ in cases]
    )
    for n, (stops, _) in enumerate(follow(codes, settings), 1):
        for row, own in zip(range(len(codes)), itertools.cycle(settings)):
            recent = codes[row, np.arange(n - own.loop_rule(True).span, n).clip(0)]
            stalled, periodic = own.loop_rule(True).find(recent[None, :, None], np.array([n]))
            loop = "loop_stall" if stalled[0] else "loop_period" if periodic[0] else None
            assert stops.get(row) == (None if n % 2 else loop)
            found.add(stops.get(row))
    assert found == {None, "loop_stall", "loop_period"}


def test_ordinary_speech_never_holds_the_device_back():
    codes = np.random.default_rng(0).integers(200, size=(1, 500))
    assert not any(stops or blocking.any() for stops, blocking in follow(codes, [Settings()]))
