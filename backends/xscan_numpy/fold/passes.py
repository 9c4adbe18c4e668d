"""How a pass over the data is cut into tiles, as Python states it to a kernel."""

import struct
from math import prod
from typing import NamedTuple

from xscan.contract import Accessor, Loop
from xscan.contract.rounding import ceil_div
from xscan_numpy.fold.tiles import Variant


class Split(NamedTuple):
    """A loop, of which a tile holds `step` turns."""

    loop: Loop
    step: int

    @property
    def pieces(self) -> int:
        """The number of tiles along the loop."""
        return ceil_div(self.loop.size, self.step)


class Pass(NamedTuple):
    """One kernel, run over all its tiles."""

    variant: Variant
    accessors: tuple[Accessor, ...]
    splits: tuple[Split, Split, Split]
    """The lines, the axis and the repeats."""
    grid: tuple[Loop, ...]
    """The loops over tiles, outermost first. Strides are the accessors', then the splits'."""
    readable: int
    work: int
    numbers: tuple[int, ...] = ()
    """Whatever else the kernel needs."""

    def __str__(self) -> str:
        variant, (lines, axis, repeats) = self.variant, self.splits
        return (
            f"{variant.body.__name__} {self.tiles:,} tiles of "
            f"{lines.step:,} lines by {axis.step * repeats.step:,}, "
            f"{variant.lanes} lanes {'across the lines' if variant.across else 'along the axis'}"
        )

    @property
    def tiles(self) -> int:
        """The number of tasks."""
        return prod([loop.size for loop in self.grid])

    def table(self) -> bytes:
        """Return the part of the arguments that never changes."""
        words = [each.offset for each in self.accessors]
        for loop, step in self.splits:
            words += [loop.size, step, *loop.strides]
        words += [self.readable, len(self.grid)]
        for loop in reversed(self.grid):
            words += [loop.size, *loop.strides]
        words += self.numbers
        return struct.pack(f"{len(words)}q", *words)
