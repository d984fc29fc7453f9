"""The ONNX operators of a Piper graph in PyTorch, only as far as that graph uses them."""

import torch
from device import DEVICE
from torch.nn import functional as F

_DTYPES = {1: torch.float32, 6: torch.int32, 7: torch.int64, 9: torch.bool}
_PLAIN = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Pow": torch.pow,
    "Sqrt": torch.sqrt,
    "Exp": torch.exp,
    "Neg": torch.neg,
    "Erf": torch.erf,
    "Tanh": torch.tanh,
    "Sigmoid": torch.sigmoid,
    "Relu": torch.relu,
    "Softplus": F.softplus,
    "Ceil": torch.ceil,
    "MatMul": torch.matmul,
    "Equal": torch.eq,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "GreaterOrEqual": torch.ge,
    "And": torch.logical_and,
    "Not": torch.logical_not,
    "Where": torch.where,
    "RandomNormalLike": torch.randn_like,
}


def apply(op, inputs, attributes):
    if op in _PLAIN:
        return _PLAIN[op](*_together(inputs))
    return _OTHERS[op](*inputs, **attributes)


def _together(tensors):
    """Shape arithmetic stays on the CPU until it meets a tensor on the GPU."""
    on_gpu = any(x.is_cuda for x in tensors)
    return [x.to(DEVICE) if on_gpu and x.ndim else x for x in tensors]


def _along(x, axis, index):
    return x[(slice(None),) * (axis % x.ndim) + (index,)]


def _divide(x, y):
    return torch.div(*_together([x, y]), rounding_mode=None if x.is_floating_point() else "trunc")


def _reshape(x, shape, **_):
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _unsqueeze(x, axes):
    for axis in sorted(axes.tolist()):
        x = x.unsqueeze(axis)
    return x


def _expand(x, shape):
    return x.to(DEVICE).expand(torch.broadcast_shapes(x.shape, shape.tolist()))


def _fill(shape, value):
    value = torch.tensor(value)
    device = DEVICE if value.is_floating_point() else "cpu"
    return torch.full(shape.tolist(), value.item(), dtype=value.dtype, device=device)


def _range(start, end, step):
    return torch.arange(start.item(), end.item(), step.item(), dtype=start.dtype, device=DEVICE)


def _gather(x, index, axis=0):
    return _along(x, axis, index.item() if index.ndim == 0 else index.to(x.device))


def _scatter(*inputs):
    x, index, update = _together(inputs)
    return x.index_put(index.unbind(-1), update)


def _slice(x, starts, ends, axes, steps=None):
    """The graph steps backwards only to reverse a whole axis."""
    steps = [1] * len(starts) if steps is None else steps.tolist()
    spans = map(slice, starts.tolist(), ends.tolist(), steps)
    for axis, span in zip(axes.tolist(), spans, strict=True):
        x = x.flip(axis) if span.step < 0 else _along(x, axis, span)
    return x


def _pad(x, pads, *_, **__):
    pads = pads.tolist()
    return F.pad(x, [size for axis in reversed(range(x.ndim)) for size in pads[axis :: x.ndim]])


def _longest(frames, **_):
    """The graph's one maximum is the batch's frame count. Rounding it up makes shapes repeat."""
    return (frames.max().cpu() + 63) // 64 * 64


def _convolve(x, weight, bias=None, *, strides, pads, dilations, group, **_):
    return F.conv1d(x.to(weight.dtype), weight, bias, strides, pads[0], dilations, group)


def _convolve_transposed(x, weight, bias, *, strides, pads, **_):
    return F.conv_transpose1d(x, weight, bias, strides, pads[0])


_OTHERS = {
    "Cast": lambda x, to: x.to(_DTYPES[to]),
    "Clip": lambda x, lowest, *_: x.clamp(min=lowest.item()),
    "Concat": lambda *parts, axis: torch.cat(_together(parts), axis),
    "ConstantOfShape": _fill,
    "Conv": _convolve,
    "ConvTranspose": _convolve_transposed,
    "CumSum": lambda x, axis: x.cumsum(axis.item()),
    "Div": _divide,
    "Expand": _expand,
    "Gather": _gather,
    "GatherElements": lambda x, index, axis: x.gather(axis, index % x.shape[axis]),
    "GatherND": lambda x, index: x[index.unbind(-1)],
    "LeakyRelu": lambda x, alpha: F.leaky_relu(x, alpha),
    "NonZero": lambda x: x.nonzero().T,
    "Pad": _pad,
    "Range": _range,
    "ReduceMax": _longest,
    "ReduceMean": lambda x, axes, **_: x.mean(axes, keepdim=True),
    "ReduceSum": lambda x, axes, keepdims=1: x.sum(axes.tolist(), keepdim=bool(keepdims)),
    "Reshape": _reshape,
    "ScatterND": _scatter,
    "Shape": lambda x: torch.tensor(x.shape),
    "Slice": _slice,
    "Softmax": lambda x, axis: x.softmax(axis),
    "Split": lambda x, sizes, axis: x.split(sizes.tolist(), axis),
    "Squeeze": lambda x, axes: x.squeeze(axes.tolist()),
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
}
