"""Rolling windows: see `windows.cu`."""

import struct

from xscan.contract import UnsupportedError
from xscan.contract.rounding import ceil_div, power_below, round_up
from xscan_cuda.fold import cost
from xscan_cuda.fold.tiling import COLUMN_BYTES, Tiling
from xscan_cuda.groups import tiles
from xscan_cuda.groups.pipeline import Pipeline, Work

_MOST_ITEMS, _KEPT_WORDS = 16, 64
"""A thread keeps a state in registers for each item of its run."""


def reduce(pipeline: Pipeline, work: Work, behind: int, size: int, count: int) -> None:
    """Write `count` outputs, of which the first's window starts `behind` before the inputs."""
    operator = work.operator
    tiling = _tiling(pipeline, work, size, count)
    steps, words = tiling.steps.size, cost.state_words(operator)
    stride = steps // size * size or steps
    along, (whole, part) = ceil_div(count, stride), divmod(size, steps)
    heads = middles = pipeline.stored(operator.state, 0)
    if size > steps:
        # Tile j of the inputs starts at j * steps - behind. Those from `first` on hold elements.
        first = max(behind // steps, 0)
        held = (work.length - 1 + behind) // steps + 1 - first
        heads, middles = (pipeline.stored(operator.state, held) for _ in range(2))
        tiles.launch(
            pipeline,
            work,
            tiling,
            "totals",
            tiles=held,
            states=(heads, middles),
            shape=struct.pack("2q", first * steps - behind, part),
            registers=32 + 8 * words,
            moves=True,
        )
        heads = heads._replace(whole=heads.whole.moved(whole - first))
        if whole > 1:
            totals, middles = middles, pipeline.stored(operator.state, along)
            inner = Work(operator.resumed().unfinished(), totals.members, middles.members, held)
            reduce(pipeline, inner, first - 1, whole - 1, along)
    tiles.launch(
        pipeline,
        work,
        tiling,
        "windows",
        tiles=along,
        states=(heads, middles),
        shape=struct.pack("4q", behind, size, stride, count),
        registers=44 + words * (tiling.items + 4),
        moves=True,
        buffers=2,
    )


def _tiling(pipeline: Pipeline, work: Work, size: int, count: int) -> Tiling:
    """Return the usual tiles, or narrower ones if only those are as long as the window."""
    items = power_below(min(_MOST_ITEMS, _KEPT_WORDS // cost.state_words(work.operator)))
    usual, narrow = (
        tiles.choose(pipeline, work, round_up(count, size), items, width, buffers=2)
        for width in (COLUMN_BYTES, COLUMN_BYTES // 2)
    )
    if not usual:
        raise UnsupportedError("CUDA's windows need tiles, which this operator is too large for")
    return narrow if narrow and usual.steps.size < size <= narrow.steps.size else usual
