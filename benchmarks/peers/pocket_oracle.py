"""Kyutai's Pocket TTS package (PyPI `pocket-tts` 4.0.1) as an oracle on random weights.

    write OUT_DIR --variant NAME --seed N   a checkpoint at the variant's published size
    speak DIR TEXT OUT.wav                  upstream's generation at temperature 0
    time DIR [--quantize]                   JSON: ms per frame, first audio, load, peak RSS

Needs an interpreter with that package installed. Nothing is downloaded.
"""

import argparse
import copy
import json
import logging
import math
import os
import re
import resource
import shutil
import statistics
import sys
import tempfile
import time
import zlib
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"
sys.dont_write_bytecode = True
# Its "uninitialized" and "no EOS" warnings are both expected here.
logging.getLogger("pocket_tts.models.tts_model").setLevel(logging.ERROR)

TIMING_TEXT = "The quick brown fox jumps over the lazy dog, and then it runs back home to sleep."
RATE, FRAME = 24000, 1920


def runnable(config, directory, weights):
    """CONFIG on the SentencePiece file: the package's JSON reader breaks on tokenizers 1.0."""
    config = copy.deepcopy(config)
    config["weights_path"] = weights
    config["flow_lm"]["lookup_table"].update(
        tokenizer="sentencepiece", tokenizer_path=str(directory / "tokenizer.model")
    )
    return config


def load(directory, frames=None, **options):
    """Upstream's model and voice state from DIR, wherever DIR has been moved since `write`."""
    import yaml
    from pocket_tts import TTSModel

    directory = Path(directory).resolve()
    config = yaml.safe_load((directory / "config.yaml").read_text(encoding="utf-8"))
    config = runnable(config, directory, str(directory / "model.safetensors"))
    with tempfile.TemporaryDirectory() as scratch:
        located = Path(scratch, "config.yaml")
        located.write_text(yaml.safe_dump(config))
        model = TTSModel.load_model(config=located, **options)
    if frames:  # EOS never fires, so the length cap is the length of every chunk
        model._estimate_max_gen_len = lambda _tokens: frames
    return model, model.get_state_for_audio_prompt(directory / "voice.safetensors")


def unigram_json(sentencepiece_file):
    """A `tokenizer.json` that gives the ids of a SentencePiece unigram model."""
    import sentencepiece

    sp = sentencepiece.SentencePieceProcessor(str(sentencepiece_file))
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [],
        "normalizer": {"type": "Prepend", "prepend": "▁"},
        "pre_tokenizer": {
            "type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": False,
        },
        "post_processor": None,
        "decoder": {
            "type": "Sequence",
            "decoders": [
                {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                {"type": "ByteFallback"},
                {"type": "Fuse"},
                {"type": "Strip", "content": " ", "start": 1, "stop": 0},
            ],
        },
        "model": {
            "type": "Unigram",
            "unk_id": sp.unk_id(),
            "byte_fallback": True,
            "vocab": [[sp.id_to_piece(i), sp.get_score(i)] for i in range(sp.vocab_size())],
        },
    }  # fmt: skip


def draw(name, like, seed):
    """One tensor. No gain is 1 and no bias is 0, so a port that skips one is caught."""
    import torch

    if name.endswith(".freqs"):
        return like.clone()
    rng = torch.Generator().manual_seed(zlib.crc32(f"{seed}/{name}".encode()))
    x = torch.randn(like.shape, generator=rng)
    if name.endswith("out_eos.bias"):
        return torch.full_like(x, -16.0)  # the logit is this plus about N(0, 1)
    if name.endswith(".scale"):
        return 0.2 + 0.04 * x
    if name.endswith((".bias", "emb_mean")):
        return 0.05 * x
    if name.endswith(("bos_emb", "bos_before_voice", "conditioner.embed.weight")):
        return x
    if x.dim() == 1:
        return 1 + 0.1 * x
    if ".upsample." in name:
        fan_in = 2  # depthwise, two taps overlap
    elif ".convtr." in name:
        fan_in = 2 * x.shape[0]  # [in, out, kernel], kernel = 2 * stride
    else:
        fan_in = x[0].numel()
    gain = 0.5 if "adaLN" in name or "flow_net.input_proj" in name else 1.0
    return x * (gain / math.sqrt(fan_in))


def published_dtype(variant, name):
    small = re.search(r"_\d+m_", variant)
    teacher = variant.startswith("english") and variant.endswith("_24l")
    return "f32" if small or (teacher and name.startswith("flow_lm.")) else "bf16"


def voice_prompt(seed, seconds):
    """A buzz with a gliding pitch and syllable-rate loudness, plus a little noise."""
    import torch

    t = torch.arange(round(seconds * RATE), dtype=torch.float64) / RATE
    phase = 2 * math.pi * torch.cumsum(130 + 30 * torch.sin(1.7 * t + seed), 0) / RATE
    buzz = sum(torch.sin(k * phase) / k for k in range(1, 9))
    noise = torch.randn(len(t), generator=torch.Generator().manual_seed(seed))
    return (0.25 * buzz * (0.6 + 0.4 * torch.sin(25 * t)) + 0.02 * noise).float()[None]


def write(args):
    import torch
    import yaml
    from pocket_tts import TTSModel, export_model_state
    from pocket_tts.modules.stateful_module import init_states
    from pocket_tts.utils.config import CONFIGS_DIR, Config
    from safetensors.torch import save_file

    variants = sorted(p.stem for p in CONFIGS_DIR.glob("*.yaml"))
    if args.variant not in variants:
        sys.exit(f"unknown variant {args.variant!r}; choose from: {', '.join(variants)}")
    if not args.tokenizer.is_file():
        sys.exit(f"no SentencePiece model at {args.tokenizer}; name one with --tokenizer")
    out = args.out_dir.resolve()
    out.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(args.tokenizer, out / "tokenizer.model")
    (out / "tokenizer.json").write_text(json.dumps(unigram_json(args.tokenizer)))

    config = yaml.safe_load((CONFIGS_DIR / f"{args.variant}.yaml").read_text(encoding="utf-8"))
    table = config["flow_lm"]["lookup_table"]
    kind = "model" if table["tokenizer"] == "sentencepiece" else "json"
    table["tokenizer_path"] = str(out / f"tokenizer.{kind}")
    config.pop("weights_path_without_voice_cloning", None)
    blank = Config(**runnable(config, out, None))
    model = TTSModel._from_pydantic_config_with_weights(blank, 0.0, 1, None, -4.0)
    weights = {k: draw(k, v, args.seed) for k, v in model.state_dict().items()}
    model.load_state_dict(weights)

    # Scale the last convolution so that unit-variance latents decode to 0.08 RMS.
    with torch.no_grad():
        latents = torch.randn(1, 4, 32, generator=torch.Generator().manual_seed(args.seed))
        pcm = model.mimi.decode_from_latent(latents, init_states(model.mimi, 1, 64))
    level = 2.0 ** (round(4 * math.log2(0.08 / float(pcm.square().mean().sqrt()))) / 4)
    last = f"mimi.decoder.model.{len(model.mimi.decoder.model) - 1}.conv."
    for part in ("weight", "bias"):
        weights[last + part] *= level
    for name, value in weights.items():
        if (args.dtype or published_dtype(args.variant, name)) == "bf16":
            weights[name] = value.bfloat16()
    save_file(weights, out / "model.safetensors")
    config["weights_path"] = str(out / "model.safetensors")
    (out / "config.yaml").write_text(
        yaml.safe_dump(config, allow_unicode=True, sort_keys=False), encoding="utf-8"
    )

    # The voice goes through upstream's own cloning path, which appends one silent frame.
    model.load_state_dict(weights)
    prompt = (voice_prompt(args.seed, (args.voice_frames - 1) * FRAME / RATE) * 32767).short()
    save_wav(out / "voice.wav", prompt[0].numpy())
    state = model.get_state_for_audio_prompt(out / "voice.wav")
    export_model_state(state, out / "voice.safetensors")
    summary = {
        "variant": args.variant,
        "tensors": len(weights),
        "parameters": sum(v.numel() for v in weights.values()),
        "bytes": (out / "model.safetensors").stat().st_size,
        "voice_positions": model._flow_lm_current_end(state),
    }
    print(json.dumps(summary))


def save_wav(path, samples):
    import scipy.io.wavfile

    scipy.io.wavfile.write(path, RATE, samples)


def speak(args):
    import torch

    model, voice = load(args.dir, args.frames, temp=args.temperature, quantize=args.quantize)
    torch.manual_seed(args.seed)
    model.max_decoder_frames_per_call = 1  # else the batching, and the last bits, vary by run
    trace = {"tokens": [], "hidden": [], "eos_logits": [], "noise": [], "latents": []}
    if args.dump:
        step = model._run_flow_lm_and_increment_step
        probe = []
        model.flow_lm.out_eos.register_forward_hook(lambda _, i, o: probe.append((i[0], o[0])))
        noise = []
        model.flow_lm.flow_net.register_forward_hook(lambda _, i, o: noise.append(i[-1]))

        def traced(**inputs):
            result = step(**inputs)
            (hidden, logit), start = probe.pop(), noise.pop()
            if inputs.get("text_tokens") is not None:
                trace["tokens"].append(inputs["text_tokens"][0])
            else:
                trace["hidden"].append(hidden)
                trace["eos_logits"].append(logit)
                trace["noise"].append(start)
                trace["latents"].append(result[0][0])
            return result

        model._run_flow_lm_and_increment_step = traced
    try:
        pcm = model.generate_audio(voice, args.text)
    except ValueError as error:
        sys.exit(str(error))
    save_wav(args.out, pcm.numpy())  # float32, unclipped, no trailing silence
    if args.dump:
        from safetensors.torch import save_file

        tensors = {k: torch.cat(v) for k, v in trace.items()}
        tensors["chunk_tokens"] = torch.tensor([len(t) for t in trace["tokens"]])
        save_file(tensors, args.dump)
    rms, peak = float(pcm.square().mean().sqrt()), float(pcm.abs().max())
    print(json.dumps({"frames": len(pcm) // FRAME, "rms": round(rms, 4), "peak": round(peak, 4)}))


def measure(args):
    load_before = os.getloadavg()[0]
    started = time.perf_counter()
    import pocket_tts  # noqa: F401

    imported = time.perf_counter()
    model, voice = load(args.dir, args.frames, temp=0.0, quantize=args.quantize)
    loaded = time.perf_counter()
    runs = []
    for _ in range(1 + args.runs):  # the first run is the cold one
        cpu, begin, first, samples = time.process_time(), time.perf_counter(), None, 0
        for chunk in model.generate_audio_stream(voice, args.text):
            first = first or time.perf_counter() - begin
            samples += len(chunk)
        frames = samples // FRAME
        wall, cpu = time.perf_counter() - begin, time.process_time() - cpu
        runs.append((1e3 * wall / frames, 1e3 * cpu / frames, 1e3 * first))
    wall, cpu, first = zip(*runs[1:], strict=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    report = {
        "quantize": args.quantize,
        "frames": frames,
        "ms_per_frame": statistics.median(wall),  # whole request, text prefill included
        "ms_per_frame_best": min(wall),
        "cpu_ms_per_frame": min(cpu),
        "x_realtime": 80 / statistics.median(wall),
        "first_audio_ms": statistics.median(first),
        "first_audio_ms_best": min(first),
        "import_s": imported - started,
        "load_s": loaded - imported,
        "cold_first_audio_s": loaded - started + runs[0][2] / 1e3,
        "peak_rss_mb": peak / 1e6 * (1 if sys.platform == "darwin" else 1024),
        "load_average": [round(load_before, 2), round(os.getloadavg()[0], 2)],
    }
    print(json.dumps({k: round(v, 2) if isinstance(v, float) else v for k, v in report.items()}))


def at_least(floor):
    def count(text):
        if int(text) < floor:
            raise argparse.ArgumentTypeError(f"must be at least {floor}")
        return int(text)

    return count


def checkpoint_dir(text):
    for name in ("config.yaml", "model.safetensors", "voice.safetensors"):
        if not Path(text, name).is_file():
            raise argparse.ArgumentTypeError(f"{text} has no {name}; make it with `write`")
    return Path(text)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)

    p = commands.add_parser("write")
    p.add_argument("out_dir", type=Path)
    p.add_argument("--variant", default="english")
    p.add_argument("--seed", type=int, default=0)
    p.add_argument("--dtype", choices=("bf16", "f32"), help="default: as published")
    p.add_argument("--voice-frames", type=at_least(2), default=125)
    p.add_argument("--tokenizer", type=Path, required=True, help="the published tokenizer.model")
    p.set_defaults(run=write)

    p = commands.add_parser("speak")
    p.add_argument("dir", type=checkpoint_dir)
    p.add_argument("text")
    p.add_argument("out", type=Path)
    p.add_argument("--frames", type=at_least(1), help="per chunk; default: upstream's length cap")
    p.add_argument("--quantize", action="store_true")
    p.add_argument("--temperature", type=float, default=0.0)
    p.add_argument("--seed", type=int, default=0, help="for the noise, above temperature 0")
    p.add_argument("--dump", type=Path, help="per-frame hidden, eos_logits, noise and latents")
    p.set_defaults(run=speak)

    p = commands.add_parser("time")
    p.add_argument("dir", type=checkpoint_dir)
    p.add_argument("--quantize", action="store_true")
    p.add_argument("--frames", type=at_least(1), default=100)
    p.add_argument("--runs", type=at_least(1), default=3)
    p.add_argument("--text", default=TIMING_TEXT)
    p.set_defaults(run=measure)

    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
