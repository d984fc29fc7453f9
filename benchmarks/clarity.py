"""Whisper's word error rate on `tiny`, from sonant and from upstream's package.

    python benchmarks/clarity.py SENTENCES.txt --peers PEERS

Run it from the repository's root, with `make accept`'s packages. SENTENCES.txt has one on each
line, and PEERS is an environment with `pocket-tts==4.0.1` and `tokenizers<1`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import sonant

ROOT = Path(__file__).parents[1]
UPSTREAM = """
import json, sys, numpy, pathlib, torch
from pocket_tts import TTSModel
torch.manual_seed(0)
model = TTSModel.load_model(config="config.yaml")
voice = model.get_state_for_audio_prompt(pathlib.Path(f"embeddings/{sys.argv[1]}.safetensors"))
numpy.savez(sys.argv[2], *[model.generate_audio(voice, text) for text in json.load(sys.stdin)])
"""


def from_upstream(peers, voice, sentences):
    with tempfile.TemporaryDirectory() as scratch:
        command = [peers.absolute() / "bin/python", "-c", UPSTREAM, voice, f"{scratch}/clips.npz"]
        tiny = ROOT / "src/sonant/models/pocket/tiny"
        subprocess.run(command, cwd=tiny, input=json.dumps(sentences), text=True, check=True)
        return list(np.load(f"{scratch}/clips.npz").values())


def main():
    sys.path.append(str(ROOT))
    from tests.support.whisper import transcribe, word_error_rate

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--count", type=int, default=50)
    given = parser.parse_args()
    sentences = given.sentences.read_text().splitlines()[: given.count]
    with sonant.load("tiny", device="cpu") as engine:
        for voice in engine.voices:
            requests = [sonant.Request(s, voice=voice, seed=i) for i, s in enumerate(sentences)]
            ours = [speech.audio for speech in engine.generate_batch(requests)]
            takes = {"sonant": ours, "upstream": from_upstream(given.peers, voice, sentences)}
            rates = {name: word_error_rate(transcribe(c), sentences) for name, c in takes.items()}
            print(json.dumps({"voice": voice} | rates), flush=True)


if __name__ == "__main__":
    main()
