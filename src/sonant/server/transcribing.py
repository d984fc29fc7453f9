"""Transcription for an event loop, which can be cancelled."""

import asyncio
from concurrent.futures import Future

from sonant.audio.recordings import Source
from sonant.engine import transcription
from sonant.engine.core import Engine
from sonant.engine.transcription import Transcript


async def transcribe(engine: Engine, recording: Source, language: str | None) -> Transcript:
    stop, services = Future[None](), engine._services("transcribe")
    work = asyncio.create_task(
        asyncio.to_thread(transcription.transcribe, services, recording, language, stop)
    )
    try:
        return await asyncio.shield(work)
    finally:
        stop.set_result(None)
        # The engine must have its ticket back before the caller gives up its seat.
        await asyncio.gather(work, return_exceptions=True)
