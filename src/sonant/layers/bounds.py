"""The values that a config's or an option's number may take, stated in its type."""

from dataclasses import dataclass
from typing import Annotated


@dataclass(frozen=True)
class Range:
    lowest: float
    highest: float


Size = Annotated[int, Range(1, 1 << 20)]
HeadSize = Annotated[int, Range(2, 256)]
# Every open request keeps keys and values for a whole attention window.
Window = Annotated[int, Range(1, 8192)]
Share = Annotated[float, Range(0, 1)]
Epsilon = Annotated[float, Range(0, 1)]
RotaryBase = Annotated[float, Range(1, 1e12)]
Temperature = Annotated[float, Range(0, 10)]
TopK = Annotated[int, Range(0, 1 << 24)]
