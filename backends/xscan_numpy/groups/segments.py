"""Scans by offsets: a first pass marks where groups start, and an ordinary scan restarts there."""

from dataclasses import replace

from xscan.contract import Accessor, Loop, ScanGeometry
from xscan.contract.groups import ByOffsets, GroupGeometry
from xscan.contract.rounding import ceil_div, round_up
from xscan.operators.operator import copying
from xscan_numpy import runs, scan
from xscan_numpy.fold.states import Fold
from xscan_numpy.fold.tiles import Tile
from xscan_numpy.fold.tiling import Tiling
from xscan_numpy.groups import tiles
from xscan_numpy.groups.operators import restarting
from xscan_numpy.groups.tiles import first_offset_from, index_at
from xscan_numpy.ir import FLAG
from xscan_numpy.launch import SCRATCH, Schedule

_LANES = 16


def schedule(geometry: GroupGeometry, vector_bytes: int) -> Schedule:
    """Schedule a scan by offsets."""
    assert isinstance(geometry.by, ByOffsets)
    inputs, length = len(geometry.operator.inputs), geometry.axis.size
    marks = Accessor(SCRATCH, "bool", 0, 16)
    same = replace(copying("bool"), parameters=geometry.operator.parameters)
    first = tiles.tasks(
        mark,
        replace(geometry, operator=same, accessors=(marks, marks), batch=()),
        Tiling(False, _LANES, 0, 1, length + 1, 1),
        Loop(length + 1, (1, 1)),
        ceil_div(length + 1, tiles.TASK),
        [tiles.index_of(geometry)],
        [geometry.by.groups],
    )

    def spliced(loop: Loop, stride: int = 0) -> Loop:
        return Loop(loop.size, (*loop.strides[:inputs], stride, *loop.strides[inputs:]))

    # Going backwards, a group starts at the element before a mark.
    marks = marks._replace(offset=int(geometry.reverse))
    accessors = (*geometry.accessors[:inputs], marks, *geometry.accessors[inputs:])
    axis = spliced(geometry.axis, 1)
    if geometry.reverse:
        accessors, axis = tiles.flipped(accessors, axis)
    lines = ScanGeometry(
        operator=restarting(geometry.operator),
        accessors=accessors,
        parameters=geometry.parameters,
        batch=tuple(map(spliced, geometry.batch)),
        axis=axis,
        exclusive=geometry.exclusive,
        readable=length,
    )
    engine = runs.scan if runs.is_for(lines) else scan.schedule
    passes, scratch_bytes, _ = engine(lines, vector_bytes, round_up(length + 1, 64))
    return Schedule((first, *passes), scratch_bytes)


def mark(tile: Tile) -> None:
    """Mark the places between elements that are not inside a group."""
    fold, groups, axis = Fold(tile), tile.number(0), tile.axis
    f, start = fold.f, tile.repeats.start * tiles.TASK
    stop = (start + tiles.TASK).at_most(axis.size)
    low, high = index_at(fold, tile, f.word(0)), index_at(fold, tile, groups)
    with f.loop(start, stop, _LANES) as at:
        places = f.vector("int64", range(_LANES)) + at
        count, outside = (stop - at).at_most(_LANES), (places <= low) | (places >= high)
        tile.corner.moved(axis, at).write(fold.outputs, axis, count, [outside])
    first, last = (first_offset_from(fold, tile, groups, end, 0) for end in (start, stop))
    with f.loop(first, last) as group:
        here = tile.corner.moved(
            axis, index_at(fold, tile, group).at_least(start).at_most(stop - 1)
        )
        here.write(fold.outputs, axis, f.word(1), [f.constant(FLAG, True)])
