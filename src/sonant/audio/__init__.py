"""Reading, resampling, encoding and playing audio. Nothing here knows a model."""
