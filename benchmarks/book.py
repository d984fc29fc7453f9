"""Narrates a long book twice, once killed again and again, and compares the files and the memory.

    python benchmarks/book.py [--words 50000] [--threads N]

Exits with 1 unless the two files are equal, the memory is flat and the last subtitles are on time.
"""

import argparse
import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sonant.audio.recordings import read_recording
from sonant.narration.cues import read_cues

_CHAPTER_WORDS = 2500
_KILLED_AT = (0.1, 0.35, 0.6, 0.85)
# The whole book may take this much more memory than a tenth of it.
_FLAT = 1.25
_LAST_CUES, _LATEST_MS = 50, 150
_CHOICES = (
    "the miller|her brother|an old sailor|the doctor|our neighbour|a stranger|the youngest child",
    "carried|painted|found|repaired|forgot|sold|counted|watched|borrowed|hid",
    "the heavy|a broken|the last|another|the yellow|a narrow|his best",
    "basket|ladder|letter|lantern|wagon|window|blanket|kettle|map",
    "near the river|behind the church|on the hill|at the market|in the garden|by the gate",
    "before dawn|that evening|in 1887|on Monday|after 3 days|without a word|at last",
)


def write_book(path: Path, words: int) -> None:
    """Hard-wrapped chapters of sentences that hardly ever repeat."""
    draw = random.Random(0)

    def clause() -> str:
        return " ".join(draw.choice(options.split("|")) for options in _CHOICES)

    def sentence() -> str:
        text = clause() + (f", and {clause()}." if draw.random() < 0.3 else ".")
        return text[0].upper() + text[1:]

    blocks, count, chapters = [], 0, 0
    while count < words:
        if count >= chapters * _CHAPTER_WORDS:
            chapters += 1
            blocks.append(f"CHAPTER {chapters}")
        blocks.append(textwrap.fill(" ".join(sentence() for _ in range(draw.randint(1, 7)))))
        count += len(blocks[-1].split())
    path.parent.mkdir()
    path.write_text("\n\n".join(blocks))


def narrate(book: Path, flags: list[str], kill: Callable[[], bool] = bool) -> dict[str, Any]:
    """The command's report, if it was not killed, and its peak memory."""
    output = book.with_suffix(".m4b")
    command = [sys.executable, "-m", "sonant", "narrate", book, "-o", output, "--json", *flags]
    with tempfile.TemporaryFile() as report:
        process = subprocess.Popen(command, stdout=report)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if kill():
                process.kill()
            time.sleep(0.02)
        process.returncode = os.waitstatus_to_exitcode(ended[1])
        if process.returncode > 0:
            sys.exit("sonant narrate failed")
        report.seek(0)
        peak_mb = ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        return json.loads(report.read() or "{}") | {"peak_mb": round(peak_mb)}


def killed_and_resumed(
    book: Path, flags: list[str], takes_bytes: int
) -> tuple[int, dict[str, Any]]:
    """Kills the command four times while it speaks and once while it writes, then lets it end."""
    takes = Path(f"{book.with_suffix('.m4b')}.takes")
    moments: list[Callable[[], bool]] = [
        lambda share=share: takes.exists() and takes.stat().st_size > share * takes_bytes
        for share in _KILLED_AT
    ]
    moments.append(lambda: any(book.parent.glob(".*.partial")))
    kills = sum("files" not in narrate(book, flags, moment) for moment in moments)
    return kills, narrate(book, flags)


def subtitle_errors_ms(book: Path) -> np.ndarray:
    """How far each of the last sentences' cues is from where its sound starts in the m4b."""
    cues = [cue for cue in read_cues(book.with_suffix(".srt")).cues if cue.text[0].isupper()]
    heard = read_recording(book.with_suffix(".m4b"), max_seconds=1e6, highest_rate=8000)
    starts = np.array([cue.start_s for cue in cues[-_LAST_CUES:]])
    skipped = int((starts[0] - 1) * heard.rate)
    loud = (np.flatnonzero(np.abs(heard.audio[skipped:]) > 0.01) + skipped) / heard.rate
    onsets = loud[np.diff(loud, prepend=0) > 0.1]
    return 1000 * np.abs(starts[:, None] - onsets).min(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--words", type=int, default=50_000)
    parser.add_argument("--threads")
    arguments = parser.parse_args()
    flags = ["-m", "tiny", "--device", "cpu", "--subtitles", "srt"]
    flags += ["--threads", arguments.threads] if arguments.threads else []
    with tempfile.TemporaryDirectory() as folder:
        tenth, whole, killed = (Path(folder, name, "book.txt") for name in ("a", "b", "c"))
        write_book(tenth, arguments.words // 10)
        write_book(whole, arguments.words)
        write_book(killed, arguments.words)
        short, straight = narrate(tenth, flags), narrate(whole, flags)
        takes_bytes = whole.with_suffix(".m4b.takes").stat().st_size
        kills, _ = killed_and_resumed(killed, flags, takes_bytes)
        digests = {
            hashlib.sha256(b.with_suffix(".m4b").read_bytes()).digest() for b in (whole, killed)
        }
        errors_ms = subtitle_errors_ms(whole)
        results = {
            "words": len(whole.read_text().split()),
            "audio_hours": round(straight["audio_s"] / 3600, 2),
            "takes": straight["spoken"],
            "doubtful": len(straight["doubtful"]),
            "takes_mb": round(takes_bytes / 1e6),
            "m4b_mb": round(whole.with_suffix(".m4b").stat().st_size / 1e6),
            "peak_mb_for_a_tenth": short["peak_mb"],
            "peak_mb": straight["peak_mb"],
            "last_cues_median_ms": round(np.median(errors_ms)),
            "last_cues_worst_ms": round(errors_ms.max()),
            "kills": kills,
            "equal": len(digests) == 1,
        }
        print(json.dumps(results, indent=2))
    is_flat = straight["peak_mb"] <= _FLAT * short["peak_mb"]
    sys.exit(int(not (results["equal"] and is_flat and errors_ms.max() <= _LATEST_MS)))


if __name__ == "__main__":
    main()
