"""Triton kernels.

`EARLY` turns on programmatic dependent launch: `release` lets the next kernel start, and `wait`
blocks until all earlier ones end. Until it has waited, a kernel may write nothing, and may read
only what no running kernel writes.
"""
