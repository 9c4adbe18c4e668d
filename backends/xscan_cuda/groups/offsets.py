"""Groups that are runs of the axis."""

import struct
from dataclasses import replace

from xscan.contract.rounding import ceil_div
from xscan_cuda.fold import cost
from xscan_cuda.fold.tiling import UNALIGNED_COLUMN_BYTES, Tiling
from xscan_cuda.groups import index, operators, tiles
from xscan_cuda.groups.index import Entries, Route
from xscan_cuda.groups.pipeline import Pipeline, Work


def scan(pipeline: Pipeline, work: Work, offsets: Entries) -> None:
    """Mark where each group starts, and scan."""
    length, marks = work.length, pipeline.allocate(work.length)
    index.derive(pipeline, "mark_strays", offsets, length, [marks], ceil_div(length, 16))
    index.derive(
        pipeline, "mark_offsets", offsets, length, [marks], offsets.groups + 1, work.reverse
    )
    scan_marked(pipeline, work, marks)


def scan_marked(pipeline: Pipeline, work: Work, marks: int, schedule: str | None = None) -> None:
    """Scan, and start afresh at each position whose byte in the slot `marks` is set."""
    operator = operators.restarting(work.operator, work.exclusive)
    inputs = [*work.inputs, pipeline.line(marks, "bool")]
    pipeline.scan(work._replace(operator=operator, inputs=inputs), schedule=schedule)


def reduce(pipeline: Pipeline, work: Work, offsets: Entries) -> None:
    """Reduce in tiles if they suit the work. Otherwise scan, and keep the last of each group."""
    operator = work.operator
    if not work.length:
        index.move(pipeline, work, Route.EMPTY_GROUPS, offsets, offsets.groups)
        return
    if tiling := tiles.choose(pipeline, work, work.length, tiles.ITEMS, UNALIGNED_COLUMN_BYTES):
        _reduce_tiles(pipeline, work, offsets, tiling)
        return
    scanned = pipeline.stored(operator.outputs, work.length).members
    scan(pipeline, work._replace(outputs=scanned), offsets)
    picking = work._replace(operator=operators.copying(operator.outputs, operator), inputs=scanned)
    index.move(pipeline, picking, Route.LAST_OF_GROUPS, offsets, offsets.groups)


def _reduce_tiles(pipeline: Pipeline, work: Work, offsets: Entries, tiling: Tiling) -> None:
    """Finish the groups that lie within a tile. Then scan the tiles' tails, to finish the rest."""
    operator, steps, count = work.operator, tiling.steps.size, tiling.steps.tiles
    bounds, targets, marks = (pipeline.allocate(size * (count + 1)) for size in (8, 8, 1))
    left = pipeline.allocate(1)
    written = bounds, targets, marks, left
    index.derive(pipeline, "bound_tiles", offsets, work.length, written, count + 1, steps)
    heads, tails = (pipeline.stored(operator.state, count * (count > 1)) for _ in range(2))
    tables = (offsets.slot, offsets.dtype), (bounds, "int64"), (left, "bool")
    others = heads.whole, tails.whole, *(pipeline.line(*each, 0) for each in tables)
    tiles.launch(
        pipeline,
        tiles.lay(pipeline, work, tiling, count, others),
        "offsets",
        shape=struct.pack("q", heads.capacity) + offsets.shape(work.length),
        registers=32 + 8 * cost.state_words(operator),
        preamble=offsets.preamble,
    )
    index.move(pipeline, work, Route.EMPTY_GROUPS, offsets, offsets.groups, wanted=left)
    if count > 1:
        states = operator.resumed().unfinished()
        scan_marked(pipeline, Work(states, tails.members, tails.members, count), marks, "")
        both = [*(each.moved(-1) for each in tails.members), *heads.members]
        joining = Work(replace(operator, lift=operator.combine), both, work.outputs, count)
        index.move(
            pipeline, joining, Route.SCATTER, Entries(targets, "int64", 1, offsets.groups), count
        )
