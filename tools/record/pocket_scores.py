"""Records the attention scores of `pocket-tts-timestamped` for tests/timing.

In an environment with `pocket-tts-timestamped==1.4.0`, from the repository's root:

    PYTHONPATH=src:. python tools/record/pocket_scores.py
"""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import yaml
from pocket_tts_timestamped import TTSModel
from pocket_tts_timestamped.timestamps.alignment import SelectedAttentionCapture

from sonant.models.alignment import parse_heads
from tests.models.pocket import cases

with tempfile.TemporaryDirectory() as scratch:
    case, heads, recorded = cases.CASES["lsd"], parse_heads(cases.ALIGNMENT_HEADS), []
    folder, config = case.write(Path(scratch)), case.narrow_config()
    table = config["flow_lm"]["lookup_table"]
    table["tokenizer_path"] = str(folder / table["tokenizer_path"])
    config["weights_path"] = str(folder / "model.safetensors")
    config["timestamp_heads"] = [{"layer": layer, "head": head} for layer, head in heads]
    (located := folder.parent / "located.yaml").write_text(yaml.safe_dump(config))
    model = TTSModel.load_model(config=located, temp=0, eos_threshold=1e9)
    model._estimate_max_gen_len = lambda _tokens: cases.FRAMES
    record = SelectedAttentionCapture.record

    def watched(capture, layer, indices, attention):
        recorded.append(attention[0].numpy())
        record(capture, layer, indices, attention)

    with mock.patch.object(SelectedAttentionCapture, "record", watched):
        voice = model.get_state_for_audio_prompt(cases.CLIP)
        list(model.generate_audio_with_timestamps_stream(voice, cases.TEXT))
    scores = np.concatenate(recorded).reshape(cases.FRAMES, len(heads), -1).sum(1)
    np.savez(cases.RECORDED / "scores.npz", scores=scores)
    print(scores.shape)
