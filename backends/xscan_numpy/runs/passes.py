"""A pass over runs, as Python states it to a kernel.

Numbers that are neighbours in memory make a *block*, which has one address and one set of strides,
all in bytes.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod
from typing import NamedTuple

from xscan.contract import Accessor, Geometry, Loop, ScanGeometry
from xscan.contract.rounding import ceil_div
from xscan.operators.dtypes import ITEMSIZE, PART
from xscan_numpy.fold.tiling import cost
from xscan_numpy.runs.kernel import Block, Variant


class Pass(NamedTuple):
    """One kernel, run over all runs. A tile is a vector's worth of consecutive ones."""

    variant: Variant
    accessors: tuple[Accessor, ...]
    """The first of each block."""
    axis: Loop
    grid: tuple[Loop, ...]
    """The loops over runs, outermost first. The last stride is that of a run's first position."""
    run: int
    readable: int

    def __str__(self) -> str:
        kind, lanes = self.variant.kind, self.variant.lanes
        return f"{kind} {self.runs:,} runs of {self.run:,}, one in each of {lanes} lanes"

    @property
    def runs(self) -> int:
        """The number of runs."""
        return prod(loop.size for loop in self.grid)

    @property
    def tiles(self) -> int:
        """The number of tasks."""
        return ceil_div(self.runs, self.variant.lanes)

    @property
    def work(self) -> int:
        """A tile's elements times their cost."""
        return self.variant.lanes * self.run * (cost(self.variant.operator) + len(self.accessors))

    def table(self) -> bytes:
        """Return the part of the arguments that never changes."""
        words = [self.runs, self.run, self.axis.size, self.readable, len(self.grid)]
        words += [each.offset * _unit(each) for each in self.accessors]
        words += self.axis.strides
        for loop in reversed(self.grid):
            words += [loop.size, *loop.strides]
        return struct.pack(f"{len(words)}q", *words)


def lay_out(
    kind: str, geometry: Geometry, axis: Loop, run: int, lanes: int, totals: tuple[int, ...] = ()
) -> Pass:
    """Cut each line into runs.

    The last accessors may be those of totals, which `axis` leaves out. They move from one run to
    the next, by `totals`.
    """
    runs = Loop(ceil_div(axis.size, run), (0,) * len(axis.strides) + totals)
    loops = [Loop(axis.size, axis.strides + (0,) * len(totals)), *geometry.batch, runs]
    blocks, firsts = zip(*_blocks(geometry, loops), strict=True)
    accessors = tuple(geometry.accessors[at] for at in firsts)
    axis, *grid = (
        Loop(size, tuple(strides[at] * _unit(geometry.accessors[at]) for at in firsts))
        for size, strides in loops
    )
    grid = [Loop(loop.size, (*loop.strides, run * (loop is grid[-1]))) for loop in grid]
    variant, readable = Variant(kind, geometry.operator, lanes, blocks), axis.size
    if isinstance(geometry, ScanGeometry):
        variant, readable = variant._replace(exclusive=geometry.exclusive), geometry.readable
    return Pass(variant, accessors, axis, tuple(x for x in grid if x.size > 1), run, readable)


def _blocks(geometry: Geometry, loops: Sequence[Loop]) -> Iterator[tuple[Block, int]]:
    """Yield each block, and which of the accessors has its lowest address."""
    operator, accessors = geometry.operator, geometry.accessors
    seeds = operator.seed.arguments if operator.seed else ()
    counts = len(operator.inputs), len(operator.outputs), len(seeds), len(operator.state)
    roles, start = ("inputs", "outputs", "seeds", "carries"), 0
    for role, stop in zip(roles, accumulate(counts), strict=True):
        arrays, parts, first = defaultdict(list), {}, 0
        for at, (slot, dtype, _, _, shift) in enumerate(accessors[start:stop], start):
            parts[at] = range(first, first := first + 1 + (dtype in PART))
            strides = tuple([loop.strides[at] for loop in loops])
            arrays[at if slot is None else (slot, dtype, shift, strides)].append(at)
        for array in arrays.values():
            for neighbours in _consecutive(array, accessors):
                slot, _, _, _, shift = accessors[neighbours[0]]
                members = tuple(part for at in neighbours for part in parts[at])
                yield Block(role, members, shift, is_position=slot is None), neighbours[0]
        start = stop


def _consecutive(array: list[int], accessors: Sequence[Accessor]) -> list[list[int]]:
    groups: list[list[int]] = []
    for at in sorted(array, key=lambda at: accessors[at].offset):
        if not groups or accessors[at].offset != accessors[groups[-1][-1]].offset + 1:
            groups.append([])
        groups[-1].append(at)
    return groups


def _unit(accessor: Accessor) -> int:
    return 1 if accessor.slot is None else ITEMSIZE[accessor.dtype]
