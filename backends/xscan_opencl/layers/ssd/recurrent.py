"""The planner of recurrent.cl."""

from typing import NamedTuple

from xscan.contract.rounding import ceil_div, power_above, round_up
from xscan.layers.ssd.problem import SSDProblem, SSDSizes
from xscan.operators.dtypes import ITEMSIZE
from xscan_opencl.device import Limits
from xscan_opencl.launch import Plan
from xscan_opencl.layers.ssd.layer import describe


class Policy(NamedTuple):
    """The kernel's tuning. The first four are the most that a `Tiling` takes of each."""

    rows: int
    columns: int
    group_rows: int
    tokens: int
    resident: int  # How many items a compute unit runs at once. On a GPU, their registers decide.
    granule: int = 16  # Sizes are padded to a multiple of this. A coarse one means fewer programs.
    items: int = 256  # A device may allow more, but not to a kernel with this many registers.
    shortest_span: int = 128
    fewest_spans: int = 3  # Cutting reads most tokens twice, so two spans gain nothing.


POLICIES = {  # By (on a CPU, bytes of a real).
    (False, 4): Policy(rows=4, columns=16, group_rows=64, tokens=8, resident=384),
    (False, 8): Policy(rows=4, columns=8, group_rows=32, tokens=8, resident=384),
    (True, 4): Policy(rows=16, columns=8, group_rows=64, tokens=16, resident=1, granule=32),
    (True, 8): Policy(rows=8, columns=8, group_rows=64, tokens=16, resident=1, granule=32),
}


class Tiling(NamedTuple):
    """The geometry of tile.h, which explains it."""

    rows: int
    columns: int
    bands: int
    splits: int
    tokens: int

    @property
    def items(self) -> int:
        """The size of a work-group."""
        return self.bands * self.splits

    def blocks(self, sizes: SSDSizes) -> int:
        """Return how many work-groups cover every head of every sequence once."""
        return sizes.states * sizes.heads * ceil_div(sizes.head_size, self.bands * self.rows)

    def local_bytes(self, itemsize: int) -> int:
        """Return a bound on the size of the kernel's `Tile`."""
        lines = (1 + self.splits) * self.bands * self.rows
        token = lines + 2 * self.splits * self.columns + 6
        return (self.tokens * token + (self.bands + 2) * self.rows) * itemsize


def plan(problem: SSDProblem, limits: Limits) -> Plan | None:
    """Plan a whole sequence, if the state's rows fit."""
    sizes, itemsize = problem.sizes, ITEMSIZE[problem.real]
    if (tile := tiling(sizes, itemsize, limits)) is None:
        return None
    count, blocks = spans(sizes, tile, itemsize, limits), tile.blocks(sizes)
    heads, elements = sizes.states * sizes.heads, sizes.head_size * sizes.state_size
    groups = {"ssd_outputs": blocks * count}
    if count > 1:
        passing = ceil_div(heads * elements, tile.items)
        groups = {"ssd_span_states": blocks * (count - 1), "ssd_pass_states": passing, **groups}
    constants = {name.upper(): value for name, value in tile._asdict().items()}
    return describe(problem, limits, ("x", "dt", "B", "C", "z", "log_decay", "y"), count).plan(
        "ssd/recurrent.cl",
        {**constants, "ITEMS": tile.items, "CHECKPOINTS": int(count > 1)},
        groups,
        f"state in registers: {blocks * count} work-groups of {tile.items}, {tile.tokens} "
        f"tokens at a time, each sequence {f'in {count} spans' if count > 1 else 'whole'}",
        heads * (count - 1) * (elements + 1) * itemsize,
    )


def tiling(sizes: SSDSizes, itemsize: int, limits: Limits) -> Tiling | None:
    """Fit a state into registers and local memory, or return `None` if its rows are too long."""
    policy = POLICIES[limits.cpu, itemsize]
    most_items = min(limits.group_size, policy.items)
    P, N = (round_up(size or 1, policy.granule) for size in (sizes.head_size, sizes.state_size))
    columns = min(policy.columns, power_above(N) // 4)
    bands = min(policy.group_rows, power_above(P)) // policy.rows
    found = Tiling(policy.rows, columns, bands, N // columns, policy.tokens)
    while found.items > most_items and found.bands > 1:
        found = found._replace(bands=found.bands // 2)
    while found.local_bytes(itemsize) > limits.local_bytes and found.tokens > 1:
        found = found._replace(tokens=found.tokens // 2)
    fits = found.items <= most_items and found.local_bytes(itemsize) <= limits.local_bytes
    return found if fits else None


def spans(sizes: SSDSizes, tiling: Tiling, itemsize: int, limits: Limits) -> int:
    """Return how many spans to cut each sequence into, so as to fill the device."""
    if not (tiling.blocks(sizes) and sizes.state_size):
        return 1
    policy = POLICIES[limits.cpu, itemsize]
    wanted = limits.compute_units * max(1, policy.resident // tiling.items)
    mean_length = sizes.batch * sizes.length // sizes.states
    count = min(wanted // tiling.blocks(sizes), mean_length // policy.shortest_span)
    return count if count >= policy.fewest_spans else 1
