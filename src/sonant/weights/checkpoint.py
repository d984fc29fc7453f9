"""A model's view of its weights: each asked for by name and shape, and matrices read late."""

import math
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

import numpy as np

from sonant.arrays import Array, Floats, end_to_end
from sonant.errors import ModelError
from sonant.weights.precision import Part
from sonant.weights.tensors import StoredTensor
from sonant.weights.views import Tensor as Tensor
from sonant.weights.views import filled, reshaped


@dataclass(frozen=True, eq=False)
class Matrix:
    """A weight of shape [outputs, taps, inputs]. `read` runs only if no packed copy is cached.

    The name identifies the contents in that cache, so a changed fold needs a changed name.
    """

    name: str
    outputs: int
    inputs: int
    read: Callable[[], Floats]
    part: Part
    taps: int = 1
    bias: Floats | None = None

    @property
    def size(self) -> int:
        return self.outputs * self.taps * self.inputs

    def values(self) -> Floats:
        values = np.ascontiguousarray(self.read()).reshape(self.outputs, self.taps, self.inputs)
        if not np.isfinite(values).all():
            raise ModelError(f"{self.name} holds NaN or infinite values; download the model again")
        return values

    def scaled(self, factors: Floats) -> "Matrix":
        """Folds a gain on each output into the weights."""
        return replace(
            self,
            name=f"{self.name}*scale",
            read=lambda: self.values() * factors[:, None, None],
            bias=None if self.bias is None else self.bias * factors,
        )


def stack(matrices: Sequence[Matrix]) -> Matrix:
    """One matmul in place of several that share an input."""
    biases = [m.bias for m in matrices if m.bias is not None]
    return replace(
        matrices[0],
        name="+".join(m.name for m in matrices),
        outputs=sum(m.outputs for m in matrices),
        read=lambda: np.concatenate([m.values() for m in matrices]),
        bias=np.concatenate(biases) if biases else None,
    )


@dataclass(frozen=True)
class Origin:
    """Where weights come from (`name`), and a value that changes whenever they do (`version`)."""

    name: str
    version: str
    # What tells these weights apart on any machine: the files' contents, and what was done to
    # them on loading. Narration's first keys hold this class's repr, so these stay out of it.
    paths: tuple[Path, ...] = field(default=(), repr=False, compare=False)
    changes: tuple[str, ...] = field(default=(), repr=False, compare=False)
    model: str = field(default="", repr=False, compare=False)  # its name, for `sonant cache`

    @classmethod
    def of_files(cls, paths: Iterable[Path]) -> "Origin":
        given = tuple(sorted(set(paths)))
        files = sorted({path.resolve() for path in given})
        stamps = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files)]
        return cls(", ".join(map(str, files)), repr(stamps), given)

    @classmethod
    def of_tensors(cls, *files: Mapping[str, StoredTensor]) -> "Origin":
        return cls.of_files(tensor.path for file in files for tensor in file.values())

    def __add__(self, other: "Origin") -> "Origin":
        return Origin(
            f"{self.name}, {other.name}",
            f"{self.version} {other.version}",
            self.paths + other.paths,
            self.changes + other.changes,
            self.model or other.model,
        )

    def changed_by(self, change: str) -> "Origin":
        return replace(self, version=f"{self.version} {change}", changes=(*self.changes, change))


@dataclass(frozen=True)
class Spread:
    """How to draw the random tensors whose names match a pattern, where the default would not
    behave like trained weights. A matrix's `deviation` is relative to 1 / sqrt(inputs)."""

    names: str
    mean: float = 0
    deviation: float = 1


@dataclass(frozen=True)
class Checkpoint:
    """Named tensors under a prefix. With `tensors=None`, every one is drawn at random."""

    tensors: Mapping[str, Tensor] | None
    origin: Origin
    prefix: str = ""
    part: Part = "exact"
    used: dict[str, Tensor] = field(default_factory=dict)
    spreads: Sequence[Spread] = ()
    # A pattern for the names that a converter or a trainer may leave out. They then read as zeros.
    optional: str | None = None

    @classmethod
    def random(cls, label: str, spreads: Sequence[Spread] = ()) -> "Checkpoint":
        version = " ".join(["1", *map(str, spreads)])
        return cls(None, Origin(f"random weights for {label}", version), spreads=spreads)

    def at(self, prefix: str, part: Part | None = None) -> "Checkpoint":
        return replace(self, prefix=f"{self.prefix}{prefix}.", part=part or self.part)

    def tensor(self, name: str, *shape: int) -> Tensor:
        name = self.prefix + name
        if self.tensors is None:
            spread = next((s for s in self.spreads if fnmatchcase(name, s.names)), None)
            tensor: Tensor = _RandomTensor(name, shape, spread)
        elif name in self.tensors:
            tensor = self.tensors[name]
        elif self.optional and re.search(self.optional, name):
            tensor = filled(0, *shape)
        else:
            raise self._mismatch(f"has no tensor {name}")
        if tensor.shape != shape:
            # Converters drop, add and move axes of length 1, which leaves the values in order.
            if [n for n in tensor.shape if n != 1] != [n for n in shape if n != 1]:
                raise self._mismatch(f"stores {name} as {list(tensor.shape)}, not {list(shape)}")
            tensor = reshaped(tensor, *shape)
        self.used[name] = tensor
        return tensor

    def array(self, name: str, *shape: int) -> Floats:
        return self.tensor(name, *shape).read()

    def linear(
        self, name: str, outputs: int, inputs: int, *, bias: bool = False, part: Part | None = None
    ) -> Matrix:
        return Matrix(
            self.prefix + name,
            outputs,
            inputs,
            self.tensor(f"{name}.weight", outputs, inputs).read,
            part or self.part,
            bias=self.array(f"{name}.bias", outputs) if bias else None,
        )

    def require_all_used(self) -> None:
        if extra := sorted(set(self.tensors or ()) - set(self.used)):
            raise self._mismatch(f"has {len(extra)} tensors too many, such as {extra[0]}")

    def _mismatch(self, problem: str) -> ModelError:
        return ModelError(
            f"{self.origin.name} {problem}; use the config that belongs with these weights"
        )


def random_tensor(name: str, shape: tuple[int, ...]) -> Floats:
    """Values that keep activations near 1. No gain is 1 and no bias 0, so a skipped one shows."""
    return _RandomTensor(name, shape).read()


@dataclass(frozen=True)
class _RandomTensor:
    name: str
    shape: tuple[int, ...]
    spread: Spread | None = None

    def read(self) -> Floats:
        # RandomState's stream is frozen, which keeps recorded outputs valid across NumPy releases.
        return self._scaled(np.random.RandomState(self._bits()).random_sample(self.shape))

    def read_rows(self, indices: Array) -> Floats:
        rows = [_random_row(self, index) for index in np.ravel(indices).tolist()]
        return end_to_end(rows).reshape(*np.shape(indices), *self.shape[1:])

    def row(self, index: int) -> Floats:
        """Skips through the stream, since a text table would take seconds to draw whole."""
        bits = self._bits().advance(index * math.prod(self.shape[1:]))
        return self._scaled(np.random.RandomState(bits).random_sample(self.shape[1:]))

    def _bits(self) -> np.random.PCG64:
        return np.random.PCG64(zlib.crc32(self.name.encode()))

    def _scaled(self, draws: Array) -> Floats:
        values: Floats = (draws.astype(np.float32) - 0.5) * np.float32(math.sqrt(12))
        if self.spread:
            deviation = self.spread.deviation * math.prod(self.shape[1:]) ** -0.5
            return values * np.float32(deviation) + np.float32(self.spread.mean)
        if self.name.endswith(("bias", "mean")):
            return values * np.float32(0.05)
        if len(self.shape) == 1:
            gain = np.float32(0.2 if self.name.endswith("scale") else 1)
            return (1 + values * np.float32(0.1)) * gain
        return values * np.float32(math.prod(self.shape[1:]) ** -0.5)


# Drawing a row costs more than reading a stored one, which would count in time to first audio.
_random_row = lru_cache(maxsize=1024)(_RandomTensor.row)
