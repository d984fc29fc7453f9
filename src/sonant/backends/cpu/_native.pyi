from collections.abc import Sequence
from typing import Any

from sonant.arrays import Array

def instruction_sets() -> list[str]: ...

class Machine:
    def __init__(self, threads: int, instruction_set: str, /) -> None: ...
    @property
    def fast_int16(self) -> bool: ...
    @property
    def reading(self) -> str | None: ...
    def multiply_adds_per_second(self) -> float: ...
    def bytes_per_second(self, memory: Array, trials: int = ...) -> float: ...

class Program:
    def __init__(self, description: dict[str, Any], /) -> None: ...
    @property
    def seconds(self) -> list[float]: ...
    def run(
        self,
        machine: Machine,
        slots: Sequence[int],
        starts: Sequence[int],
        steps: Sequence[int],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        /,
    ) -> None: ...
