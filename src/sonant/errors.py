"""Every error that sonant raises on purpose. Each message names the cause and, if any, the fix."""


class SonantError(Exception):
    """The base of all of sonant's errors."""


class InputError(SonantError, ValueError):
    """A text, setting or path cannot be used."""


class VoiceError(InputError):
    """A voice is unknown, damaged or unsuited to the model."""


class ModelError(SonantError):
    """A model cannot be found or loaded."""


class DownloadError(ModelError):
    """A file is neither cached nor downloadable."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


class OverloadedError(SonantError):
    """The engine is at capacity. The same request may succeed later."""


class GenerationError(SonantError):
    """An accepted request failed. Other requests are unaffected."""


def summary(error: Exception) -> str:
    """Any error in one line. A compiler's runs to pages, and CUDA's adds advice on debugging."""
    if isinstance(error, SonantError):
        return str(error)
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line:.200}"
