"""How one sweep is divided among work-groups."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import NamedTuple

from xscan.contract import Loop
from xscan.contract.rounding import ceil_div
from xscan.operators import DType
from xscan.operators.dtypes import ITEMSIZE
from xscan_opencl.fold.sweep import Sweep


class Lines(NamedTuple):
    """A sweep's lines, in blocks of `height` along `outer` by `width` along `inner`."""

    outer: Loop
    inner: Loop
    rest: tuple[Loop, ...]
    """The loops that only the grid steps through."""
    height: int
    width: int

    @classmethod
    def cut(
        cls, sweep: Sweep, outside: Sequence[Loop], inside: Sequence[Loop], height: int, width: int
    ) -> "Lines":
        """Choose the loops that blocks are cut from."""
        once = Loop(1, (0,) * len(sweep.operands))
        rest = [once, *outside, *inside[:-1]]
        # The nearest in memory, unless it would leave most of a block empty.
        outer = max(reversed(rest), key=lambda loop: min(2 * loop.size, max(height, 2)))
        rest = [loop for loop in rest if loop is not outer]
        return cls(outer, inside[-1] if inside else once, tuple(rest), height, width)

    @property
    def blocks(self) -> int:
        """The number of blocks."""
        blocks = ceil_div(self.outer.size, self.height) * ceil_div(self.inner.size, self.width)
        return blocks * prod(loop.size for loop in self.rest)


class Tiling(NamedTuple):
    """A kernel in which each owner has `span` steps of a block of lines."""

    file: str
    group_size: int
    constants: Mapping[str, int]
    specialised: bool
    """Whether strides of 0, 1 and -1 are compiled in."""
    lines: Lines
    span: int
    serial: bool = False
    """Whether the owners are work-items, not groups."""


def shortest_span(sweep: Sweep, ratio: int) -> int:
    """Return the span whose narrowest input is `ratio` times the size of its total."""
    narrowest = min((ITEMSIZE[dtype] for dtype in sweep.stored), default=1)
    return ratio * sum(ITEMSIZE[dtype] for dtype in sweep.operator.state) // narrowest


def held_bytes(members: Iterable[DType]) -> int:
    """Return what some values take in registers or banks, which are at least 4 bytes wide."""
    return sum(max(ITEMSIZE[dtype], 4) for dtype in members)
