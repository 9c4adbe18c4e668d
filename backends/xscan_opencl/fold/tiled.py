"""The planner of tiled.cl, the usual kernel for GPUs."""

from math import prod
from typing import NamedTuple

from xscan.contract.rounding import ceil_div, power_above, power_below
from xscan.operators import Operator
from xscan_opencl.device import Limits
from xscan_opencl.fold.sweep import Sweep
from xscan_opencl.fold.tiling import Lines, Tiling, held_bytes, shortest_span


class Policy(NamedTuple):
    """The kernel's tuning."""

    state_bytes: int = 64  # A larger state is better left to serial.cl.
    inlined: int = 256  # A `combine` of more operations is called, so that it is compiled once.
    group_size: int = 128
    items: int = 16  # The most elements that a work-item holds.
    small: int = 1 << 16  # Up to this many elements, all shapes share a kernel that compiles fast,
    small_tile: tuple[int, int] = (256, 4)  # which has this group size and items.
    item_bytes: int = 256  # What a work-item's elements, or their states, may take in registers.
    item_operations: int = 4096  # What a work-item's unrolled code may take.
    columns: int = 32  # The width of a tile across lines that are neighbours in memory.
    light_state_bytes: int = 8  # A larger state gets twice that, if the device stays as full.
    coalesced: int = 16  # This many neighbouring elements are worth loading without a stage.
    chain: int = 16  # The most totals that are folded serially. A scan's span has two such levels.
    short_chain: int = 4  # Looping over this many tiles beats launching more kernels.
    items_to_fill: int = 360  # For each compute unit. With these, reading twice would not pay.
    groups_to_balance: int = 64  # For each compute unit. With these, the last ones' tail is short.
    scratch_ratio: int = 128  # A span's inputs are at least this many times the size of its total.


POLICY = Policy()


def suits(operator: Operator) -> bool:
    """Return whether states are small enough to be exchanged between work-items."""
    return held_bytes(operator.state) <= POLICY.state_bytes


def tile(sweep: Sweep, limits: Limits, span: int | None) -> Tiling:
    """Choose the work of each group, whose `span` may be settled already."""
    length = span or sweep.shape[-1]
    filling = POLICY.items_to_fill * limits.compute_units // POLICY.group_size
    small = prod(sweep.shape) <= POLICY.small and prod(sweep.shape[:-1]) <= filling
    small &= length <= POLICY.chain * prod(POLICY.small_tile)
    most = POLICY.small_tile if small else (POLICY.group_size, POLICY.items)
    group_size, items = _capacity(sweep, limits, *most)
    volume = group_size * items
    outside, inside = sweep.lines()
    if small or (length == 1 and not outside):
        outside, inside = outside + inside, ()
    columns = power_above(inside[-1].size) if inside else 1
    longest = volume // min(columns, _widest(sweep, filling), volume)
    steps = volume if small else min(power_above(length), longest)
    width = min(columns, volume // steps)
    if length > steps:  # A group that loops has one run for each work-item.
        width = min(width, group_size)
        steps = volume // width
    lines = Lines.cut(sweep, outside, inside, volume // (steps * width), width)
    enough = small or lines.blocks >= filling
    span = span or steps * _chain(sweep, limits, steps, lines.blocks, enough)

    run = min(steps, items)
    interleaved = sweep.reorders and width * steps // run >= POLICY.coalesced
    constants = {
        "OUTER": lines.height,
        "STEPS": steps,
        "INNER": width,
        "LOOPS": small or span > steps,
        "INLINED": len(sweep.operator.combine.nodes) <= POLICY.inlined,
        "NEAR": POLICY.chain,
        "COMMUTES": sweep.reorders,
        "INTERLEAVED": interleaved,
        "STAGED": run > 1 and width < POLICY.coalesced and not interleaved,
    }
    return Tiling("fold/tiled.cl", group_size, constants, not small, lines, span)


def _widest(sweep: Sweep, filling: int) -> int:
    """Return the width of a tile of long columns. One twice as wide has fewer runs to join."""
    groups = prod(sweep.shape[:-1]) // POLICY.columns
    costly = sweep.scans and held_bytes(sweep.operator.state) > POLICY.light_state_bytes
    return POLICY.columns * (2 if costly and not filling <= groups < 2 * filling else 1)


def _chain(sweep: Sweep, limits: Limits, steps: int, groups: int, enough: bool) -> int:
    """Return how many tiles a group loops over: a whole line if it can, since that is read once."""
    tiles = ceil_div(sweep.shape[-1], steps)
    longest = POLICY.chain * (POLICY.chain if sweep.scans else 2)
    if tiles <= (longest if enough else POLICY.short_chain):
        return tiles
    balanced = tiles * groups // (POLICY.groups_to_balance * limits.compute_units)
    shortest = ceil_div(shortest_span(sweep, POLICY.scratch_ratio), steps)
    chain = min(max(balanced, shortest), 2 * POLICY.chain)
    return ceil_div(tiles, ceil_div(tiles, chain))


def _capacity(sweep: Sweep, limits: Limits, group_size: int, items: int) -> tuple[int, int]:
    """Shrink a group, and the elements that each work-item holds, until they fit."""
    operator = sweep.operator
    state = held_bytes(operator.state)
    slot = max(held_bytes(sweep.stored), sweep.scans * held_bytes(operator.outputs))
    graphs = (operator.lift, operator.combine, operator.emit or operator.finish)
    operations = sum(len(graph.nodes) for graph in graphs)
    held = max(slot, state) if sweep.scans else slot
    items = power_below(min(items, POLICY.item_bytes // held, POLICY.item_operations // operations))
    # The gaps in the stage add at most a quarter, and a little is left to the compiler.
    local = (items > 1) * items * slot * 5 // 4 + state
    fitting = limits.local_bytes * 7 // 8 // local
    return power_below(min(group_size, limits.group_size, fitting)), items
