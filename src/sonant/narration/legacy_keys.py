"""The part of a take's key that release 0.1.0 derived from the engine's internals.

Takes stored by that release are found only while these bytes stay exactly the same.
"""

from dataclasses import replace

import numpy as np

from sonant.engine.api import Engine
from sonant.engine.introspection import first_sequence, model_of, prepare
from sonant.engine.request import Request
from sonant.models.base import GenerationParams

_PROBE = "A quick sample, just to see how the voice begins."
# The settings and program inputs that the release had, over all families.
_SETTINGS = """
    eos_threshold frames_after_eos noise_clamp flow_steps feed predictor_temperature predictor_top_k
    predictor_top_p clone min_frames penalty_window depth_temperature depth_top_k stop_threshold
    stop_hazard cap_guard cap_ratio cap_margin_s loop_guard loop_boost loop_backstop loop_every
    loop_stall loop_window loop_period loop_agreement tag_hold_s filler_hold_s speaker_hold_s
    piece_frames gap_s text_temperature text_top_k
""".split()  # noqa: SIM905
_INPUTS = """
    banned codes control end_bias end_boost fixing frame keys_and_values noise rows sampler samplers
    speaker text text_sampler
""".split()  # noqa: SIM905


def released_manner(engine: Engine, request: Request) -> bytes:
    """The request's settings as text, then the model's inputs for a fixed sentence."""
    probe = replace(request, text=_PROBE, seed=0, normalize=False, pronunciations=None)
    sequence = first_sequence(engine, probe)
    # It gave every step its own row, and Maya 2 a boost that starts as zeros.
    step_inputs = sequence.all_inputs()
    if "end_boost" in model_of(engine).programs["head"].inputs:
        step_inputs["end_boost"] = np.zeros(sequence.limit, np.float32)
    parts = [f"({_as_released(prepare(engine, probe).params)}, {request.speed or 1.0!r})".encode()]
    for inputs in [*(segment.inputs for segment in sequence.whole_prompt()), step_inputs]:
        parts += [np.asarray(inputs[name]).tobytes() for name in sorted(inputs) if name in _INPUTS]
    return b"".join(parts)


def _as_released(params: GenerationParams) -> str:
    sampling = ", ".join(
        f"{name}={getattr(params.sampling, name)!r}"
        for name in ("temperature", "top_k", "top_p", "repetition_penalty")
    )
    settings = ", ".join(f"{k}={v!r}" for k, v in vars(params.settings).items() if k in _SETTINGS)
    return (
        f"Style(sampling=Sampling({sampling}), settings=Settings({settings}), "
        f"language={params.language!r}, instruction={params.instruction!r}, raw={params.raw!r})"
    )
