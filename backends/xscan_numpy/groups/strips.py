"""Short windows down the columns of a wide table, which is read a strip of each row at a time.

A task is some blocks of outputs. All the windows of a block hold one row, the *pivot*: each is a
suffix of the rows before it, joined to a prefix of the rest.
"""

from xscan.contract import Accessor, Geometry, Loop
from xscan.contract.groups import ByWindow
from xscan.contract.rounding import ceil_div
from xscan_numpy import pool
from xscan_numpy.fold.states import Fold, State
from xscan_numpy.fold.tiles import Tile
from xscan_numpy.fold.tiling import Tiling
from xscan_numpy.groups import tiles
from xscan_numpy.groups.states import States, state_bytes
from xscan_numpy.groups.tiles import lines_from
from xscan_numpy.ir import BYTE, Value
from xscan_numpy.launch import SCRATCH, Schedule

_CACHED_BYTES = 1 << 19
"""Of a task's suffixes."""
_NARROWEST, _WIDEST, _AHEAD = 2, 64, 32
"""Vectors: in a strip, and on their way from memory."""


def schedule(geometry: Geometry, axis: Loop, by: ByWindow, tiling: Tiling) -> Schedule | None:
    """Schedule a reduction by a window, unless its suffixes would not stay in the cache."""
    size, lanes = by.behind + by.ahead + 1, tiling.lanes
    vector = lanes * state_bytes(geometry.operator.state)
    vectors = min(_CACHED_BYTES // (size * vector), _WIDEST, ceil_div(tiling.strip, lanes))
    if vectors < min(_NARROWEST, ceil_div(tiling.strip, lanes)):
        return None
    tiling, pitch = tiling._replace(strip=min(vectors * lanes, tiling.strip)), vectors * vector
    piece = ceil_div(4 * tiles.TASK, tiling.strip * size) * size
    count, scratch = ceil_div(axis.size, piece), tiles.Extra(Accessor(SCRATCH, "uint8", 0, 16), 0)
    each = tiles.tasks(slide, geometry, tiling, axis, count, [scratch], (*by, piece, pitch))
    workers = min(pool.threads(), each.tiles)
    return Schedule((each,), workers * size * pitch, workers)


def slide(tile: Tile) -> None:
    """Keep the prefix in slot 0, and the suffix of `n` rows in slot `n`."""
    fold = Fold(tile)
    f, lanes, axis, lines = fold.f, fold.lanes, tile.axis, tile.lines
    behind, ahead, piece, pitch = map(tile.number, range(4))
    size, start = behind + ahead + 1, tile.repeats.start * piece
    memory = tile.corner.pointer(fold.seeds[0]).offset(size * pitch * f.parameters[3], BYTE)
    states, prefix = States(memory, pitch, fold.total_dtypes, lanes), f.word(0)
    later = f.word(_AHEAD * lanes) / lines.size + 1
    corner = tile.corner._replace(ahead=[later * stride for stride in axis.strides])

    def own(row: Value) -> State:
        here = corner.moved(axis, row).moved(lines, line)
        inputs = here.read(fold.inputs, lines, lines_from(fold, tile, line), lanes)
        return fold.apply("lift", inputs, lanes)

    def after_suffix(n: Value, state: State) -> State:
        return f.either(n > 0, lambda: fold.combine(states.get(n, line), state), lambda: state)

    with f.loop(start, (start + piece).at_most(axis.size), size) as first:
        pivot = (first + ahead).at_most(axis.size - 1)
        reach = pivot - (first - behind).at_least(0)
        with f.loop(1, reach + 1) as n, f.loop(0, lines.size, lanes) as line:
            element = own(pivot - n)
            suffix = f.either(
                n > 1, lambda: fold.combine(element, states.get(n - 1, line)), lambda: element
            )
            states.put(n, line, suffix)
        stop = (first + size).at_most(axis.size)
        with f.loop(first, stop) as at, f.loop(0, lines.size, lanes) as line:
            corner.moved(axis, at + ahead).moved(lines, line).prefetch()
            with f.when(at.equals(first)):
                states.put(prefix, line, own(pivot))
            with f.when((at > first) & (at + ahead < axis.size)):
                states.put(prefix, line, fold.combine(states.get(prefix, line), own(at + ahead)))
            total = after_suffix(pivot - (at - behind).at_least(0), states.get(prefix, line))
            outputs = fold.apply("finish", total, lanes)
            here = corner.moved(axis, at).moved(lines, line)
            here.write(fold.outputs, lines, lines_from(fold, tile, line), outputs)
