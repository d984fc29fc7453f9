"""Finding, reading, quantising and caching weights."""
