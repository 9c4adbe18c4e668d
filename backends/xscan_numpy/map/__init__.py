"""Elementwise functions: one pass, with the vectors along the densest loop that can fill them."""

from dataclasses import replace

from xscan.contract import Geometry, Loop
from xscan.contract.rounding import power_below
from xscan.operators.dtypes import ITEMSIZE
from xscan_numpy.compiler import CACHE_LINE
from xscan_numpy.fold.costs import lanes_of, only_moves
from xscan_numpy.fold.schedule import once, tiled
from xscan_numpy.fold.states import Fold
from xscan_numpy.fold.tiles import Tile
from xscan_numpy.fold.tiling import Tiling
from xscan_numpy.launch import Schedule

_TILE = 1 << 14
_SIDE = 128
"""Of a tile whose arrays lie in different directions, and have to stay in the cache."""


def schedule(geometry: Geometry, vector_bytes: int) -> Schedule:
    """Schedule an elementwise function."""
    lanes, unit = lanes_of(geometry.operator, vector_bytes), once(geometry)

    def traffic(loop: Loop) -> int:
        steps = zip(geometry.accessors, loop.strides, strict=True)
        pitches = (
            abs(step) * ITEMSIZE[each.dtype] for each, step in steps if each.slot is not None
        )
        return sum(min(pitch, CACHE_LINE) for pitch in pitches)

    loops = [*sorted(geometry.batch, key=traffic), unit, unit]
    if only_moves(geometry.operator) and geometry.lines >= _TILE:
        line = CACHE_LINE // ITEMSIZE[geometry.operator.outputs[0]]
        lanes = max(lanes, min(line, power_below(loops[0].size)))
    axis = max(loops, key=lambda loop: min(loop.size, lanes // 2))
    loops.remove(axis)
    dense = all(abs(stride) <= 1 for stride in axis.strides)
    piece = min(axis.size, _TILE if dense else _SIDE * max(_SIDE // loops[0].size, 1))
    tiling = Tiling(False, lanes, 0, min(_TILE // piece, loops[0].size), piece, 1)
    lines = replace(geometry, batch=tuple(loops))
    return Schedule((tiled(map, lines, tiling, axis, unit),), 0)


def map(tile: Tile) -> None:
    """Write what a kernel does with one tile."""
    fold = Fold(tile)
    f, lanes, axis, moves = fold.f, fold.lanes, tile.axis, only_moves(fold.operator)
    with f.loop(0, tile.lines.size) as line, f.loop(0, axis.size, lanes) as at:
        # The last vector of a copy or a fill is moved back to end with the line.
        first = at.at_most(axis.size - lanes).at_least(0) if moves else at
        here = tile.corner.moved(tile.lines, line).moved(axis, first)
        count = (axis.size - first).at_most(lanes)
        if not moves or fold.variant.positions[0]:  # A copy is faster without.
            here.prefetch()
        state = fold.apply("lift", here.read(fold.inputs, axis, count, lanes), lanes)
        outputs = fold.apply("finish", state, lanes)
        here.write(fold.outputs, axis, count, outputs)
