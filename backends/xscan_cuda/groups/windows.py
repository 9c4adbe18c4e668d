"""Rolling windows: see `windows.cu`, and `long_windows.cu` for those that no tile holds."""

import struct

from xscan.contract import UnsupportedError
from xscan.contract.groups import ByWindow
from xscan.contract.rounding import ceil_div, power_below, round_up
from xscan_cuda.fold import cost
from xscan_cuda.fold.tiled import Tiled
from xscan_cuda.fold.tiling import COLUMN_BYTES, GOOD_ITEMS, Tiling
from xscan_cuda.groups import tiles
from xscan_cuda.groups.pipeline import Pipeline, Work

_KEPT_WORDS = 64
"""A thread keeps a state in registers for each item of its run."""
_COUNTER_BYTES = 128


def reduce(pipeline: Pipeline, work: Work, by: ByWindow) -> None:
    """Append the one kernel that serves a window of this size."""
    size = by.behind + by.ahead + 1
    tiling = _tiling(pipeline, work, size)
    if size <= tiling.steps.size:
        _short(pipeline, work, tiling, by.behind, size)
    else:
        _long(pipeline, work, tiling, by)


def _short(pipeline: Pipeline, work: Work, tiling: Tiling, behind: int, size: int) -> None:
    stride = tiling.steps.size // size * size
    multiples = sum(1 << item for item in range(0, tiling.items + 1, size))
    tiled = tiles.lay(pipeline, work, tiling, ceil_div(work.length, stride), moves=True)
    tiles.launch(
        pipeline,
        tiled,
        "windows",
        shape=struct.pack("q2IQ", behind, size, stride, multiples),
        registers=80 + 8 * tiled.lines.state_words,
        preamble=f"constexpr int TILE_BYTES = {tiled.shared_bytes};",
        more_bytes=_input_bytes(tiled),
        prefetches=False,
    )


def _long(pipeline: Pipeline, work: Work, tiling: Tiling, by: ByWindow) -> None:
    """Size the `Tree` of `middles.cuh`, which follows the tiles' counter in scratch memory."""
    steps, lanes = tiling.steps.size, tiling.lanes
    (whole, tail), leading = divmod(by.behind + by.ahead, steps), round_up(by.ahead, steps)
    count, held = (ceil_div(leading + work.length - less, steps) for less in (0, by.ahead))
    tiled = tiles.lay(pipeline, work, tiling, count, moves=True)
    bits = tiled.policy().radix_bits
    levels = ceil_div((whole - 1).bit_length(), bits)
    nodes = held + sum(held >> level * bits for level in range(max(levels, 1)))
    tree_bytes = tiled.tiling.blocks // count * lanes * nodes * tiled.lines.handed_on
    first, second = tiled.shared_bytes, _input_bytes(tiled)
    tiles.launch(
        pipeline,
        tiled,
        "long_windows",
        shape=struct.pack("4q4I", by.behind, by.ahead, leading, tail, held, whole, levels, nodes),
        registers=52 + tiled.lines.state_words * (tiling.items + 4),
        preamble=f"constexpr int TILE_BYTES = {first}, PARTS_AT = {first + second};",
        more_bytes=second + (2 * levels + 1) * lanes * (4 * tiled.lines.state_words + 8),
        zeroed=_COUNTER_BYTES + tree_bytes,
    )


def _tiling(pipeline: Pipeline, work: Work, size: int) -> Tiling:
    """Return the usual tiles, or narrower ones if only those are as long as the window."""
    span = round_up(work.length, size)
    kept = power_below(_KEPT_WORDS // cost.state_words(work.operator))
    items = min(kept, tiles.ITEMS if span > GOOD_ITEMS else GOOD_ITEMS)
    usual, narrow = (
        tiles.choose(pipeline, work, span, items, width, buffers=2)
        for width in (COLUMN_BYTES, COLUMN_BYTES // 2)
    )
    if not usual:
        raise UnsupportedError("CUDA's windows need tiles, which this operator is too large for")
    return narrow if narrow and usual.steps.size < size <= narrow.steps.size else usual


def _input_bytes(tiled: Tiled) -> int:
    """Return the shared memory of the second tile, which has no outputs."""
    inputs, stagings = len(tiled.lines.operands.inputs), tiled.stagings
    last_input = max((each.offset for each in stagings[:inputs]), default=-1)
    own = (each.offset for each in stagings[inputs:] if each.offset > last_input)
    return min(own, default=tiled.shared_bytes)
