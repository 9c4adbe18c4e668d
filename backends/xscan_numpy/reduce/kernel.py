"""The reduce engine: what a kernel does with one tile."""

import functools
from collections.abc import Callable
from itertools import compress

from xscan_numpy.fold.costs import is_cheap
from xscan_numpy.fold.products import multiplies
from xscan_numpy.fold.states import Fold, State, StateBuffer, choose
from xscan_numpy.fold.tiles import FAR, RUN, Cursor, Span, Tile
from xscan_numpy.ir import Type, Value, Variable
from xscan_numpy.ir.access import first_lanes
from xscan_numpy.ir.casts import cast
from xscan_numpy.reduce.factors import multiply
from xscan_numpy.reduce.trees import in_order, tree


def reduce(tile: Tile) -> None:
    """Write what a kernel does with one tile."""
    fold = Fold(tile)
    along = _in_any_order if fold.operator.commutes else in_order
    if fold.variant.depth > 1 and multiplies(fold.operator):
        along = multiply
    (_across if fold.variant.across else along)(fold, tile)


def pack(tile: Tile) -> None:
    """Likewise for a narrow table, with as many whole rows in a vector as fit."""
    fold = Fold(tile)
    f, lanes, width, corner = fold.f, fold.lanes, tile.lines.size, tile.corner
    rows, buffer = f.word(lanes) / width, StateBuffer.of_states(fold, 2)
    row = cast(f.vector("int32", range(lanes)) / cast(width, "int32"), "int64")
    offsets = list(corner.offsets)
    for at in compress(fold.inputs, fold.variant.positions):
        offsets[at] += row * tile.axis.strides[at]
    totals = _long_line(fold, tile, corner._replace(offsets=offsets), rows, width)
    for place in map(f.word, (0, lanes)):
        buffer.put(place, totals)
    joined = Variable(*totals)
    with f.loop(width, rows.at_most(tile.axis.size) * width, width) as place:
        joined.set(*fold.combine(joined.get(), buffer.get(place)))
    _finish(fold, tile, f.word(0), joined.get(), width)


def _across(fold: Fold, tile: Tile) -> None:
    """Walk down the axis with a line in each lane. Lines of one run need no totals."""
    f, lanes, size = fold.f, fold.lanes, tile.lines.size
    count = size.at_most(lanes)

    def first_of(place: Value) -> Value:
        """The last vector is moved back to end with the lines, so some are folded twice."""
        return place.at_most(size - count)

    def run(row: Cursor, steps: Value, place: Value, count: Value = count) -> State:
        here = row.moved(tile.lines, first_of(place))
        return _run(fold, here, tile.axis, steps, f.word(1), tile.lines, count)

    def short() -> None:
        with f.loop(0, size, lanes) as place:
            state = run(tile.corner, tile.axis.size, place, f.word(lanes))
            _finish(fold, tile, first_of(place), state, f.word(lanes))

    def long() -> None:
        totals = _column_totals(fold, tile, run)
        with f.loop(0, size, lanes) as place:
            _finish(fold, tile, first_of(place), fold.narrowed(totals.get(place)), count)

    if fold.variant.steps:
        f.either((tile.repeats.size > 1) | (tile.axis.size > RUN) | (size < lanes), long, short)
    else:
        long()


def _column_totals(
    fold: Fold, tile: Tile, run: Callable[[Cursor, Value, Value], State]
) -> StateBuffer:
    """Add `run(row, steps, place)` to the total at each place, until all are settled."""
    f, lanes, totals = fold.f, fold.lanes, StateBuffer.of_totals(fold)
    exists, settles = first_lanes(tile.lines.size, lanes), fold.operator.state == ("bool",)
    end = Variable(tile.axis.size)
    with f.loop(0, tile.repeats.size) as repeat, f.loop(0, end, RUN) as at:
        row = tile.corner.moved(tile.repeats, repeat).moved(tile.axis, at)
        steps, started = (tile.axis.size - at).at_most(RUN), repeat + at > 0
        pending = Variable(f.constant(Type("uint8", lanes), 0))
        with f.loop(0, tile.lines.size, lanes) as place:
            later = run(row, steps, place)
            totals.put(place, total := fold.extended(totals.get(place), started, later))
            if settles:
                pending.set(pending.get()[0] | cast(~_settled(fold, total), "uint8"))
        if settles:
            with f.when(~(pending.get()[0].differs(0) & exists).any()):
                end.set(f.word(0))
    return totals


def _in_any_order(fold: Fold, tile: Tile) -> None:
    """Fold each line into one vector. Then join the lanes of many lines at once."""
    f, lanes, buffer = fold.f, fold.lanes, StateBuffer.of_states(fold, fold.lanes)
    filled = tile.axis.size.at_most(lanes).convert("trunc", "int32")
    short = tile.repeats.size.equals(1) & (tile.axis.size <= RUN * lanes)
    with f.loop(0, tile.lines.size, lanes) as first:
        count = (tile.lines.size - first).at_most(lanes)
        long_line = functools.partial(_long_line, turns=f.word(lanes), width=f.word(1))
        for applies, fold_line in (short, _short_line), (~short, long_line):
            with f.when(applies), f.loop(0, count) as line:
                start = tile.corner.moved(tile.lines, first + line)
                buffer.put(line * lanes, fold_line(fold, tile, start))
        joined = tree(
            fold, buffer, count * lanes, f.word(lanes), lambda at: at & lanes - 1 < filled
        )
        _finish(fold, tile, first, joined, count)


def _short_line(fold: Fold, tile: Tile, start: Cursor) -> State:
    """Fold a line of one run, lane by lane. It needs no total."""
    f, lanes, axis = fold.f, fold.lanes, tile.axis
    run, whole = Variable(*fold.lifted(start, axis, axis.size.at_most(lanes))), axis.size & -lanes
    with f.loop(lanes, whole, lanes) as at:
        run.set(*fold.combine(run.get(), fold.lifted(start.moved(axis, at), axis, f.word(lanes))))
    with f.when((whole > 0) & (whole < axis.size)):
        count, earlier = axis.size - whole, run.get()
        joined = fold.combine(earlier, fold.lifted(start.moved(axis, whole), axis, count))
        run.set(*choose(first_lanes(count, lanes), joined, earlier))
    return run.get()


def _long_line(fold: Fold, tile: Tile, start: Cursor, turns: Value, width: Value) -> State:
    """Fold runs into a total for each lane. A vector is `turns` of the axis, `width` lines wide."""
    f, lanes, axis, across = fold.f, fold.lanes, tile.axis, fold.variant.across
    span, whole = tile.lines if across else axis, axis.size / turns * turns
    total = Variable(*fold.blank_total(lanes))
    with f.loop(0, tile.repeats.size) as repeat:
        row = start.moved(tile.repeats, repeat)
        with f.loop(0, end := Variable(whole), RUN * turns) as at:
            stop = (whole - at).at_most(RUN * turns)
            count = f.word(lanes)
            if across:
                count = (at + RUN * turns < whole).where(count, turns * width)
            run = _run(fold, row.moved(axis, at), axis, stop, turns, span, count)
            total.set(*fold.extended(total.get(), repeat + at > 0, run))
            if fold.operator.state == ("bool",) and not across:
                with f.when(_settled(fold, run).any()):
                    end.set(at)
        with f.when(whole < axis.size):
            count, earlier = (axis.size - whole) * width, total.get()
            rest = fold.lifted(row.moved(axis, whole), span, count)
            later = fold.extended(earlier, repeat + whole > 0, rest)
            total.set(*choose(first_lanes(count, lanes), later, earlier))
    return fold.narrowed(total.get())


def _settled(fold: Fold, flags: State) -> Value:
    """Return which lanes stay as they are whatever joins them, and so decide their result."""
    (flag,) = flags
    (low,), (high,) = (fold.combine(flags, [flag.like(value)]) for value in (False, True))
    return low.equals(flag) & high.equals(flag)


def _run(
    fold: Fold, start: Cursor, axis: Span, stop: Value, step: Value, span: Span, count: Value
) -> State:
    """Combine the vectors of `count` elements of `span` that start at `range(0, stop, step)`.

    Runs do not depend on each other, so the processor overlaps them.
    """
    f = fold.f

    def looped() -> State:
        run = Variable(*fold.lifted(start, span, count))
        with f.loop(step, stop, step) as at:
            run.set(*fold.appended(run.get(), fold.lifted(start.moved(axis, at), span, count)))
        return run.get()

    def unrolled() -> State:
        lanes, across = f.word(fold.lanes), fold.variant.across
        places = [(start.moved(axis, step * n), 0 if across else n) for n in range(RUN)]
        states = (fold.lifted(here, span, lanes, number) for here, number in places)
        return functools.reduce(fold.appended, states)

    # Unrolled, the counts in a state are constants, and so are their quotients. Other operators
    # gain only within the cache: from memory, the loop is 5 to 15% faster.
    divides = any(node.op == "divide" for node in fold.operator.combine.nodes)
    near = max(fold.variant.steps, default=FAR) < FAR
    if near and (divides or (fold.variant.cached and is_cheap(fold.operator))):
        return f.either(stop.equals(step * RUN) & count.equals(fold.lanes), unrolled, looped)
    return looped()


def _finish(fold: Fold, tile: Tile, line: Value, state: State, count: Value) -> None:
    """Write the results of `count` lines."""
    outputs = fold.apply("finish", state, fold.lanes)
    tile.corner.moved(tile.lines, line).write(fold.outputs, tile.lines, count, outputs)
