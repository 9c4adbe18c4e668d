"""The host's side of state.h: how a state is spread over a work-group."""

from collections.abc import Callable
from typing import NamedTuple

from xscan.contract import UnsupportedError
from xscan.contract.rounding import ceil_div, power_below
from xscan_opencl.device import Limits
from xscan_opencl.layers.tile import Shape, Tiling

LARGEST = 1024
"""The most numbers in a channel's state. One token then fits in OpenCL's least local memory."""


class Policy(NamedTuple):
    """A kernel's tuning. The first four are the most that a `Tiling` takes of each."""

    width: int
    bands: int
    splits: int
    tokens: int
    rows: int  # An item has a multiple of this. A coarse one means fewer programs.
    held: int  # The most numbers of the state that an item should hold.
    busy: int = 0  # Bands are narrowed until each compute unit has this many items.


def fit(shape: Shape, policy: Policy, itemsize: int, limits: Limits) -> Tiling:
    """Fit a state into registers and local memory, and fill the device.

    Raises:
        UnsupportedError: If it does not fit. The layer's Array API form then runs.
    """
    size, most_splits = shape.size or 1, min(policy.splits, limits.group_size)
    rows = policy.rows * ceil_div(size, policy.rows * most_splits)
    splits = ceil_div(size, rows)
    room = policy.held // (rows * policy.width) if limits.cpu else limits.group_size // splits
    bands = min(policy.bands, power_below(room))
    tokens = policy.tokens if limits.cpu or shape.length > 1 else 1

    def is_too_wide(tiling: Tiling) -> bool:
        items = shape.sequences * tiling.blocks(shape) * tiling.items(limits)
        return rows * tiling.width > policy.held or items < policy.busy * limits.compute_units

    def is_too_large(tiling: Tiling) -> bool:
        return local_bytes(tiling, itemsize) > limits.local_bytes

    found = Tiling(max(policy.width, 4 // bands), bands, rows, splits, tokens)
    found = _halved(found, "width", is_too_wide)
    found = _halved(_halved(found, "tokens", is_too_large), "bands", is_too_large)
    if size > LARGEST or is_too_large(found):
        raise UnsupportedError(f"a state of {size} numbers a channel is too large for a work-group")
    return found


def local_bytes(tiling: Tiling, itemsize: int) -> int:
    """Return a bound on the size of either kernel's `Tile`."""
    rows = 4 * tiling.tokens + max(tiling.tokens + 1, 4) * tiling.splits + 2
    lines = 3 * tiling.tokens * tiling.padded(tiling.rows * tiling.splits)
    return (rows * tiling.padded(tiling.channels) + lines) * itemsize


def _halved(tiling: Tiling, field: str, wanted: Callable[[Tiling], bool]) -> Tiling:
    """Halve a field for as long as that is wanted, and leaves a token and a quad of channels."""
    half = tiling._replace(**{field: getattr(tiling, field) // 2})
    possible = half.tokens and half.channels >= 4
    return _halved(half, field, wanted) if possible and wanted(tiling) else tiling
