"""The input audio buffer: a client's audio on its way to becoming a user's turn."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator

import numpy as np

from sonant.arrays import Floats
from sonant.audio.recordings import Recording, read_chunk
from sonant.audio.turns import TurnDetector, TurnEvent, has_speech
from sonant.engine.dialogue.audio_input import AudioInput
from sonant.models.messages import Message
from sonant.server.errors import HTTPError
from sonant.server.protocols.realtime.items import MAX_TURN_S, decode
from sonant.server.protocols.realtime.messages import CODINGS, SessionSettings


class InputBuffer:
    """Once `ahead` is attached, it gets a turn's audio too, so the model can start on it."""

    def __init__(self, settings: SessionSettings) -> None:
        self._format, self.rate = settings.input_format, CODINGS[settings.input_format].rate
        self._detector: TurnDetector | None = None
        self._chunks, self._samples, self._odd_byte = deque[Floats](), 0, b""
        self._ahead: AudioInput | None = None
        # The session's clock, now and when the detector began.
        self._received_s = self._detector_began_s = 0.0
        # After the server has ended a turn, what follows is silence that no commit should take.
        self._after_turn = self._full_of_speech = False
        self.turn: object | None = None  # a new one for each turn, while it lasts
        self.configure(settings)

    def configure(self, settings: SessionSettings) -> None:
        """A change of format or of who ends turns empties the buffer."""
        detection = settings.detection
        if settings.input_format != self._format or bool(detection) != bool(self._detector):
            self._format, self.rate = settings.input_format, CODINGS[settings.input_format].rate
            self._detector = TurnDetector(self.rate) if detection else None
            self._detector_began_s, self._odd_byte = self._received_s, b""
            self.clear()
        if detection and self._detector:
            self._detector.configure(
                threshold=detection.threshold,
                prefix_s=detection.prefix_padding_ms / 1000,
                silence_s=detection.silence_duration_ms / 1000,
            )

    async def append(self, data: bytes) -> AsyncIterator[TurnEvent]:
        """Gives each start and stop. At a stop, the caller must `commit`."""
        data = self._odd_byte + data
        whole = len(data) - len(data) % 2 * (self._format == "audio/pcm")
        audio = read_chunk(decode(data[:whole], self._format), self.rate)
        if not self._detector:
            await self._make_room(len(audio))
        self._odd_byte = data[whole:]
        # In parts, so that a long message lets other sockets have their turn.
        for start in range(0, len(audio), step := self.rate // 4):
            if start:
                await asyncio.sleep(0)
            for found in self._add(audio[start : start + step]):
                if not isinstance(found, TurnEvent):
                    self._keep(found)
                elif found.kind == "pause":
                    self._pause()
                else:
                    if found.kind == "start":
                        self.clear(flush=False)
                        self.turn = object()
                    yield TurnEvent(found.kind, self._detector_began_s + found.at_s)
                    self._after_turn = found.kind == "stop"
            if self._detector and self.turn and self._samples >= MAX_TURN_S * self.rate:
                self._detector.flush()
                yield TurnEvent("stop", self._received_s)

    def attach(self, ahead: AudioInput) -> None:
        self._ahead = ahead
        ahead.write(np.concatenate([np.zeros(0, np.float32), *self._chunks]))

    def commit(self, *, flush: bool = True) -> Message:
        if not self._samples:
            cause = "the buffer has no audio to commit"
            raise HTTPError(400, "input_audio_buffer_commit_empty", cause)
        if self._ahead:
            message = self._ahead.finish()
        else:
            message = Message("user", audio=(np.concatenate(self._chunks), self.rate))
        self.clear(flush=flush)
        return message

    def clear(self, *, flush: bool = True) -> None:
        """With `flush`, the detector drops its turn too. It may be ahead, in the next one."""
        if self._ahead:
            self._ahead.close()
        if self._detector and flush:
            self._detector.flush()
        self._chunks.clear()
        self._samples, self._ahead, self.turn = 0, None, None
        self._after_turn = self._full_of_speech = False

    def _add(self, audio: Floats) -> list[TurnEvent | Floats]:
        self._received_s += len(audio) / self.rate
        if not self._detector:
            self.turn = self.turn or object()
            return [audio]
        if not (self.turn or self._after_turn):  # The client may commit what is not speech.
            self._keep(audio)
            while self._samples > MAX_TURN_S * self.rate:
                self._samples -= len(self._chunks.popleft())
        return self._detector.process(audio)

    def _keep(self, audio: Floats) -> None:
        self._chunks.append(audio)
        self._samples += len(audio)
        if self._ahead:
            self._ahead.write(audio)

    def _pause(self) -> None:
        if self._ahead:
            self._ahead.pause()

    async def _make_room(self, samples: int) -> None:
        """Clients that end turns themselves also send all the silence between them."""
        if self._samples + samples <= (most := MAX_TURN_S * self.rate):
            return None
        if samples <= most and not self._full_of_speech:
            held = Recording(np.concatenate(self._chunks), self.rate, "the buffer")
            if not await asyncio.to_thread(has_speech, held):
                return self.clear()
            self._full_of_speech = True
        cause = f"the buffer holds up to {MAX_TURN_S} s of audio; commit or clear it"
        raise HTTPError(400, "input_audio_buffer_full", cause)
