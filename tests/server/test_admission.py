import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from sonant.server import admission
from sonant.server.admission import Admission, Demand
from sonant.server.errors import HTTPError
from sonant.server.settings import Settings
from tests.server.servers import SHORT, serving, wait_until

SENTENCE, BOOK = Demand("a", 5), Demand("a", 1200)
MORE = {"continue": True}


def run(scenario, rate, **settings):
    device = Admission(Settings(**settings))
    device.add_model("a", rate, 64)
    asyncio.run(scenario(device))


async def offer(device, *demands):
    """Each one's task. It is done if the demand was admitted or refused at once."""
    tasks = [asyncio.create_task(device.take(demand)) for demand in demands]
    await asyncio.sleep(0)
    return tasks


def refused(tasks):
    return sum(task.done() and isinstance(task.exception(), HTTPError) for task in tasks)


def test_a_share_follows_the_models_rate_and_the_speed_asked_for():
    async def scenario(device):
        device.add_model("slow", 3, 64)
        device.learn("a", 1)  # An idle device says nothing about a busy one.
        assert (device.capacity("a"), device.capacity("slow")) == (4, 2)
        held = [await device.take(demand) for demand in (Demand("slow", 5), SENTENCE)]
        with pytest.raises(HTTPError):
            await device.take(Demand("a", 5, speed=2))
        held.append(await device.take(SENTENCE))
        for _ in range(50):
            device.learn("a", 1)
        assert (device.capacity("a"), device.queued) == (1, 0)
        for ticket in held:
            device.release(ticket)
        await device.take(Demand("a", 5, speed=4))  # Alone, anything may run.

    run(scenario, 6, max_wait=0)


@pytest.mark.parametrize("rate", [0.5, 2, 40])
def test_a_burst_is_queued_in_order_however_slow_the_model(rate):
    async def scenario(device):
        tasks = await offer(device, *[SENTENCE] * 16)
        for task in tasks:
            device.release(await task)

    run(scenario, rate, max_requests=2)


def test_what_would_wait_long_is_refused_at_once():
    async def scenario(device):
        assert refused(await offer(device, BOOK, SENTENCE)) == 1

    run(scenario, 40, max_requests=1)


def test_a_voice_agent_waits_less_and_a_reply_that_has_begun_goes_first():
    async def scenario(device):
        live, resumed = (Demand("a", 5, urgency=urgency) for urgency in ("live", "resumed"))
        first, whole, agent, begun = await offer(device, SENTENCE, SENTENCE, live, resumed)
        assert refused([agent])
        device.release(first.result())
        await begun
        assert not whole.done()

    run(scenario, 1)


def test_lasting_overload_keeps_the_queue_short(monkeypatch):
    async def scenario(device):
        burst = await offer(device, *[SENTENCE] * 8)
        assert not refused(burst)
        monkeypatch.setattr(admission, "_OVERLOAD_AFTER_S", 0)
        assert refused(await offer(device, SENTENCE))
        for task in burst[:-2]:
            device.release(await task)
        assert not refused(await offer(device, SENTENCE))

    run(scenario, 20, max_requests=1)


@pytest.mark.parametrize("granted_first", [False, True])
def test_a_waiter_that_leaves_keeps_nothing(granted_first):
    async def scenario(device):
        held, waiter = await offer(device, SENTENCE, SENTENCE)
        if granted_first:
            device.release(held.result())
        waiter.cancel()
        await asyncio.wait([waiter])
        device.release(held.result())
        assert (device.active, device.queued) == (0, 0)

    run(scenario, 1)


def test_a_full_queue_is_a_503_and_a_bad_request_is_still_a_400():
    with serving(max_requests=1, max_queue=1, max_wait=20) as server, ThreadPoolExecutor() as pool:
        with server.busy():
            waiting = pool.submit(server.speak)
            wait_until(lambda: server.health()["pending"] == 1)
            turned_away = server.speak()
            assert (turned_away.status_code, turned_away.headers["retry-after"]) == (503, "1")
            assert server.speak(voice="nobody").status_code == 400
            assert server.metric("sonant_active_streams") == 1
        assert waiting.result().is_success
        assert server.metric('sonant_speeches_total{outcome="overloaded",protocol="openai"}') == 1


def test_a_chat_clients_sentences_are_all_spoken():
    with serving(max_requests=2) as server, ThreadPoolExecutor(16) as pool:
        assert {reply.status_code for reply in pool.map(server.speak, [SHORT] * 16)} == {200}


def test_contexts_that_wait_for_text_hold_nothing_and_go_on_later():
    openings = ["", " ", "Hello there. ", "And then the"]
    with serving(max_requests=1, max_wait=0) as server, ExitStack() as stack:
        cartesia = stack.enter_context(server.socket("/tts/websocket"))
        eleven = stack.enter_context(server.socket("/v1/text-to-speech/lj/stream-input"))
        home = stack.enter_context(server.wyoming())

        def settle(leases):
            wait_until(
                lambda: len(server.service.leases) == leases and not server.health()["active"]
            )

        for number, text in enumerate(openings):
            cartesia.send(context_id=str(number), transcript=text, **MORE)
            settle(max(number - 1, 0))
        eleven.send(text="Well, ")
        settle(3)
        home.send("synthesize-start")
        home.send("synthesize-chunk", text="The door")
        settle(4)
        assert server.speak("Hi.").is_success
        cartesia.send(context_id="3", transcript=" end.")
        ending = cartesia.until("done", "error")[-1]
        assert (ending["type"], ending["context_id"]) == ("done", "3")


def test_a_request_that_is_refused_never_reads_its_voice(monkeypatch):
    with serving(max_requests=1, max_queue=0) as server:
        assert server.add_voice("anna").is_success
        with server.busy():
            monkeypatch.setattr("sonant.voices.find", pytest.fail)
            assert server.speak(voice="anna").status_code == 503
