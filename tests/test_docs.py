"""Runs the `sh` and `python` blocks of the README and of docs/, a page at a time.

A page's commands run in order, in a folder of sample files, and then its Python blocks run as one
script. A `sonant serve` stays up until the next. Models are those of tests/support/stand_ins.py.

Two things are left out: a command that matches NOT_RUN, and a block that comes straight after
`<!-- not run: REASON -->`.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.audio.clips import DATA, RATE, ffmpeg_file, speech
from tests.narration.makers import text_at, write_epub, write_pdf, xhtml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOT_RUN = re.compile(
    r"""
    ^(pip|uv|make|git|python|docker|ray|sudo|systemctl|journalctl)\s  # It sets up or measures.
    | --device\ (cuda|mlx) | --ray | --zeroconf | --mic  # It needs other hardware.
    | -m\ \S*/                                   # It needs a checkpoint of the reader's.
    | https?://(?!127\.0\.0\.1|localhost)        # It names another host.
    """,
    re.VERBOSE,
)
BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\s*)?^ *```(\w*)\n(.*?)^ *```", re.S | re.M)
PROGRAMS = {
    "sonant": f'exec "{sys.executable}" -m tests.support.stand_ins "$@"',
    "curl": f'exec "{shutil.which("curl")}" --fail --silent --show-error --noproxy "*" "$@"',
    "llm": "echo Once upon a time.",
    "arecord": "head -c 32000 /dev/zero",
    "my-program": "wc -c",
}


def blocks(page, language):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [
        textwrap.dedent(code) for skipped, kind, code in found if kind == language and not skipped
    ]


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [
        line
        for line in lines
        if line.split("#")[0].strip() and not NOT_RUN.search(line.split(" #")[0])
    ]


def write_samples(folder):
    for name in ("memo", "question", "rank"):
        shutil.copy(DATA / "lj.wav", folder / f"{name}.wav")
    (folder / "memo.m4a").write_bytes(ffmpeg_file(speech(), RATE, "ipod", "aac"))
    (folder / "meeting.mp3").write_bytes(ffmpeg_file(speech(), RATE, "mp3", "libmp3lame"))
    said = "It was a dark night."
    for name, text in {
        "notes.md": f"# Notes\n\n{said}",
        "talk.txt": said,
        "novel.txt": f"Chapter 1\n\n{said}",
        "menu.csv": f"name,text\nwelcome,{said}",
        "film.srt": f"1\n00:00:01,000 --> 00:00:04,000\n{said}\n",
        "cast.txt": "Nora = lj",
    }.items():
        (folder / name).write_text(text)
    write_epub(folder / "novel.epub", {"1.xhtml": xhtml(f"<h1>One</h1><p>{said}</p>")})
    scene = "<p>NORA. Come in.</p><p>DR. RANK. Thank you.</p>" * 3
    write_epub(folder / "play.epub", {"1.xhtml": xhtml(f"<h1>Act I</h1>{scene}")})
    write_pdf(folder / "novel.pdf", [[text_at(50, 500, said)]])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    for name, line in PROGRAMS.items():
        (folder / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / name).chmod(0o755)
    return {name: value for name, value in os.environ.items() if name != "SONANT_HOME"} | {
        "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "STAND_INS": str(folder),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "HF_HUB_OFFLINE": "1",
        "NO_PROXY": "127.0.0.1,localhost",
    }


@contextmanager
def serving(line, **options):
    with subprocess.Popen(
        ["bash", "-c", line], stderr=subprocess.PIPE, text=True, **options
    ) as server:
        try:
            log = []
            for entry in server.stderr:
                log.append(entry)
                if "serving" in entry:
                    break
            else:
                pytest.fail(f"{line}\n{''.join(log)}")
            yield
        finally:
            server.terminate()
            server.communicate()


def run_page(page, environment, folder):
    write_samples(folder)
    port = free_port()
    # Servers stay on loopback, at ports of our own, and measurements are brief.
    changes = {r"0\.0\.0\.0": "127.0.0.1", r"\b8000\b": port, r"\b10200\b": free_port()}
    changes[r"--seconds \d+"] = "--seconds 1"
    own = {"SONANT_PORT": port, "SONANT_MAX_REQUESTS": "4", "XDG_DATA_HOME": str(folder)}
    options = {"cwd": folder, "env": environment | own, "stdin": subprocess.DEVNULL}

    def changed(text):
        for pattern, replacement in changes.items():
            text = re.sub(pattern, replacement, text)
        return text

    def run(line):
        shell = ["bash", "-o", "pipefail", "-c", line]
        result = subprocess.run(shell, capture_output=True, timeout=300, **options)
        assert result.returncode == 0, f"{line}\n{result.stderr.decode()}"

    with ExitStack() as server:
        for line in map(changed, commands(page)):
            if line.startswith("sonant serve"):
                server.close()
                server.enter_context(serving(f"exec {line}", **options))
            else:
                run(line)
        # A block that closes its engine must not leave the next without one.
        reopened = (
            code + "engine = sonant.load()\n" * ("as engine:" in code)
            for code in blocks(page, "python")
        )
        if script := "\n".join(reopened):
            (folder / "examples.py").write_text(changed(script), encoding="utf-8")
            # Unless the script loads its own, `engine` is the first model that the page names.
            model = re.search(r" -m (\S+)|$", " ".join(commands(page)))[1] or "tiny"
            run(f"sonant python examples.py {model}")


@pytest.fixture(scope="module")
def runs(request, environment, tmp_path_factory):
    """Starts every page that was selected, since one at a time would leave cores idle."""
    pages = [
        item.callspec.params["page"] for item in request.session.items if item.path == request.path
    ]
    with ThreadPoolExecutor(min(os.cpu_count(), 4)) as pool:
        yield {
            page: pool.submit(run_page, page, environment, tmp_path_factory.mktemp(page.stem))
            for page in pages
        }


@pytest.mark.accept
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if commands(page) or blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run(page, runs):
    runs[page].result()
