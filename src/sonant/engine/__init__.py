"""One engine for every family and back end.

Callers' threads turn text into jobs, one for each take of a piece, and join the audio that comes
back. One scheduler thread owns the device and knows only jobs.
"""
