"""How an SSD layer is divided among work-groups: pure functions of its sizes and the limits."""

from typing import NamedTuple

from xscan.contract.rounding import ceil_div, power_above, power_below, round_up
from xscan.layers.ssd.problem import SSDSizes
from xscan_opencl.device import Limits


class Tuning(NamedTuple):
    """The most that a kind of device takes of each part of a `Tiling`."""

    rows: int
    columns: int
    group_rows: int
    tokens: int
    resident: int
    """How many items a compute unit runs at once. On a GPU, their registers decide."""
    granule: int = 16
    """Sizes are padded to a multiple of this. A coarse one means fewer programs to build."""


_TUNING = {
    # (on a CPU, bytes of a real)
    (False, 4): Tuning(rows=4, columns=16, group_rows=64, tokens=8, resident=384),
    (False, 8): Tuning(rows=4, columns=8, group_rows=32, tokens=8, resident=384),
    (True, 4): Tuning(rows=16, columns=8, group_rows=64, tokens=16, resident=1, granule=32),
    (True, 8): Tuning(rows=8, columns=8, group_rows=64, tokens=16, resident=1, granule=32),
}
_MOST_ITEMS = 256
"""A device may allow more, but not to a kernel with this many registers."""
_SHORTEST_PART = 128
_FEWEST_PARTS = 3
"""Cutting walks most tokens twice, so two parts gain nothing."""


class Tiling(NamedTuple):
    """The geometry of ssd_tile.cl, which explains it."""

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


class Rows(NamedTuple):
    """The geometry of ssd_rows.cl."""

    items: int
    lanes: int

    def blocks(self, sizes: SSDSizes, sequences: int) -> int:
        """Return the number of work-groups."""
        return sequences * sizes.heads * ceil_div(sizes.head_size, self.items // self.lanes)


def tiling(sizes: SSDSizes, itemsize: int, limits: Limits) -> Tiling | None:
    """Fit a state into registers and local memory, or return `None` if its rows are too long."""
    tuning = _TUNING[limits.cpu, itemsize]
    most_items = min(limits.group_size, _MOST_ITEMS)
    P, N = (
        max(round_up(size, tuning.granule), tuning.granule)
        for size in (sizes.head_size, sizes.state_size)
    )
    columns = min(tuning.columns, power_above(N) // 4)
    bands = min(tuning.group_rows, power_above(P)) // tuning.rows
    found = Tiling(tuning.rows, columns, bands, N // columns, tuning.tokens)
    while found.items > most_items and found.bands > 1:
        found = found._replace(bands=found.bands // 2)
    while found.local_bytes(itemsize) > limits.local_bytes and found.tokens > 1:
        found = found._replace(tokens=found.tokens // 2)
    fits = found.items <= most_items and found.local_bytes(itemsize) <= limits.local_bytes
    return found if fits else None


def parts(sizes: SSDSizes, tiling: Tiling, itemsize: int, limits: Limits) -> int:
    """Return how many parts to cut each sequence into, so as to fill the device."""
    if not (tiling.blocks(sizes) and sizes.state_size):
        return 1
    wanted = limits.compute_units * max(1, _TUNING[limits.cpu, itemsize].resident // tiling.items)
    mean_length = sizes.batch * sizes.length // sizes.states
    count = min(wanted // tiling.blocks(sizes), mean_length // _SHORTEST_PART)
    return count if count >= _FEWEST_PARTS else 1


def rows(sizes: SSDSizes, limits: Limits) -> Rows:
    """Give each row of the state one item on a CPU, and a cache line's worth on a GPU."""
    items = min(16 if limits.cpu else 128, power_below(limits.group_size))
    lanes = 1 if limits.cpu else max(8, power_above(sizes.state_size // 64))
    return Rows(items, min(lanes, items))
