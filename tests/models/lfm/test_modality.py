"""Every transition of each machine, reached by scripting what a real engine draws."""

import numpy as np
import pytest

from tests.models.lfm.cases import END
from tests.models.lfm.checkpoints import LFM2_TOKENS, LFM3_TOKENS

T, A = "t" * 6, "a" * 12
# (generation, mode, name): the script, then each step's kind and the reason for stopping. A reply
# that ends in `cap` is given exactly as many steps as are listed.
PATHS = {
    (2, "interleaved", "blocks take turns"): ({}, T + A + T + A + "tt", "cap"),
    (2, "interleaved", "im_end stops"): ({2: "im_end"}, "ttt", "end"),
    (2, "interleaved", "im_end stops in the last slot"): ({5: "im_end"}, T, "end"),
    (2, "interleaved", "audio_start is text"): ({1: "audio_start"}, T + "aa", "cap"),
    (2, "interleaved", "after text_end audio runs on"): (
        {2: "text_end", 20: END, 21: "im_end"},
        "ttt" + "a" * 18 + "t",
        "end",
    ),
    (2, "interleaved", "text inherits a cut block"): ({8: END}, T + "aaa" + "t" * 9 + "a", "cap"),
    (2, "interleaved", "an end in the last slot"): ({17: END}, T + A + T + "a", "cap"),
    (2, "interleaved", "three trailing segments pass"): (
        {0: "text_end", 2: END, 5: END, 8: END, 9: "im_end"},
        "taa" * 3 + "t",
        "end",
    ),
    (2, "interleaved", "a fourth does not"): (
        {0: "text_end", 2: END, 5: END, 8: END},
        "taa" * 3 + "t",
        "unclosed",
    ),
    (2, "interleaved", "one endless segment"): ({0: "text_end"}, "t" + "a" * 30, "cap"),
    (2, "sequential", "text_end means nothing"): ({1: "text_end"}, "t" * 9, "cap"),
    (2, "sequential", "audio and back"): (
        {1: "audio_start", 16: END, 18: "im_end"},
        "tt" + "a" * 15 + "tt",
        "end",
    ),
    (2, "text", "only im_end stops"): ({1: "text_end", 8: "im_end"}, "t" * 9, "end"),
    (3, "interleaved", "blocks take turns"): ({}, T + A + T + A + "tt", "cap"),
    (3, "interleaved", "im_end stops"): ({19: "im_end"}, T + A + "tt", "end"),
    (3, "interleaved", "markers are text"): ({1: "audio_start", 2: "mixed_start"}, T + "a", "cap"),
    (3, "interleaved", "after text_end audio runs on"): (
        {5: "text_end", 22: END, 23: "mixed_end", 24: "im_end"},
        T + "a" * 17 + "tt",
        "end",
    ),
    (3, "interleaved", "an end frame leaves the blocks"): ({8: END}, T + "aaa" + T * 3, "cap"),
    (3, "interleaved", "then text_end stops"): ({17: END, 19: "text_end"}, T + A + "tt", "end"),
    (3, "sequential", "audio and back, with no cap on segments"): (
        {
            step + half: (END if half else "audio_start")
            for step in range(0, 15, 3)
            for half in (0, 2)
        },
        "taa" * 5 + "tt",
        "cap",
    ),
    (3, "sequential", "mixed_start opens blocks"): ({1: "mixed_start"}, "tt" + T + A + "t", "cap"),
    (3, "sequential", "im_end stops"): ({3: "im_end"}, "tttt", "end"),
    (3, "text", "text_end stops"): ({7: "text_end"}, "t" * 8, "end"),
}


@pytest.mark.parametrize("path", PATHS, ids=lambda path: "-".join(map(str, path)))
def test_transitions(engines, script, path):
    (generation, mode, _), (forced, kinds, reason) = path, PATHS[path]
    engine, tokens = engines(generation), {2: LFM2_TOKENS, 3: LFM3_TOKENS}[generation]
    script.forced, script.steps = {step: tokens.get(x, END) for step, x in forced.items()}, []
    steps = len(kinds) + 9 * (reason != "cap")
    reply = engine.conversation(mode=mode, max_steps=steps, temperature=0, seed=0).send("Hello.")
    list(reply)
    assert (script.kinds, reply.stats.reason) == (kinds, reason)
    sounding = kinds.count("a") - list(forced.values()).count(END)
    assert len(reply.audio) == 1920 * sounding == 1920 * reply.stats.frames
    assert "<|" not in reply.text


@pytest.mark.parametrize(("generation", "frames"), [(2, 5), (3, 2)])
def test_an_end_code_in_a_later_codebook(engine, script, generation, frames):
    """It ends LFM3's audio. LFM2 goes on, and leaves only that frame out of the sound."""
    frame = np.ones({2: 8, 3: 12}[generation], np.int32)
    frame[3] = {2: 2048, 3: 2016}[generation]
    script.forced = {2: frame}
    speech = engine.generate("Hello.", raw=True, temperature=0, max_frames=6)
    assert len(speech.audio) == 1920 * frames
