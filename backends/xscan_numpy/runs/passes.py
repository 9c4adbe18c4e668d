"""A pass over runs, as Python states it to a kernel.

Numbers that are neighbours in memory make a *block*, which has one address and one set of strides,
all in bytes.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from math import prod
from typing import NamedTuple

from xscan.contract import Accessor, Geometry, Loop, ScanGeometry
from xscan.contract.rounding import ceil_div, round_up
from xscan.operators import Operator
from xscan.operators.dtypes import ITEMSIZE, PART
from xscan_numpy.compiler import CACHE_LINE
from xscan_numpy.fold.costs import cost
from xscan_numpy.launch import SCRATCH
from xscan_numpy.runs import kernels
from xscan_numpy.runs.lanes import Block, Lanes, Variant

_SMALL_ELEMENT, _FEW_BLOCKS = 2, 8
"""In numbers. Such elements are too small to transpose alone, so several steps move at once."""
_DEEP_RUN = 16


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
    numbers: tuple[int, ...] = ()
    """Whatever else the kernel needs."""

    def __str__(self) -> str:
        kind, lanes = self.variant.body.__name__, self.variant.lanes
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

    def deepened(self) -> "Pass":
        """Move twice the steps at once, if that is still no more than a cache line of each lane."""
        depth, size = self.variant.depth, max(map(abs, self.axis.strides))
        if depth == 1 or self.run < _DEEP_RUN * depth or 2 * depth * size > CACHE_LINE:
            return self
        return self._replace(variant=self.variant._replace(depth=2 * depth))

    def table(self) -> bytes:
        """Return the part of the arguments that never changes."""
        words = [self.runs, self.run, self.axis.size, self.readable, len(self.grid)]
        words += [each.offset * _unit(each) for each in self.accessors]
        words += self.axis.strides
        for loop in reversed(self.grid):
            words += [loop.size, *loop.strides]
        words += self.numbers
        return struct.pack(f"{len(words)}q", *words)


def lay_out(
    body: Callable[[Lanes], None],
    geometry: Geometry,
    axis: Loop,
    run: int,
    lanes: int,
    totals: tuple[int, ...] = (),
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
    grid = [loop for loop in grid if loop.size > 1]
    # Where lines lie closer than steps do, the lanes are lines. Totals are too few to count.
    arrays = [at for at, each in enumerate(accessors) if each.slot is not None and axis.strides[at]]
    lines = [loop for loop in grid if not loop.strides[-1]]
    closest = min([axis, *lines], key=lambda loop: sum(abs(loop.strides[at]) for at in arrays))
    if closest is not axis:
        grid.append(grid.pop(grid.index(closest)))
    small = len(blocks) <= _FEW_BLOCKS and all(len(x.members) <= _SMALL_ELEMENT for x in blocks)
    depth = lanes if small and run >= lanes else 1
    variant, readable = Variant(body, geometry.operator, lanes, blocks, depth), axis.size
    if isinstance(geometry, ScanGeometry):
        variant, readable = variant._replace(exclusive=geometry.exclusive), geometry.readable
    return Pass(variant, accessors, axis, tuple(grid), run, readable)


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


def joined(loop: Loop, strides: tuple[int, ...]) -> Loop:
    """Add the strides of further accessors."""
    return Loop(loop.size, loop.strides + strides)


class Totals:
    """A state in scratch memory for each run of each line. Members of one type are a block."""

    def __init__(self, operator: Operator, loops: Sequence[Loop], runs: int, start: int) -> None:
        sizes, widths = [*(loop.size for loop in loops), runs], Counter(operator.state)
        self.steps = tuple(widths[dtype] for dtype in operator.state)
        """From one run to the next, for each member."""
        self.batch = [
            tuple(step * prod(sizes[at + 1 :]) for step in self.steps) for at in range(len(loops))
        ]
        self.end, offsets = start, {}
        for dtype, width in widths.items():
            offsets[dtype] = self.end // ITEMSIZE[dtype]
            self.end += round_up(prod(sizes) * width * ITEMSIZE[dtype], 16)
        self.accessors: tuple[Accessor, ...] = ()
        for dtype in operator.state:
            self.accessors += (Accessor(SCRATCH, dtype, offsets[dtype], 16),)
            offsets[dtype] += 1

    def moved(self, runs: int) -> tuple[Accessor, ...]:
        """Return the accessors of a later run."""
        pairs = zip(self.accessors, self.steps, strict=True)
        return tuple(each._replace(offset=each.offset + runs * step) for each, step in pairs)

    def filling(
        self,
        geometry: Geometry,
        loops: Sequence[Loop],
        outputs: tuple[Accessor, ...],
        axis: Loop,
        run: int,
        lanes: int,
    ) -> Pass:
        """Return the pass that reduces each run into its total."""
        inputs = len(geometry.operator.inputs)
        read = [Loop(loop.size, loop.strides[:inputs]) for loop in (*loops, axis)]
        lines = Geometry(
            operator=replace(geometry.operator.unfinished(), seed=None),
            accessors=geometry.accessors[:inputs] + outputs,
            parameters=geometry.parameters,
            batch=tuple(map(joined, read, self.batch)),
        )
        return lay_out(kernels.reduce, lines, read[-1], run, lanes, self.steps)
