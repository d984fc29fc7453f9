"""One engine for every family and back end: a batched core under a parallel front end.

`frontend/` turns text into sequences and their audio into speech, on any number of threads or
processes. `core/` runs sequences on one thread for each device. They talk in `core/messages.py`.
"""
