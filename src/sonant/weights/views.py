"""Tensors that are worked out from stored ones when read, and ways to rename them.

The readers of other formats use these to give upstream's tensors without loading any.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sonant.arrays import Array, Floats

_INDEX = re.compile(r"(?<=\.)\d+(?=\.|$)")


class Tensor(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self) -> Floats: ...

    def read_rows(self, indices: Array) -> Floats: ...


@dataclass(frozen=True)
class ComputedTensor:
    shape: tuple[int, ...]
    compute: Callable[[], Floats]

    def read(self) -> Floats:
        return self.compute()

    def read_rows(self, indices: Array) -> Floats:
        return self.compute()[indices]


@dataclass(frozen=True)
class RowwiseTensor:
    """Computes only the rows that are asked for, so a large table can stay on disk."""

    shape: tuple[int, ...]
    compute_rows: Callable[[Array], Floats]

    def read(self) -> Floats:
        return self.compute_rows(np.arange(self.shape[0]))

    def read_rows(self, indices: Array) -> Floats:
        return self.compute_rows(indices)


def filled(value: float, *shape: int) -> Tensor:
    return ComputedTensor(shape, lambda: np.full(shape, value, np.float32))


def mapped(tensor: Tensor, function: Callable[[Floats], Floats]) -> Tensor:
    """`function` keeps the shape."""
    return ComputedTensor(tensor.shape, lambda: function(tensor.read()))


def reshaped(tensor: Tensor, *shape: int) -> Tensor:
    return ComputedTensor(shape, lambda: tensor.read().reshape(shape))


def row_range(tensor: Tensor, start: int, stop: int) -> Tensor:
    if not 0 <= start < stop <= tensor.shape[0]:
        raise ValueError(f"a tensor of {tensor.shape[0]} rows has no rows {start} to {stop}")
    return RowwiseTensor(
        (stop - start, *tensor.shape[1:]), lambda indices: tensor.read_rows(start + indices)
    )


def unstacked(tensor: Tensor) -> list[Tensor]:
    """One tensor for each index of the first axis."""
    return [
        reshaped(row_range(tensor, index, index + 1), *tensor.shape[1:])
        for index in range(tensor.shape[0])
    ]


def concatenated(parts: Sequence[Tensor]) -> Tensor:
    shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
    return ComputedTensor(shape, lambda: np.concatenate([part.read() for part in parts]))


def join_qkv(split: Mapping[str, Tensor], joined: str) -> dict[str, Tensor]:
    """Makes each module named `joined` from the `q_proj`, `k_proj` and `v_proj` under it."""
    tensors = dict(split)
    for name in [name for name in split if name.endswith(f".{joined}.q_proj.weight")]:
        module = name.removesuffix(".q_proj.weight")
        parts = [f"{module}.{kind}_proj.weight" for kind in "qkv"]
        if all(part in tensors for part in parts):
            tensors[f"{module}.weight"] = concatenated([tensors.pop(part) for part in parts])
    return tensors


def renamed(tensors: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    """`names` maps whole names, or names less their last part, such as `.weight`.

    Each `{}` in a key stands for a number, and fills the next `{}` of its value. A name that has
    no entry is kept, so that the loader reports it.
    """

    def new_name(name: str) -> str:
        module, _, last = name.rpartition(".")
        for old, suffix in (name, ""), (module, f".{last}"):
            if new := names.get(old):
                return new + suffix
            if new := names.get(_INDEX.sub("{}", old)):
                return new.format(*_INDEX.findall(old)) + suffix
        return name

    return {new_name(name): tensor for name, tensor in tensors.items()}


def nested(old_prefix: str, new_prefix: str, names: Mapping[str, str]) -> dict[str, str]:
    """Entries for `renamed`, with a prefix on each side."""
    return {f"{old_prefix}.{old}": f"{new_prefix}.{new}" for old, new in names.items()}


def rewritten(tensors: Mapping[str, Tensor], rules: Mapping[str, str]) -> dict[str, Tensor]:
    """Applies each rule, a regular expression and its replacement, to every name in turn."""
    names = "\n".join(name.replace("\n", " ") for name in tensors)
    for pattern, replacement in rules.items():
        names = re.sub(pattern, replacement, names, flags=re.MULTILINE)
    return dict(zip(names.split("\n"), tensors.values(), strict=False))


def without(tensors: Mapping[str, Tensor], pattern: str) -> dict[str, Tensor]:
    unwanted = re.compile(pattern).search
    return {name: tensor for name, tensor in tensors.items() if not unwanted(name)}
