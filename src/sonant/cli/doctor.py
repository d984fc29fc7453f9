"""`sonant doctor`: what this machine has, what is wrong with it, and the fix.

Each check imports what it needs, so that a broken package fails only its own line.
"""

import os
import platform
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module, metadata
from pathlib import Path

import click

import sonant
from sonant.errors import DownloadError, InputError, SonantError, summary
from sonant.storage import cache_dir, voices_dir

_PACKAGES = "numpy", "av", "huggingface_hub", "tokenizers", "uvicorn", "torch", "triton", "mlx"
_PREFIXES = "SONANT_", "HF_", "CUDA_VISIBLE_"
# Any other variable may hold a key or a password, so only its name is shown.
_SHOWN = "SONANT_HOME", "SONANT_ISA", "HF_HOME", "HF_HUB_OFFLINE", "CUDA_VISIBLE_DEVICES"
_LEAST_FREE_BYTES = 1e9
_REINSTALL = "install sonant again, in a new virtual environment"


@click.command()
@click.pass_context
def doctor(context: click.Context) -> None:
    """Check this machine's set-up, and say how to fix what is wrong.

    The report holds no keys, so you can paste it into a bug report. The exit status is 1 only if
    sonant cannot speak at all.
    """
    failed = [name for name, check in _CHECKS.items() if not _report(name, check)]
    click.echo(f"\nTo fix: {', '.join(failed)}." if failed else "\nAll is well.")
    context.exit(int("speech" in failed))


def _report(name: str, check: Callable[[], str]) -> bool:
    try:
        passed, text = True, check()
    except Exception as error:
        advice = "" if isinstance(error, SonantError) else f"; {_REINSTALL}"
        passed, text = False, summary(error) + advice
    if (home := os.path.expanduser("~").rstrip(os.sep)) != "":  # noqa: PTH111 (Path's may raise)
        text = text.replace(home + os.sep, "~" + os.sep)
    click.echo(f"{'ok ' if passed else 'FIX'}  {name:<11}{text}")
    return passed


def _system() -> str:
    python = f"{platform.python_implementation()} {platform.python_version()}"
    return f"sonant {sonant.__version__}, {python}, {platform.platform()}"


def _packages() -> str:
    found = (each for name in _PACKAGES for each in list(metadata.distributions(name=name))[:1])
    return ", ".join(f"{each.name} {each.version}" for each in found)


def _variables() -> str:
    names = [n for n in os.environ if n.startswith(_PREFIXES) or n.upper().endswith("_PROXY")]
    shown = (f"{name}={os.environ[name]}" if name in _SHOWN else name for name in sorted(names))
    return ", ".join(shown) or "none set"


def _cpu() -> str:
    from sonant.backends import open_backend

    found = f"{open_backend('cpu', None).describe()}, of {os.cpu_count()} logical CPUs"
    if "portable" in found:
        raise InputError(
            f"{found}; these kernels are several times slower than AVX2's or NEON's, so unset "
            "SONANT_ISA, use a native Python, or give the virtual machine its host's CPU type"
        )
    return found.removeprefix("CPU, ")


def _gpu() -> str:
    from sonant.backends import gpu_device, open_backend

    if (device := gpu_device()) is None:
        if sys.platform == "win32":
            return "not used on Windows; CUDA needs WSL 2"
        return "none answers; if there is an NVIDIA GPU, check that `nvidia-smi` lists it"
    found = open_backend(device, None).describe()
    if device == "cuda" and not (os.environ.get("CC") or any(map(shutil.which, ("gcc", "clang")))):
        raise InputError(f"{found}, but Triton finds no C compiler; install gcc")
    return found


def _speech() -> str:
    with sonant.load("tiny", device="cpu") as engine:
        start = time.perf_counter()
        seconds = len(engine.generate("This machine can speak.", seed=0).audio) / engine.sample_rate
    return f"tiny made {seconds:.1f} s of audio in {time.perf_counter() - start:.2f} s on the CPU"


def _codecs() -> str:
    return f"FFmpeg {import_module('av').ffmpeg_version_info}"


def _player() -> str:
    from sonant.audio.playback import try_player

    return try_player(24000)


def _hub() -> str:
    from huggingface_hub import constants

    from sonant.models import registry
    from sonant.weights import hub

    family = next(registry.families())
    cached = family.is_cached(next(iter(family.variants)))
    default = f"{family.name} is {'' if cached else 'not '}downloaded"
    if constants.HF_HUB_OFFLINE:
        return f"not asked, since HF_HUB_OFFLINE is set, and {default}"
    try:
        hub.check_reachable(next(alias for alias in family.aliases if "/" in alias))
    except DownloadError as error:
        raise InputError(f"{error} ({default})") from None
    return f"it answers, and {default}"


def _downloads() -> str:
    from huggingface_hub import constants

    return _folder(Path(constants.HF_HUB_CACHE), "HF_HOME")


def _weights() -> str:
    from sonant.weights.cache import packed_files

    place, files = _folder(cache_dir(), "SONANT_HOME"), packed_files()
    found = f"{sum(file.size for file in files) / 1e6:.0f} MB packed in {place}"
    if outdated := sum(file.size for file in files if not file.usable):
        raise InputError(f"{found}; {outdated / 1e6:.0f} MB is outdated: run `sonant cache prune`")
    return found


def _voices() -> str:
    place = _folder(voices_dir(), "SONANT_HOME")
    return f"{len(sonant.voices.list())} in {place}"


def _folder(path: Path, variable: str) -> str:
    """It may not exist yet, and then the nearest folder above it must be writable."""
    nearest = next(each for each in (path, *path.absolute().parents) if os.path.lexists(each))
    fix = f"set {variable} to another folder"
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"cannot write in {path} ({error.strerror}); {fix}") from None
    free = shutil.disk_usage(nearest).free
    found = f"{path}, with {free / 1e9:.1f} GB free"
    if free < _LEAST_FREE_BYTES:
        raise InputError(f"{found}; free some space, or {fix}")
    return found


_CHECKS = {
    "system": _system,
    "packages": _packages,
    "variables": _variables,
    "cpu": _cpu,
    "gpu": _gpu,
    "speech": _speech,
    "codecs": _codecs,
    "player": _player,
    "hub": _hub,
    "downloads": _downloads,
    "weights": _weights,
    "voices": _voices,
}
