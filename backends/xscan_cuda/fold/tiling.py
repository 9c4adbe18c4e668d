"""Fits the tile that a block owns to some lines: see `tiling.cuh`. Pure, and needs no device."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

from xscan.contract import Accessor, Loop
from xscan.contract.rounding import ceil_div, power_above, power_below
from xscan.operators import Operator
from xscan_cuda.fold import cost
from xscan_cuda.fold.operands import Operand, Operands, join

THREADS = 256
TILE_BYTES = 36 * 1024
"""Of shared memory for a tile, before padding: six blocks then fit a multiprocessor of an H100."""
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
    exclusive: bool = False
    moves: bool = False
    """Whether a tile may start anywhere along the axis, even before it."""
    leaves_states: bool = False
    """Whether each tile has outputs of its own. Their stride along the axis is then a tile's."""

    @cached_property
    def operands(self) -> Operands:
        """The accessors, joined."""
        return join(self.operator, self.accessors, (self.axis, *self.batch))

    @cached_property
    def state_words(self) -> int:
        """The size of the state, in 32-bit words."""
        return cost.state_words(self.operator)

    @cached_property
    def leader(self) -> Operand:
        """The operand whose layout the tile follows: the one that moves the most bytes."""

        def traffic(operand: Operand) -> int:
            moving = (loop.size for loop in (self.axis, *self.batch) if operand.stride(loop))
            return 0 if operand.slot is None else operand.size * prod(moving)

        # Scattered writes cost more than scattered reads, so an output wins a tie.
        inputs, outputs, _ = self.operands
        return max(inputs if self.reduces else outputs + inputs, key=traffic)

    def is_constant(self, operand: Operand) -> bool:
        """Return whether an input is the same all along lines that are long enough to care."""
        return not operand.stride(self.axis) and self.axis.size >= BROADCAST_SIDE

    @property
    def handed_on(self) -> int:
        """The bytes of scratch for each line of a tile, if lines are longer than a tile."""
        words = self.state_words
        return 4 * words if self.leaves_states else 8 if words == 1 else 16 * ceil_div(words, 3)


class Side(NamedTuple):
    """One side of a tile, and the loop that it cuts up."""

    size: int
    loop: Loop

    @property
    def tiles(self) -> int:
        """How many tiles cover the loop."""
        return ceil_div(self.loop.size, self.size)

    @property
    def fill(self) -> float:
        """The part of those tiles that the loop covers."""
        return self.loop.size / (self.tiles * self.size)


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
    by_runs: bool = False
    """Whether runs lie along the axis, and each is reached only by `walk_run` and `write_group`."""
    walks: bool = False
    """Whether one block takes all the tiles of its lines in turn. Each thread then has one line."""

    @property
    def slots(self) -> int:
        """The number of elements in a tile."""
        return self.outer.size * self.steps.size * self.inner.size

    @property
    def items(self) -> int:
        """The length of a thread's run."""
        return self.slots // self.threads

    @property
    def runs(self) -> int:
        """How many threads share a line."""
        return ceil_div(self.steps.size, self.items)

    @property
    def lanes(self) -> int:
        """How many threads lie side by side across the lines."""
        return min(self.inner.size, self.threads)

    @property
    def blocks(self) -> int:
        """The number of tiles."""
        return prod(side.tiles for side in self[:3]) * prod(loop.size for loop in self.rest)


def is_table(lines: Lines, inner: Loop) -> bool:
    """Return whether a scan runs down a few columns that are each many tiles long."""
    return not lines.reduces and inner.size in TABLE_WIDTHS and lines.axis.size >= SMALL // 4


def fit(
    lines: Lines,
    tile_bytes: int,
    *,
    threads: int = THREADS,
    whole_runs: int = 0,
    column_bytes: int = UNALIGNED_COLUMN_BYTES,
    small_slots: int = SMALL_SLOTS,
    by_runs: bool = False,
    lanes: int = 0,
    items: int = MOST_ITEMS,
) -> Tiling:
    """Return a tiling within some shared memory, with long columns at most `column_bytes` wide.

    With `whole_runs`, a run has at most that many items, and lies within one line. With `lanes`,
    long columns have just that width.
    """
    once = Loop(1, (0,) * len(lines.accessors))
    leader = lines.leader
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
    by_runs = by_runs and not (general or across)
    slots = _slots(lines, [] if by_runs and can_nest(lines) else read, tile_bytes, items)
    slots = min(slots, threads * (whole_runs or items))
    if general:
        slots = min(slots, small_slots)
        steps, width = SMALL_STEPS if length <= SMALL_STEPS else slots, 1
    else:
        wanted = _column_width(lines, leader, slots, sum(read))
        wanted = min(wanted, max(column_bytes // power_below(leader.size), 2))
        narrowest = min(wanted, power_above(inner.size))
        if is_table(lines, inner):
            narrowest = min(narrowest, TABLE_LANES)
        elif lines.reduces and across and _goes_on(lines, inner, batch):
            narrowest = min(wanted, narrowest * power_above(batch[0].size))
        steps = min(length, slots // (lanes or narrowest))
        width = min(power_above(inner.size), slots // steps)
    height = slots // (steps * width)
    # The nearest loop that fills the tile, or else the longest.
    outer = max(batch, key=lambda loop: min(loop.size, height), default=once)
    rest = tuple(loop for loop in batch if loop is not outer)
    sides = Side(height, outer), Side(steps, lines.axis), Side(width, inner)
    return Tiling(*sides, rest, general, min(threads, slots), by_runs)


def _goes_on(lines: Lines, inner: Loop, batch: Sequence[Loop]) -> bool:
    """Return whether rows are shorter than a cache line, and the next loop holds the rest of it."""
    short, leader = inner.size * lines.leader.size < COLUMN_BYTES, lines.leader
    return short and any(_distance(x, leader) < _distance(lines.axis, leader) for x in batch[:1])


def can_nest(lines: Lines) -> bool:
    """Return whether a scan turns one array of numbers into one of wider numbers."""
    inputs, outputs, _ = lines.operands
    if lines.reduces or len(inputs) != 1 or len(outputs) != 1:
        return False
    (x,), (y,) = inputs, outputs
    staged = x.slot is not None and not lines.is_constant(x)
    return staged and x.numbers == y.numbers == 1 and x.size < y.size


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


def _slots(lines: Lines, read: Sequence[int], tile_bytes: int, items: int) -> int:
    """Return the size of the largest tile that shared memory and the compiler's patience allow."""
    written = [each.size for each in lines.operands.outputs]
    if lines.reduces:
        bytes_each = sum(read) + sum(written) // lines.axis.size
    else:
        bytes_each = _shared_by(read, written)
    most = THREADS * most_items(lines.operator, items)
    return power_below(max(min(tile_bytes // max(bytes_each, 1), most), 64))


def most_items(operator: Operator, items: int = MOST_ITEMS) -> int:
    """Return the longest run, up to `items`, that compiles quickly."""
    graphs = operator.lift, operator.combine, operator.emit or operator.finish
    return max(min(items, cost.MOST_UNROLLED // sum(len(each.nodes) for each in graphs)), 1)


def _shared_by(inputs: Sequence[int], outputs: Sequence[int]) -> int:
    """Add up elements' sizes, where an output may take the place of an input of its size."""
    return sum(size * max(inputs.count(size), outputs.count(size)) for size in {*inputs, *outputs})
