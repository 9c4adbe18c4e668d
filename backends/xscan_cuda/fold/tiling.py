"""Chooses the tile that a block owns: see `tiling.cuh`. Pure, and needs no device."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod
from typing import NamedTuple

from xscan.contract import Accessor, Loop
from xscan.contract.rounding import ceil_div, power_above, power_below, round_up
from xscan.operators import Operator
from xscan_cuda.fold import cost
from xscan_cuda.fold.operands import Operand, Operands, join

THREADS = 256
TILE_BYTES = 36 * 1024
"""Of shared memory for a tile, before padding: six blocks then fit a multiprocessor of an H100."""
LARGEST_TILE_BYTES = 80 * 1024
"""Two blocks then fit."""
MOST_ITEMS, GOOD_ITEMS = 64, 16
"""In a thread's run. With fewer than is good, most of the work is in joining the runs."""
COLUMN_BYTES, UNALIGNED_COLUMN_BYTES = 128, 512
"""The width of a tile of long columns. An edge inside a cache line costs that line twice."""
TABLE_WIDTHS, TABLE_LANES = range(17, 257), 64
"""Long columns that are so few have tiles of just the width that covers them."""
SCRATCH_RATIO = 64
"""What a tile hands on should be no more than this part of what it reads."""
BROADCAST_SIDE = 16
"""An input that is broadcast along a side this long takes next to no room."""
SMALL = 1 << 16
"""Up to this many elements the launch is all the cost, so a few general kernels serve."""
SMALL_SLOTS, SMALL_STEPS = 4096, 32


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
    moves: bool = False
    """Whether a tile may start anywhere along the axis, even before it."""

    @cached_property
    def operands(self) -> Operands:
        """The accessors, joined."""
        return join(self.operator, self.accessors, (self.axis, *self.batch))

    @cached_property
    def state_words(self) -> int:
        """The size of the state, in 32-bit words."""
        return cost.state_words(self.operator)

    def is_constant(self, operand: Operand) -> bool:
        """Return whether an input is the same all along lines that are long enough to care."""
        return not operand.stride(self.axis) and self.axis.size >= BROADCAST_SIDE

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
    threads: int
    """The size of a block."""

    @property
    def slots(self) -> int:
        """The number of elements in a tile."""
        return self.outer.size * self.steps.size * self.inner.size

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
    and between tiles. That pays for long columns, wide states, and tiles that move little.
    """
    tiling = fit(lines, TILE_BYTES)
    if tiling.general:
        return tiling
    split, words = tiling.steps.tiles > 1, lines.state_words
    traffic = tiling.slots * sum(each.size for each in lines.operands.all)
    if words > 1:
        pays = split or tiling.items < 32
    else:
        pays = split and (tiling.lanes > 1 or traffic < TILE_BYTES)
    if pays and shared_bytes >= 6 * TILE_BYTES:
        tiling = fit(lines, 2 * TILE_BYTES)
        if tiling.items < GOOD_ITEMS:
            tiling = fit(lines, LARGEST_TILE_BYTES)
    if words > 4:
        threads = tiling.slots // min(GOOD_ITEMS, power_below(_most_items(lines.operator)))
        tiling = tiling._replace(threads=min(max(threads, 64), tiling.threads))
    return _trimmed(tiling) if _is_table(lines, tiling.inner.loop) else tiling


def _is_table(lines: Lines, inner: Loop) -> bool:
    """Return whether a scan runs down a few columns that are each many tiles long."""
    return not lines.reduces and inner.size in TABLE_WIDTHS and lines.axis.size >= SMALL // 4


def _trimmed(tiling: Tiling) -> Tiling:
    """Drop the lanes that would be idle, and their threads, so that more blocks fit."""
    width, columns = tiling.inner
    lanes = round_up(ceil_div(columns.size, tiling.inner.tiles), gcd(columns.size, 8))
    threads = tiling.threads // width * lanes
    if lanes <= 16 or threads < 32 or tiling.outer.size > 1:
        return tiling
    return tiling._replace(inner=Side(lanes, columns), threads=threads)


def fit(
    lines: Lines,
    tile_bytes: int,
    *,
    threads: int = THREADS,
    whole_runs: int = 0,
    column_bytes: int = UNALIGNED_COLUMN_BYTES,
) -> Tiling:
    """Return a tiling within some shared memory, with long columns at most `column_bytes` wide.

    With `whole_runs`, a run has at most that many items, and lies within one line.
    """
    once = Loop(1, (0,) * len(lines.accessors))
    leader = _leader(lines)
    batch = sorted(lines.batch, key=lambda loop: _distance(loop, leader))
    length = power_above(max(lines.axis.size, whole_runs))
    general = lines.axis.size * prod(loop.size for loop in batch) <= SMALL
    across = not general and batch and _distance(batch[0], leader) < _distance(lines.axis, leader)
    inner = batch.pop(0) if across else once
    read = [
        each.size
        for each in lines.operands.inputs
        if each.slot is not None and not lines.is_constant(each)
        if each.stride(inner) or inner.size < BROADCAST_SIDE
    ]
    slots = min(_slots(lines, read, tile_bytes), threads * (whole_runs or MOST_ITEMS))
    if general:
        slots = min(slots, SMALL_SLOTS)
        steps, width = SMALL_STEPS if length <= SMALL_STEPS else slots, 1
    else:
        narrowest = min(_column_width(lines, leader, slots, sum(read)), power_above(inner.size))
        narrowest = min(narrowest, max(column_bytes // power_below(leader.size), 2))
        if _is_table(lines, inner):
            narrowest = min(narrowest, TABLE_LANES)
        steps = min(length, slots // narrowest)
        width = min(power_above(inner.size), slots // steps)
    height = slots // (steps * width)
    # The nearest loop that fills the tile, or else the longest.
    outer = max(batch, key=lambda loop: min(loop.size, height), default=once)
    rest = tuple(loop for loop in batch if loop is not outer)
    sides = Side(height, outer), Side(steps, lines.axis), Side(width, inner)
    return Tiling(*sides, rest, general, min(threads, slots))


def _column_width(lines: Lines, leader: Operand, slots: int, bytes_read: int) -> int:
    """Return how many long columns a tile should span."""
    size = max(power_below(leader.size), 2)
    width = max(COLUMN_BYTES // size, 2)
    if leader.stride(lines.axis) % (width * leader.numbers) or leader.alignment < 16:
        shortest = power_above(SCRATCH_RATIO * lines.handed_on // max(bytes_read, 1))
        width = max(width, min(UNALIGNED_COLUMN_BYTES // size, slots // shortest))
    return max(min(width, slots // 64), 2)  # A tile of one lane stays in its column.


def _distance(loop: Loop, operand: Operand) -> float:
    """Return how far apart a loop's elements lie. One that stays put is no use for coalescing."""
    return abs(operand.stride(loop)) if operand.stride(loop) and loop.size > 1 else float("inf")


def _leader(lines: Lines) -> Operand:
    """Return the operand whose layout the tile follows: the one that moves the most bytes."""

    def traffic(operand: Operand) -> int:
        moving = (loop.size for loop in (lines.axis, *lines.batch) if operand.stride(loop))
        return 0 if operand.slot is None else operand.size * prod(moving)

    # Scattered writes cost more than scattered reads, so an output wins a tie.
    inputs, outputs, _ = lines.operands
    return max(inputs if lines.reduces else outputs + inputs, key=traffic)


def _slots(lines: Lines, read: Sequence[int], tile_bytes: int) -> int:
    """Return the size of the largest tile that shared memory and the compiler's patience allow."""
    written = [each.size for each in lines.operands.outputs]
    if lines.reduces:
        bytes_each = sum(read) + sum(written) // lines.axis.size
    else:
        bytes_each = _shared_by(read, written)
    most = THREADS * _most_items(lines.operator)
    return power_below(max(min(tile_bytes // max(bytes_each, 1), most), 64))


def _most_items(operator: Operator) -> int:
    graphs = operator.lift, operator.combine, operator.emit or operator.finish
    return max(min(MOST_ITEMS, cost.MOST_UNROLLED // sum(len(each.nodes) for each in graphs)), 1)


def _shared_by(inputs: Sequence[int], outputs: Sequence[int]) -> int:
    """Add up elements' sizes, where an output may take the place of an input of its size."""
    return sum(size * max(inputs.count(size), outputs.count(size)) for size in {*inputs, *outputs})
