"""How one sweep is divided among work-groups: a pure function of the sweep and the limits."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import NamedTuple

from xscan.contract import Loop
from xscan.contract.rounding import ceil_div, power_above, power_below
from xscan.operators import DType
from xscan.operators.dtypes import ITEMSIZE
from xscan_opencl.device import Limits
from xscan_opencl.sweep import Sweep

SMALL = 1 << 16
"""Up to this many elements, all shapes share one kernel: compiling costs more than it saves."""
SCRATCH_RATIO = 128
"""A span's inputs are at least this many times the size of its total."""

# GPUs.
GROUP_SIZE = 128
ITEMS = 16
"""The most elements that a work-item holds."""
SMALL_BOX = (256, 4)
"""The same two for small problems, whose kernel should be quick to compile."""
ITEM_BYTES = 256
"""What a work-item's elements, or their states, may take in registers."""
ITEM_OPERATIONS = 4096
"""What a work-item's unrolled code may take."""
COLUMNS = 32
"""The width of a box across lines that are neighbours in memory."""
COALESCED = 16
"""This many neighbouring elements are worth loading without a stage."""
CHAIN = 16
"""The most totals that are folded serially. A scan's span has two levels of them."""
SHORT_CHAIN = 4
"""Walking this many boxes is quicker than launching more kernels, however few the lines."""
ITEMS_TO_FILL = 360
"""For each compute unit: enough work-items that reading the input twice would not pay."""
GROUPS_TO_BALANCE = 64
"""For each compute unit: enough groups that the last ones' tail is short."""

# CPUs.
RUN = 32
"""The steps that are folded serially."""
LANE_BYTES = 4096
"""The states of the neighbouring lines that advance together."""
INTERLEAVED_LANES = 32
"""The lanes that one line is dealt out to, if the order is free."""
DEPTH = 20
"""A span has fewer than 2 ** DEPTH runs."""


class Lines(NamedTuple):
    """A sweep's lines, in blocks of `block` along `outer` by `width` along `inner`."""

    outer: Loop
    inner: Loop
    rest: tuple[Loop, ...]
    """The loops that only the grid steps through."""
    block: int
    width: int

    @property
    def groups(self) -> int:
        """The number of blocks."""
        blocks = ceil_div(self.outer.size, self.block) * ceil_div(self.inner.size, self.width)
        return blocks * prod(loop.size for loop in self.rest)


class Tiling(NamedTuple):
    """A kernel whose work-groups each own `span` steps of a block of lines."""

    files: tuple[str, ...]
    group_size: int
    constants: Mapping[str, int]
    specialised: bool
    """Whether strides of 0, 1 and -1 are compiled in."""
    lines: Lines
    span: int


def tile(sweep: Sweep, limits: Limits, span: int | None = None) -> Tiling:
    """Choose the kernel and the work of each group, whose `span` may be settled already."""
    return (_serial if limits.cpu else _boxes)(sweep, limits, span)


def _boxes(sweep: Sweep, limits: Limits, span: int | None) -> Tiling:
    length, lines = span or sweep.shape[-1], prod(sweep.shape[:-1])
    filling = ITEMS_TO_FILL * limits.compute_units // GROUP_SIZE
    small = prod(sweep.shape) <= SMALL and lines <= filling and length <= CHAIN * prod(SMALL_BOX)
    group_size, items = _capacity(sweep, limits, *(SMALL_BOX if small else (GROUP_SIZE, ITEMS)))
    volume = group_size * items
    outside, inside = sweep.lines()
    if small:
        outside, inside = outside + inside, ()
    columns = power_above(inside[-1].size) if inside else 1
    steps = volume if small else min(power_above(length), volume // min(columns, COLUMNS, volume))
    width = min(columns, volume // steps)
    if length > steps:  # A group that walks has one run for each work-item.
        width = min(width, group_size)
        steps = volume // width
    blocks = _blocks(sweep, outside, inside, volume // (steps * width), width)
    enough = small or blocks.groups >= filling
    span = span or steps * _chain(sweep, limits, steps, blocks.groups, enough)

    run = min(steps, items)
    interleaved = sweep.reorders and width * steps // run >= COALESCED
    constants = {
        "OUTER": blocks.block,
        "STEPS": steps,
        "INNER": width,
        "WALKS": small or span > steps,
        "NEAR": CHAIN,
        "COMMUTES": sweep.reorders,
        "INTERLEAVED": interleaved,
        "STAGED": run > 1 and width < COALESCED and not interleaved,
    }
    return Tiling(("box.cl", "parallel.cl"), group_size, constants, not small, blocks, span)


def _chain(sweep: Sweep, limits: Limits, steps: int, groups: int, enough: bool) -> int:
    """Return how many boxes a group walks: a whole line if it can, since that is read once."""
    boxes = ceil_div(sweep.shape[-1], steps)
    longest = CHAIN * (CHAIN if sweep.scans else 2)
    if boxes <= (longest if enough else SHORT_CHAIN):
        return boxes
    balanced = boxes * groups // (GROUPS_TO_BALANCE * limits.compute_units)
    chain = min(max(balanced, ceil_div(_shortest_span(sweep), steps)), 2 * CHAIN)
    return ceil_div(boxes, ceil_div(boxes, chain))


def _capacity(sweep: Sweep, limits: Limits, group_size: int, items: int) -> tuple[int, int]:
    """Shrink a group, and the elements that each work-item holds, until they fit."""
    operator = sweep.operator
    state = _held_bytes(operator.state)
    slot = max(_held_bytes(_stored_inputs(sweep)), sweep.scans * _held_bytes(operator.outputs))
    operations = sum(len(graph.nodes) for graph in (operator.lift, operator.combine))
    held = max(slot, state) if sweep.scans else slot
    items = power_below(min(items, ITEM_BYTES // held, ITEM_OPERATIONS // operations))
    # The gaps in the stage add at most a quarter, and a little is left to the compiler.
    local = items * slot * 5 // 4 + state
    fitting = limits.local_bytes * 7 // 8 // local
    return power_below(min(group_size, limits.group_size, fitting)), items


def _serial(sweep: Sweep, limits: Limits, span: int | None) -> Tiling:
    length, size = sweep.shape[-1], prod(sweep.shape)
    outside, inside = sweep.lines()
    if size <= SMALL:
        outside, inside = outside + inside, ()
    lanes = power_below(LANE_BYTES // _held_bytes(sweep.operator.state)) if inside else 1
    work = length * min(lanes, inside[-1].size if inside else 1)
    block = max(ceil_div(SMALL, work), size // work // (GROUPS_TO_BALANCE * limits.compute_units))
    blocks = _blocks(sweep, outside, inside, block, lanes)
    if span is None:
        # A split scan reads its input twice, so it must put many more cores to work.
        spans = min(limits.compute_units // blocks.groups, work // SMALL)
        span = ceil_div(length, spans) if spans >= (3 if sweep.scans else 2) else length
        span = min(max(span, _shortest_span(sweep)), length, RUN << DEPTH - 1)
    interleaved = sweep.reorders and size > SMALL and not inside and span >= INTERLEAVED_LANES
    lanes = INTERLEAVED_LANES if interleaved else lanes
    constants = {"LANES": lanes, "INTERLEAVED": interleaved, "RUN": RUN, "DEPTH": DEPTH}
    return Tiling(("serial.cl",), 1, constants, lanes > 1, blocks, span)


def _blocks(
    sweep: Sweep, outside: Sequence[Loop], inside: Sequence[Loop], block: int, width: int
) -> Lines:
    """Choose the loops that blocks are cut from."""
    once = Loop(1, (0,) * len(sweep.walks))
    rest = [once, *outside, *inside[:-1]]
    # The nearest in memory, unless it would leave most of a block empty.
    chosen = max(reversed(range(len(rest))), key=lambda at: min(2 * rest[at].size, max(block, 2)))
    outer = rest.pop(chosen)
    return Lines(outer, inside[-1] if inside else once, tuple(rest), block, width)


def _shortest_span(sweep: Sweep) -> int:
    narrowest = min((ITEMSIZE[dtype] for dtype in _stored_inputs(sweep)), default=1)
    return SCRATCH_RATIO * sum(ITEMSIZE[dtype] for dtype in sweep.operator.state) // narrowest


def _stored_inputs(sweep: Sweep) -> list[DType]:
    return [walk.track.dtype for walk in sweep.inputs if walk.track.slot is not None]


def _held_bytes(members: Iterable[DType]) -> int:
    """Return what some values take in registers or banks, which are at least 4 bytes wide."""
    return sum(max(ITEMSIZE[dtype], 4) for dtype in members)
