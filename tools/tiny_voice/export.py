"""Joins the trained parts into a Pocket TTS checkpoint and its configuration."""

import argparse
from pathlib import Path

import yaml
from config import CONFIG
from safetensors.torch import load_file, save_file


def main(parts, out):
    tensors = {
        f"{part}.{name}": tensor.bfloat16()
        for part in ("flow_lm", "mimi")
        for name, tensor in load_file(parts / f"{part}.safetensors").items()
    }
    out.mkdir(parents=True, exist_ok=True)
    save_file(tensors, out / "model.safetensors")
    config = yaml.safe_dump(CONFIG, allow_unicode=True, sort_keys=False)
    (out / "config.yaml").write_text(config, encoding="utf-8")
    print(sum(tensor.numel() for tensor in tensors.values()), "parameters")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", type=Path, help="holds flow_lm.safetensors and mimi.safetensors")
    parser.add_argument("out", type=Path)
    main(**vars(parser.parse_args()))
