import os
import re
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest

from tests.server.servers import LONG, floats, serving, wait_until

CLIP_PATH = Path(__file__).parents[1] / "data" / "john.wav"
# The fake microphone plays the clip, and the browser may reach nothing but this machine.
FLAGS = [
    "--use-fake-ui-for-media-stream",
    "--use-fake-device-for-media-stream",
    f"--use-file-for-fake-audio-capture={CLIP_PATH}",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
]
HAS_TALL_BARS = """canvas => {
    const {width, height} = canvas;
    const row = canvas.getContext("2d").getImageData(0, height / 8, width, 1).data;
    return row.some(value => value > 0);
}"""


def test_the_page_needs_only_its_own_files(server):
    reply = server.http.get("/")
    assert "default-src 'self'" in reply.headers["content-security-policy"]
    for path in [*re.findall(r'(?:src|href)="([^"]+)"', reply.text), "page/player.js"]:
        assert "//" not in path
        assert server.http.get(path).is_success


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    assert path, "install Chromium, or set CHROMIUM to its path"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def page(browser, server):
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)
    page.on("request", lambda r: "//127.0.0.1:" in r.url or problems.append(r.url))
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(server.url)
    yield page
    page.close()
    assert not problems


@pytest.mark.accept
def test_text_is_spoken_drawn_and_downloaded(page):
    assert not page.locator("#wave").evaluate(HAS_TALL_BARS)
    page.fill("#text", "Good morning to you.")
    page.click("#speak")
    with page.expect_download() as download:
        page.click("#download")
    with wave.open(str(download.value.path())) as file:
        seconds, audio = file.getnframes() / 24000, floats(file.readframes(10**6))
    assert np.abs(audio).max() > 0.05
    assert page.inner_text("#length") == f"{seconds + 1e-9:.1f} s"
    assert re.fullmatch(r"\d+ ms", page.inner_text("#first-audio"))
    page.wait_for_selector("#speak:text('Speak')")  # Playback has reached the end.
    assert page.locator("#wave").evaluate(HAS_TALL_BARS)


@pytest.mark.accept
def test_it_plays_while_the_reply_arrives_and_stop_cancels(page, server):
    page.fill("#text", LONG * 3)
    page.click("#speak")
    page.wait_for_selector("#length:text-matches('[0-9]')")
    assert server.service.seats.active
    page.click("#speak:text('Stop')")
    wait_until(lambda: not server.service.seats.active)
    assert page.inner_text("#pace") == "–"
    assert page.is_hidden("#problem")


@pytest.mark.accept
@pytest.mark.parametrize("source", ["file", "microphone"])
def test_a_voice_is_cloned_used_and_deleted(page, source):
    page.click("#clone")
    if source == "file":
        page.set_input_files("#file", CLIP_PATH)
    else:
        page.click("#record")
        page.wait_for_selector("#record.recording")
        page.wait_for_timeout(2000)
        page.click("#record")
    page.fill("#name", "<b>Anna</b>")
    page.click("#save")
    assert "<b>Anna</b>" in page.wait_for_selector("#clone-problem").inner_text()
    page.fill("#name", "Anna")
    page.click("#save")
    page.wait_for_selector("#cloner", state="hidden")
    page.fill("#text", "Hello.")
    with page.expect_response("**/speech") as reply:
        page.click("#speak")
    assert (reply.value.status, reply.value.request.post_data_json["voice"]) == (200, "Anna")
    page.click("#remove")
    page.wait_for_selector("#remove", state="hidden")
    assert page.locator("#voice option").all_inner_texts() == ["Default", "john", "lj"]


@pytest.mark.accept
def test_it_asks_for_the_key_and_reports_a_broken_reply(page, request):
    with serving(api_key="secret") as keyed:
        request.getfixturevalue("breaking")
        page.goto(keyed.url)
        page.click("#speak")
        page.wait_for_selector("#problem:text('API key')")
        page.fill("#key", "secret")
        page.click("#speak")
        page.wait_for_selector("#problem:text('incomplete')")
