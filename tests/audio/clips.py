"""Test signals, and files made without sonant's own writers."""

import io
import struct
from pathlib import Path

import av
import numpy as np
from scipy.io import wavfile

DATA = Path(__file__).parents[1] / "data"
RATE = 24000


def speech(name="lj"):
    return wavfile.read(DATA / f"{name}.wav")[1].astype(np.float32) / 32768


def tone(seconds=1.0, rate=RATE, hertz=220):
    times = np.arange(round(seconds * rate)) / rate
    return (0.5 * np.sin(2 * np.pi * hertz * times)).astype(np.float32)


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def strongest_hertz(audio, rate):
    return np.abs(np.fft.rfft(audio)).argmax() * rate / len(audio)


def random_chunks(audio, seed):
    """Includes empty chunks and single samples."""
    cuts = np.random.default_rng(seed).integers(0, len(audio), 25)
    return np.split(audio, np.sort([0, *cuts, cuts[0], cuts[1] + 1]))


def wav_file(data, *, encoding=1, channels=1, rate=RATE, bits=16, size=None, before=b""):
    frame = channels * bits // 8
    layout = struct.pack("<HHIIHH", encoding, channels, rate, rate * frame, frame, bits)
    body = b"WAVEfmt " + struct.pack("<I", 16) + layout + before
    body += b"data" + struct.pack("<I", len(data) if size is None else size) + data
    return b"RIFF" + struct.pack("<I", len(body) if size is None else size) + body


def ffmpeg_file(audio, rate, container, codec, layout="mono", **options):
    """`audio` is `[n, channels]`, or `[n]` for every channel."""
    file = io.BytesIO()
    with av.open(file, "w", format=container, container_options=options) as output:
        output.metadata["title"] = "A title"
        stream = output.add_stream(codec, rate, {"strict": "experimental"}, layout=layout)
        channels = len(av.AudioLayout(layout).channels)
        samples = np.repeat(audio, channels) if audio.ndim == 1 else audio.ravel()
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def ffmpeg_decode(data, **arguments):
    """Mono samples, their rate, and the length that the header states, if it does."""
    with av.open(io.BytesIO(data), **arguments) as container:
        stream = container.streams.audio[0]
        converter = av.AudioResampler("flt")
        frames = [out for frame in container.decode(stream) for out in converter.resample(frame)]
        stated = stream.duration and float(stream.duration * stream.time_base)
        audio = np.concatenate([frame.to_ndarray()[0] for frame in frames])
        return audio, frames[0].sample_rate, stated


def picture(codec="png"):
    encoder = av.CodecContext.create(codec, "w")
    encoder.width = encoder.height = 16
    encoder.pix_fmt = "rgb24" if codec == "png" else "yuvj420p"
    frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), 99, np.uint8), "rgb24")
    return bytes((encoder.encode(frame) + encoder.encode(None))[0])
