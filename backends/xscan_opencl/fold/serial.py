"""The planner of serial.cl, the kernel for CPUs, and for large states on GPUs."""

from math import prod
from typing import NamedTuple

from xscan.contract.rounding import ceil_div, power_below
from xscan_opencl.device import Limits
from xscan_opencl.fold.sweep import Sweep
from xscan_opencl.fold.tiling import Lines, Tiling, held_bytes, shortest_span


class Policy(NamedTuple):
    """The kernel's tuning."""

    run: int = 32  # The steps that are folded serially.
    depth: int = 20  # A span has fewer than 2 ** depth runs.
    small: int = 1 << 16  # A group's least work. Up to this, all shapes share a kernel.
    lane_bytes: int = 4096  # The states of the neighbouring lines that advance together.
    interleaved_lanes: int = 32  # The lanes that one line is dealt out to, if the order is free.
    groups_to_balance: int = 64  # For each compute unit.
    scratch_ratio: int = 128  # A span's inputs are at least this many times the size of its total.
    inlined: int = 256  # A `combine` of more operations is called, so that it is compiled once.


class GPUPolicy(NamedTuple):
    """The same on a GPU, where a work-item has one run of one line."""

    group_size: int = 64
    shortest_run: int = 8
    longest_run: int = 64
    items_to_fill: int = 256  # For each compute unit.
    inlined: int = 4096


POLICY, GPU_POLICY = Policy(), GPUPolicy()


def tile(sweep: Sweep, limits: Limits, span: int | None) -> Tiling:
    """Choose the work of each group, whose `span` may be settled already."""
    run, depth, small, lane_bytes, interleaved_lanes, groups_to_balance, scratch_ratio, _ = POLICY
    length, size = sweep.shape[-1], prod(sweep.shape)
    outside, inside = sweep.lines()
    if size <= small:
        outside, inside = outside + inside, ()
    lanes = power_below(lane_bytes // held_bytes(sweep.operator.state)) if inside else 1
    work = length * min(lanes, inside[-1].size if inside else 1)
    height = max(ceil_div(small, work), size // work // (groups_to_balance * limits.compute_units))
    lines = Lines.cut(sweep, outside, inside, height, lanes)
    if span is None:
        # A split scan reads its input twice, so it must put many more cores to work.
        spans = min(limits.compute_units // lines.blocks, work // small)
        span = ceil_div(length, spans) if spans >= (3 if sweep.scans else 2) else length
        span = min(max(span, shortest_span(sweep, scratch_ratio)), length, run << depth - 1)
    interleaved = sweep.reorders and size > small and not inside and span >= interleaved_lanes
    lanes = interleaved_lanes if interleaved else lanes
    constants = _constants(sweep, lanes, run, depth, POLICY.inlined) | {"INTERLEAVED": interleaved}
    return Tiling("fold/serial.cl", 1, constants, lanes > 1, lines, span, serial=True)


def tile_for_gpu(sweep: Sweep, limits: Limits, span: int | None) -> Tiling:
    """Give each work-item a run that is as long as a full device allows."""
    policy, length = GPU_POLICY, sweep.shape[-1]
    filling = ceil_div(prod(sweep.shape), policy.items_to_fill * limits.compute_units)
    run = min(max(filling, policy.shortest_run), policy.longest_run)
    span = span or ceil_div(length, ceil_div(length, run))
    constants = _constants(sweep, 1, policy.longest_run, 1, policy.inlined)
    lines, items = Lines.cut(sweep, *sweep.lines(), 1, 1), min(policy.group_size, limits.group_size)
    return Tiling("fold/serial.cl", items, constants, False, lines, span, serial=True)


def _constants(sweep: Sweep, lanes: int, run: int, depth: int, inlined: int) -> dict[str, int]:
    return {
        "LANES": lanes,
        "RUN": run,
        "DEPTH": depth,
        "INTERLEAVED": False,
        "MAPS": sweep.shape[-1] == 1 and lanes > 1,
        "INLINED": len(sweep.operator.combine.nodes) <= inlined,
    }
