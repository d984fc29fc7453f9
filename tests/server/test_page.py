import os
import re
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest

from sonant.audio.recordings import read_recording
from sonant.server.config import read_config
from tests.server.servers import LONG, floats, serving, wait_until
from tests.server.talking import serving_lfm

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
KEEP_MICROPHONES = """
    window.microphones = [];
    const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    navigator.mediaDevices.getUserMedia = async (wanted) => {
        await new Promise((resolve) => setTimeout(resolve, 300));  // as while a browser asks
        microphones.push(await open(wanted));
        return microphones.at(-1);
    };
"""
NOTE_MARKED_WORDS = """words => {
    window.marked = [];
    const note = () => marked.push(words.querySelector(".said")?.textContent);
    new MutationObserver(note).observe(words, {subtree: true, attributeFilter: ["class"]});
}"""


def test_the_page_needs_only_its_own_files(server):
    reply = server.http.get("/")
    assert "default-src 'self'" in reply.headers["content-security-policy"]
    imported = re.findall(r'from "\./(.+)"', server.http.get("page/page.js").text)
    paths = re.findall(r'(?:src|href)="([^"]+)"', reply.text) + [f"page/{n}" for n in imported]
    for path in paths:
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
    page.add_init_script(KEEP_MICROPHONES)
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
    assert server.service.leases
    page.fill("#text", "")
    page.click("#speak:text('Stop')")
    wait_until(lambda: not server.service.leases)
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
    page.wait_for_selector("#remove")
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
        page.wait_for_selector("#problem:text('API key first')")
        for wrong in ("secre", "sécret€"):
            page.fill("#key", wrong)
            assert page.is_hidden("#problem")
            page.click("#speak")
            page.wait_for_selector("#problem:text('key is wrong')")
        page.fill("#key", "secret")
        page.click("#speak")
        page.wait_for_selector("#problem:text('incomplete')")


@pytest.mark.accept
def test_each_word_is_marked_while_it_is_said(page):
    text = "😀 Good <b morning, 42 friends."
    page.locator("#words").evaluate(NOTE_MARKED_WORDS)
    page.fill("#text", text)
    page.click("#speak")
    page.wait_for_selector("#words .said")
    page.wait_for_selector("#speak:text('Speak')")
    marked = [word for word in page.evaluate("marked") if word]
    timed = page.locator("#words span").all_inner_texts()
    assert timed[-2:] == ["42", "friends."] and page.inner_text("#words") == text
    assert marked == [word for word in timed if word in marked] and "42" in marked
    page.wait_for_selector("#words .said", state="detached")


@pytest.mark.accept
def test_a_failure_keeps_the_last_result_and_a_stopped_server_shows(page):
    with serving(defaults={"speed": 3}, max_characters=20) as brief:
        page.goto(brief.url)
        page.fill("#text", "Good morning.")
        with page.expect_request("**/speech") as asked:
            page.click("#speak")
        assert asked.value.post_data_json["speed"] is None
        assert page.get_by_role("slider", name="Speed").input_value() == "3"
        page.wait_for_selector("#download:enabled")
        page.wait_for_selector("#speak:text('Speak')")
        result = page.get_by_label("Result").inner_text()
        page.fill("#text", LONG)
        page.fill("#speed", "1.5")
        with page.expect_request("**/speech") as asked:
            page.click("#speak")
        assert asked.value.post_data_json["speed"] == 1.5
        page.wait_for_selector("#problem:text('over the limit')")
        assert page.get_by_label("Result").inner_text() == result
    page.evaluate("document.forms.composer.requestSubmit()")
    page.wait_for_selector("#problem:text('cannot be reached')")
    page.wait_for_selector("#status.down:text('Not reachable')")


@pytest.mark.accept
@pytest.mark.parametrize("begun", [False, True])
def test_cancel_turns_the_microphone_off(page, begun):
    page.click("#clone")
    page.dblclick("#record")
    if begun:
        page.wait_for_selector("#record.recording")
    page.click("#close")
    wait_until(lambda: page.evaluate("microphones.map(m => m.active)") == [False])
    page.click("#clone")
    assert page.is_disabled("#save") and page.inner_text("#record") == "Record"


@pytest.mark.accept
def test_the_last_clip_chosen_is_saved_and_saving_cannot_be_cancelled(page, server):
    held = []
    page.click("#clone")
    page.set_input_files("#file", CLIP_PATH)
    assert page.input_value("#file") == ""  # A browser reports no change for the same file.
    page.click("#record")
    page.wait_for_selector("#record.recording")
    page.set_input_files("#file", CLIP_PATH)
    page.fill("#name", "Anna")
    page.route("**/v1/audio/voices", lambda route: held.append(route))
    page.click("#save")
    page.wait_for_selector("#save:text('Saving')")
    for _ in range(2):
        page.keyboard.press("Escape")
    assert page.is_disabled("#close") and page.is_visible("#cloner")
    wait_until(lambda: page.evaluate("true") and held)[0].continue_()
    page.wait_for_selector("#remove")
    saved = server.http.get("/v1/voices").json()["voices"][-1]["meta"]["seconds"]
    assert saved == read_recording(CLIP_PATH, max_seconds=30).seconds


@pytest.mark.accept
def test_the_choice_of_model_decides_the_voices(page):
    assert page.is_hidden("#model")
    quick = {"quick": {"model": "spare", "speed": 1.5}}
    config = {"models": {"spare": {"model": "tiny"}}, "model": "tiny", "voices": quick}
    with serving(settings=read_config(config | {"max_requests": 2}).settings()) as several:
        page.goto(several.url)
        page.wait_for_selector("#status.ready:text('tiny')")
        assert "quick" not in page.inner_text("#voice")
        page.select_option("#model", "spare")
        page.select_option("#voice", "quick")
        assert page.input_value("#speed") == "1.5"
        page.fill("#text", "Hello.")
        page.click("#speak")
        page.wait_for_selector("#download:enabled")
        assert several.health()["models"][1]["loaded"]


@pytest.mark.accept
def test_the_talk_view_converses_with_a_secret_and_can_be_interrupted(page, lfm3_folder, actor):
    page.wait_for_selector("#status.ready")
    assert page.is_hidden("#views")
    actor.lines += ["<b>On</b> and on. " * 9] * 2
    sent = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda frame: sent.append(frame)))
    with serving_lfm(lfm3_folder, api_key="key") as server:
        page.goto(server.url)
        page.click("#view-talk")
        page.click("#call")
        page.wait_for_selector("#problem:text('API key')")
        page.fill("#key", "key")
        page.click("#call")
        page.wait_for_selector("#talk-state:text('Hearing you')")
        page.evaluate("microphones.at(-1).getTracks()[0].enabled = false")
        page.wait_for_selector("#talk-state:text('Speaking')")
        page.wait_for_selector("#turns .assistant:text('<b>On</b> and on.')")
        page.evaluate("microphones.at(-1).getTracks()[0].enabled = true")
        page.wait_for_selector("#turns .cut")
        page.wait_for_selector("#turns .user:text('heard')")
        assert page.is_hidden("#problem")
        assert any("conversation.item.truncate" in frame for frame in sent)
        page.click("#view-speak")
        assert page.evaluate("microphones.every((microphone) => !microphone.active)")
        wait_until(server.is_idle)
