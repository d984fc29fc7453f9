"""Two small programs that open a family's loop to callers who run it themselves.

Between "step" and "head", the hidden state and the feedback row stay on the device. "write" sets
both. "read" gives the hidden state, and the feedback row that "head" would store for a `frame`.
"""

from collections.abc import Mapping

from sonant.backends import ops
from sonant.backends.graph import Graph, Program


def stage_programs(programs: Mapping[str, Program]) -> dict[str, Program]:
    step, head = programs["step"], programs["head"]
    hidden = next(op.state for op in step.ops if isinstance(op, ops.Store))
    feedback = next(op.state for op in step.ops if isinstance(op, ops.Load))
    write = Graph("frame")
    write.store(write.input("hidden", hidden.channels), hidden)
    write.store(write.input("row", feedback.channels), feedback)

    frame = head.outputs["frame"]
    row = next(op.x for op in head.ops if isinstance(op, ops.Store) and op.state is feedback)
    needed, between = {row}, list[ops.Op]()
    for op in reversed(head.ops):
        if op.out in needed and op.out is not frame:
            between.insert(0, op)
            needed.update(op.operands())
    read = Graph.after(Program("frame", {"frame": frame}, tuple(between), {}))
    return {"write": write.finish(), "read": read.finish(hidden=read.load(hidden), row=row)}
