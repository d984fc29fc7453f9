"""The engine in a process of its own.

A GPU is fast enough for the scheduler's Python to be the limit, so there the front end must not
share its GIL. `front` stands in for the engine, `worker` runs it, and `channel` joins the two.
"""
