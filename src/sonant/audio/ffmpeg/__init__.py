"""Compressed audio, through PyAV. Import this only when it is needed: PyAV loads slowly."""

from sonant.errors import InputError

try:
    from sonant.audio.ffmpeg.reading import decode
    from sonant.audio.ffmpeg.tempo import Tempo
    from sonant.audio.ffmpeg.writing import CompressedWriter
except ImportError as error:
    raise InputError(
        f"audio other than WAV and PCM needs PyAV ({error}); run `pip install av`"
    ) from error

__all__ = ["CompressedWriter", "Tempo", "decode"]
