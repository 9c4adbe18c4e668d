"""The planner of rows.cl."""

from typing import NamedTuple

from xscan.contract.rounding import ceil_div, power_above, power_below
from xscan.layers.ssd.problem import SSDProblem
from xscan_opencl.device import Limits
from xscan_opencl.launch import Plan
from xscan_opencl.layers.ssd.layer import describe


class Policy(NamedTuple):
    """The kernel's tuning."""

    items: int
    lanes: int  # The fewest items that share a row: on a GPU, a cache line's worth.
    columns: int  # A row gets more lanes rather than give each more columns than this.


_GPU, _CPU = Policy(items=128, lanes=8, columns=64), Policy(items=16, lanes=1, columns=1 << 62)


def plan(problem: SSDProblem, limits: Limits) -> Plan:
    """Plan one token, or a sequence of any state size."""
    sizes, policy = problem.sizes, _CPU if limits.cpu else _GPU
    items = min(policy.items, power_below(limits.group_size))
    lanes = min(max(policy.lanes, power_above(sizes.state_size // policy.columns)), items)
    sequences = sizes.batch if problem.step else sizes.states
    groups = sequences * sizes.heads * ceil_div(sizes.head_size, items // lanes)
    layer = describe(problem, limits, streamed=("B", "C", "state", "final"))
    schedule = f"state in global memory: {groups} work-groups of {items}, {lanes} to a row"
    constants = {"ITEMS": items, "LANES": lanes}
    return layer.plan("ssd/rows.cl", constants, {"ssd_rows": groups}, schedule)
