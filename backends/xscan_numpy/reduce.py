"""The reduce engine: what a kernel does with one tile."""

from xscan_numpy.access import first_lanes
from xscan_numpy.ir import Value, Variable
from xscan_numpy.states import Algebra, Shelf, State, choose, lane_of
from xscan_numpy.tiles import Cursor, Span, Tile

RUN = 8
"""The vectors that are combined before the result joins a total. Runs overlap in the processor."""


def along(algebra: Algebra, tile: Tile) -> None:
    """Take the lines in turn, a vector of neighbours at a time."""
    fold = _lane_by_lane if algebra.operator.commutes else _in_order
    with algebra.f.loop(0, tile.lines.size) as line:
        start = tile.corner.moved(tile.lines, line)
        outputs = algebra.apply("finish", fold(algebra, tile, start), 0)
        start.write(algebra.outputs, tile.lines, algebra.f.word(1), outputs)


def across(algebra: Algebra, tile: Tile) -> None:
    """Walk down the axis with a line in each lane."""
    f, lanes, shelf = algebra.f, algebra.lanes, Shelf(algebra)
    with f.loop(0, tile.repeats.size) as repeat, f.loop(0, tile.axis.size, RUN) as at:
        row = tile.corner.moved(tile.repeats, repeat).moved(tile.axis, at)
        steps = (tile.axis.size - at).at_most(RUN)
        with f.loop(0, tile.lines.size, lanes) as line:
            here, count = row.moved(tile.lines, line), (tile.lines.size - line).at_most(lanes)
            run = _run(algebra, here, tile.axis, steps, 1, tile.lines, count)
            shelf.put(line, algebra.extended(shelf.get(line), repeat + at > 0, run))
    with f.loop(0, tile.lines.size, lanes) as line:
        here, count = tile.corner.moved(tile.lines, line), (tile.lines.size - line).at_most(lanes)
        outputs = algebra.apply("finish", algebra.narrowed(shelf.get(line)), lanes)
        here.write(algebra.outputs, tile.lines, count, outputs)


def _lifted(algebra: Algebra, here: Cursor, span: Span, count: Value) -> State:
    return algebra.apply(
        "lift", here.read(algebra.inputs, span, count, algebra.lanes), algebra.lanes
    )


def _run(
    algebra: Algebra, start: Cursor, axis: Span, stop: Value, step: int, span: Span, count: Value
) -> State:
    """Combine the vectors of `count` elements of `span` that start at `range(0, stop, step)`."""
    run = Variable(*_lifted(algebra, start, span, count))
    with algebra.f.loop(step, stop, step) as at:
        run.set(*algebra.combine(run.get(), _lifted(algebra, start.moved(axis, at), span, count)))
    return run.get()


def _lane_by_lane(algebra: Algebra, tile: Tile, start: Cursor) -> State:
    """Keep a total in each lane, and join the lanes at the end."""
    f, lanes, axis = algebra.f, algebra.lanes, tile.axis
    total, whole = Variable(*algebra.blank_total(lanes)), axis.size & -lanes
    with f.loop(0, tile.repeats.size) as repeat:
        row = start.moved(tile.repeats, repeat)
        with f.loop(0, whole, RUN * lanes) as at:
            stop = (whole - at).at_most(RUN * lanes)
            run = _run(algebra, row.moved(axis, at), axis, stop, lanes, axis, f.word(lanes))
            total.set(*algebra.extended(total.get(), repeat + at > 0, run))
        with f.when(whole < axis.size):
            count, earlier = axis.size - whole, total.get()
            rest = _lifted(algebra, row.moved(axis, whole), axis, count)
            later = algebra.extended(earlier, repeat + whole > 0, rest)
            total.set(*choose(first_lanes(count, lanes), later, earlier))
    state, filled, distance = algebra.narrowed(total.get()), axis.size.at_most(lanes), lanes
    while distance := distance // 2:
        others = [member.shuffle(lane ^ distance for lane in range(lanes)) for member in state]
        paired = first_lanes(filled - distance, lanes)
        state = choose(paired, algebra.combine(state, others), state)
    return lane_of(state, 0)


def _in_order(algebra: Algebra, tile: Tile, start: Cursor) -> State:
    """Join the lanes of each vector as it comes."""
    f, lanes, axis = algebra.f, algebra.lanes, tile.axis
    total = Variable(*algebra.blank_total(0))
    with f.loop(0, tile.repeats.size) as repeat, f.loop(0, axis.size, lanes) as at:
        here = start.moved(tile.repeats, repeat).moved(axis, at)
        count = (axis.size - at).at_most(lanes)
        local = algebra.running(_lifted(algebra, here, axis, count))
        total.set(*algebra.extended(total.get(), repeat + at > 0, lane_of(local, count - 1)))
    return algebra.narrowed(total.get())
