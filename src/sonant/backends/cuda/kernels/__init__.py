"""Triton kernels.

With `EARLY`, a kernel starts while the ones before it still run, and `wait` blocks until they end.
Above its `wait`, a kernel may read only what no kernel of the call writes, and may write nothing.
"""
