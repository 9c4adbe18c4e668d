"""The reduce engine: what a kernel does with one tile."""

from collections.abc import Callable

from xscan_numpy.access import first_lanes
from xscan_numpy.ir import FLAG, WORD, Value, Variable
from xscan_numpy.states import Algebra, Shelf, State, choose, lane_of
from xscan_numpy.tiles import RUN, Cursor, Span, Tile

_BLOCK = 16
"""The vectors that are joined as one tree, where they must stay in order."""


def along(algebra: Algebra, tile: Tile) -> None:
    """Take the lines in turn, a vector of neighbours at a time."""
    (_in_any_order if algebra.operator.commutes else _in_order)(algebra, tile)


def across(algebra: Algebra, tile: Tile) -> None:
    """Walk down the axis with a line in each lane."""
    f, lanes, shelf = algebra.f, algebra.lanes, Shelf.of_totals(algebra)
    with f.loop(0, tile.repeats.size) as repeat, f.loop(0, tile.axis.size, RUN) as at:
        row = tile.corner.moved(tile.repeats, repeat).moved(tile.axis, at)
        steps = (tile.axis.size - at).at_most(RUN)
        with f.loop(0, tile.lines.size, lanes) as line:
            here, count = row.moved(tile.lines, line), (tile.lines.size - line).at_most(lanes)
            run = _run(algebra, here, tile.axis, steps, 1, tile.lines, count)
            shelf.put(line, algebra.extended(shelf.get(line), repeat + at > 0, run))
    with f.loop(0, tile.lines.size, lanes) as line:
        _finish(algebra, tile, line, algebra.narrowed(shelf.get(line)))


def _in_any_order(algebra: Algebra, tile: Tile) -> None:
    """Fold each line into one vector. Then join the lanes of many lines at once."""
    f, lanes, shelf = algebra.f, algebra.lanes, Shelf.of_states(algebra, algebra.lanes)
    filled = tile.axis.size.at_most(lanes).convert("trunc", "int32")
    short = tile.repeats.size.equals(1) & (tile.axis.size <= RUN * lanes)
    with f.loop(0, tile.lines.size, lanes) as first:
        count = (tile.lines.size - first).at_most(lanes)
        for applies, fold in (short, _short_line), (~short, _long_line):
            with f.when(applies), f.loop(0, count) as line:
                start = tile.corner.moved(tile.lines, first + line)
                shelf.put(line * lanes, fold(algebra, tile, start))
        joined = _tree(
            algebra, shelf, count * lanes, f.word(lanes), lambda at: at & lanes - 1 < filled
        )
        _finish(algebra, tile, first, joined)


def _in_order(algebra: Algebra, tile: Tile) -> None:
    """Join each block of a line as a tree, and add it to the line's total."""
    f, lanes, axis, shelf = algebra.f, algebra.lanes, tile.axis, Shelf.of_states(algebra, _BLOCK)
    with f.loop(0, tile.lines.size) as line:
        start, total = tile.corner.moved(tile.lines, line), Variable(*algebra.blank_total(0))
        with f.loop(0, tile.repeats.size) as repeat, f.loop(0, axis.size, _BLOCK * lanes) as at:
            block = start.moved(tile.repeats, repeat).moved(axis, at)
            size = (axis.size - at).at_most(_BLOCK * lanes)
            with f.loop(0, size, lanes) as place:
                here = block.moved(axis, place)
                shelf.put(place, algebra.lifted(here, axis, (size - place).at_most(lanes)))
            end = size.convert("trunc", "int32")
            joined = lane_of(_tree(algebra, shelf, size, size, lambda place: place < end), 0)
            total.set(*algebra.extended(total.get(), repeat + at > 0, joined))
        outputs = algebra.apply("finish", algebra.narrowed(total.get()), 0)
        start.write(algebra.outputs, tile.lines, f.word(1), outputs)


def _short_line(algebra: Algebra, tile: Tile, start: Cursor) -> State:
    """Fold a line of one run, lane by lane. It needs no total."""
    f, lanes, axis = algebra.f, algebra.lanes, tile.axis
    run = Variable(*algebra.lifted(start, axis, axis.size.at_most(lanes)))
    with f.loop(lanes, axis.size, lanes) as at:
        count, earlier = (axis.size - at).at_most(lanes), run.get()
        joined = algebra.combine(earlier, algebra.lifted(start.moved(axis, at), axis, count))
        run.set(*choose(first_lanes(count, lanes), joined, earlier))
    return run.get()


def _long_line(algebra: Algebra, tile: Tile, start: Cursor) -> State:
    """Fold a line's runs into a total for each lane."""
    f, lanes, axis = algebra.f, algebra.lanes, tile.axis
    whole = axis.size & -lanes
    total = Variable(*algebra.blank_total(lanes))
    with f.loop(0, tile.repeats.size) as repeat:
        row = start.moved(tile.repeats, repeat)
        with f.loop(0, whole, RUN * lanes) as at:
            stop = (whole - at).at_most(RUN * lanes)
            run = _run(algebra, row.moved(axis, at), axis, stop, lanes, axis, f.word(lanes))
            total.set(*algebra.extended(total.get(), repeat + at > 0, run))
        with f.when(whole < axis.size):
            count, earlier = axis.size - whole, total.get()
            rest = algebra.lifted(row.moved(axis, whole), axis, count)
            later = algebra.extended(earlier, repeat + whole > 0, rest)
            total.set(*choose(first_lanes(count, lanes), later, earlier))
    return algebra.narrowed(total.get())


def _run(
    algebra: Algebra, start: Cursor, axis: Span, stop: Value, step: int, span: Span, count: Value
) -> State:
    """Combine the vectors of `count` elements of `span` that start at `range(0, stop, step)`.

    Runs do not depend on each other, so the processor overlaps them.
    """
    run = Variable(*algebra.lifted(start, span, count))
    with algebra.f.loop(step, stop, step) as at:
        run.set(*algebra.combine(run.get(), algebra.lifted(start.moved(axis, at), span, count)))
    return run.get()


def _tree(
    algebra: Algebra, shelf: Shelf, size: Value, group: Value, exists: Callable[[Value], Value]
) -> State:
    """Join neighbours on a shelf again and again, which costs one `combine` for each vector.

    Args:
        algebra: The operator.
        shelf: Holds the states, and is overwritten.
        size: The number of places in use.
        group: The number of consecutive places to join. Each group gives a lane of the result.
        exists: Says which of a vector of places hold a state. Those of a group come first in it.
    """
    f, lanes = algebra.f, algebra.lanes
    evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    zeros = f.external("llvm.ctlz.i64", WORD, group - 1, f.constant(FLAG, False))
    with f.loop(0, f.word(64) - zeros) as level:
        left = (size - 1 >> level) + 1
        with f.loop(0, left, 2 * lanes) as place:
            low, high = shelf.get(place), shelf.get((place + lanes).at_most(left - 1 & -lanes))
            earlier = [a.shuffle(evens, b) for a, b in zip(low, high, strict=True)]
            later = [a.shuffle(odds, b) for a, b in zip(low, high, strict=True)]
            places = f.vector("int32", odds) + place.convert("trunc", "int32")
            paired = exists(places << level.convert("trunc", "int32"))
            shelf.put(place >> 1, choose(paired, algebra.combine(earlier, later), earlier))
    return shelf.get(f.word(0))


def _finish(algebra: Algebra, tile: Tile, line: Value, state: State) -> None:
    """Write the results of a vector's worth of lines."""
    count = (tile.lines.size - line).at_most(algebra.lanes)
    outputs = algebra.apply("finish", state, algebra.lanes)
    tile.corner.moved(tile.lines, line).write(algebra.outputs, tile.lines, count, outputs)
