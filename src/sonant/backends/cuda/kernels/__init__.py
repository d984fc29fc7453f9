"""Triton kernels.

With `EARLY`, `release` lets the next kernel start, and `wait` blocks until all earlier ones end.
Until it has waited, a kernel may read only what no kernel of the call writes, and write nothing.
"""
