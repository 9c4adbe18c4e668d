"""Chooses the tile that a block owns: see `tiling.cuh`. Pure, and needs no device."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from xscan.contract import Accessor, Loop
from xscan.contract.rounding import ceil_div, power_above, power_below, round_up
from xscan.operators import Operator
from xscan.operators.dtypes import ITEMSIZE

THREADS = 256
TILE_BYTES = 36 * 1024
"""Of shared memory for a tile, before padding: six blocks then fit a multiprocessor of an H100."""
MOST_ITEMS = 64
MOST_UNROLLED = 2560
"""Operations in a thread's unrolled walk, which bounds the compile time."""
COLUMN_BYTES, UNALIGNED_COLUMN_BYTES = 128, 512
"""The width of a tile of long columns. An edge inside a cache line costs that line twice."""
SCRATCH_RATIO = 64
"""What a tile hands on should be no more than this part of what it reads."""
SMALL = 1 << 16
"""Up to this many elements the launch is all the cost, so a few general kernels serve."""
SMALL_SLOTS, SMALL_STEPS = 4096, 32

_SLOW = {"decay", "exp", "expm1", "log", "log1p", "logaddexp", "pow", "floor_divide", "remainder"}
"""Operations that take dozens of instructions."""


@dataclass(frozen=True)
class Lines:
    """The work of one launch: a scan, or one pass of a reduction."""

    operator: Operator
    accessors: tuple[Accessor, ...]
    axis: Loop
    batch: tuple[Loop, ...]
    readable: int
    reduces: bool = False
    """If so, the outputs' stride along the axis is from one tile to the next."""
    exclusive: bool = False

    @property
    def inputs(self) -> range:
        """The numbers of the input accessors."""
        return range(len(self.operator.inputs))

    @property
    def outputs(self) -> range:
        """The numbers of the output accessors."""
        return range(self.inputs.stop, self.inputs.stop + len(self.operator.outputs))

    @property
    def slow_operations(self) -> int:
        """How many of the operations in `combine` are long sequences of instructions."""
        return sum(node.op in _SLOW for node in self.operator.combine.nodes)

    @property
    def state_words(self) -> int:
        """The size of the C struct `State`, in 32-bit words."""
        size = widest = 0
        for dtype in self.operator.state:
            alignment = min(ITEMSIZE[dtype], 8)
            size, widest = round_up(size, alignment) + ITEMSIZE[dtype], max(widest, alignment)
        return ceil_div(round_up(size, widest), 4)

    @property
    def handed_on(self) -> int:
        """The bytes of scratch for each line of a tile, if lines are longer than a tile."""
        words = self.state_words
        return 4 * words if self.reduces else 8 if words == 1 else 16 * ceil_div(words, 3)


class Side(NamedTuple):
    """One side of a tile, and the loop that it cuts up."""

    size: int
    loop: Loop

    @property
    def tiles(self) -> int:
        """How many tiles cover the loop."""
        return ceil_div(self.loop.size, self.size)


class Tiling(NamedTuple):
    """How the lines are cut into tiles."""

    outer: Side
    steps: Side
    inner: Side
    rest: tuple[Loop, ...]
    """The batch loops that a tile does not span, fastest first."""
    general: bool
    """Whether the kernel assumes nothing of strides and alignment."""

    @property
    def slots(self) -> int:
        """The number of elements in a tile."""
        return self.outer.size * self.steps.size * self.inner.size

    @property
    def threads(self) -> int:
        """The size of a block."""
        return min(THREADS, self.slots)

    @property
    def items(self) -> int:
        """The length of a thread's run."""
        return self.slots // self.threads

    @property
    def lanes(self) -> int:
        """How many threads lie side by side across the lines."""
        return min(self.inner.size, self.threads)

    @property
    def blocks(self) -> int:
        """The number of tiles."""
        return prod(side.tiles for side in self[:3]) * prod(loop.size for loop in self.rest)


def choose_tiling(lines: Lines, shared_bytes: int = 0) -> Tiling:
    """Fit a tile to the lines: as much of the axis as leaves memory accesses wide enough.

    Where three tiles of twice the size fit in `shared_bytes`, they halve the work between threads
    and between tiles. That pays for long columns and wide states, unless arithmetic is the limit.
    """
    tiling = _fit(lines, TILE_BYTES)
    split = tiling.steps.tiles > 1
    pays = split or tiling.items < 32 if lines.state_words > 1 else split and tiling.lanes > 1
    if pays and not lines.slow_operations and shared_bytes >= 6 * TILE_BYTES:
        return _fit(lines, 2 * TILE_BYTES)
    return tiling


def _fit(lines: Lines, tile_bytes: int) -> Tiling:
    once = Loop(1, (0,) * len(lines.accessors))
    leader = _leader(lines)
    batch = sorted(lines.batch, key=lambda loop: _distance(loop, leader))
    length = power_above(lines.axis.size)
    general = lines.axis.size * prod(loop.size for loop in batch) <= SMALL
    across = not general and batch and _distance(batch[0], leader) < _distance(lines.axis, leader)
    inner = batch.pop(0) if across else once
    # An input that is broadcast across many lanes takes next to no room.
    room = [n for n in lines.inputs if inner.strides[n] or inner.size < 16]
    read = [ITEMSIZE[lines.accessors[n].dtype] for n in room if lines.accessors[n].slot is not None]
    slots = _slots(lines, read, tile_bytes)
    if general:
        slots = min(slots, SMALL_SLOTS)
        steps, width = SMALL_STEPS if length <= SMALL_STEPS else slots, 1
    else:
        narrowest = min(_column_width(lines, leader, slots, sum(read)), power_above(inner.size))
        steps = min(length, slots // narrowest)
        width = min(power_above(inner.size), slots // steps)
    height = slots // (steps * width)
    # The nearest loop that fills the tile, or else the longest.
    outer = max(batch, key=lambda loop: min(loop.size, height), default=once)
    rest = tuple(loop for loop in batch if loop is not outer)
    return Tiling(Side(height, outer), Side(steps, lines.axis), Side(width, inner), rest, general)


def _column_width(lines: Lines, leader: int, slots: int, bytes_read: int) -> int:
    """Return how many long columns a tile should span."""
    accessor = lines.accessors[leader]
    size = max(ITEMSIZE[accessor.dtype], 2)
    width = COLUMN_BYTES // size
    if lines.axis.strides[leader] % width or accessor.alignment < 16:
        shortest = power_above(SCRATCH_RATIO * lines.handed_on // max(bytes_read, 1))
        width = max(width, min(UNALIGNED_COLUMN_BYTES // size, slots // shortest))
    return min(width, slots // 64)


def _distance(loop: Loop, accessor: int) -> float:
    """Return how far apart a loop's elements lie. One that stays put is no use for coalescing."""
    return abs(loop.strides[accessor]) if loop.strides[accessor] and loop.size > 1 else float("inf")


def _leader(lines: Lines) -> int:
    """Return the accessor whose layout the tile follows: the one that moves the most bytes."""

    def traffic(number: int) -> int:
        accessor = lines.accessors[number]
        moving = (loop.size for loop in (lines.axis, *lines.batch) if loop.strides[number])
        return 0 if accessor.slot is None else ITEMSIZE[accessor.dtype] * prod(moving)

    # Scattered writes cost more than scattered reads, so an output wins a tie.
    return max(lines.inputs if lines.reduces else (*lines.outputs, *lines.inputs), key=traffic)


def _slots(lines: Lines, read: Sequence[int], tile_bytes: int) -> int:
    """Return the size of the largest tile that shared memory and the compiler's patience allow."""
    operator = lines.operator
    written = [ITEMSIZE[dtype] for dtype in operator.outputs]
    if lines.reduces:
        bytes_each = sum(read) + sum(written) // lines.axis.size
    else:
        bytes_each = _shared_by(read, written)
    cost = sum(len(graph.nodes) for graph in (operator.lift, operator.combine, operator.finish))
    items = max(min(MOST_ITEMS, MOST_UNROLLED // cost), 1)
    return power_below(max(min(tile_bytes // max(bytes_each, 1), THREADS * items), 64))


def _shared_by(inputs: Sequence[int], outputs: Sequence[int]) -> int:
    """Add up item sizes, where an output may take the place of an input of its size."""
    return sum(size * max(inputs.count(size), outputs.count(size)) for size in {*inputs, *outputs})
