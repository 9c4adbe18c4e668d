"""The reduce engine: what a kernel does with one tile."""

import functools
from collections.abc import Callable
from itertools import compress

from xscan_numpy.fold.states import Fold, State, StateBuffer, choose, lane_of
from xscan_numpy.fold.tiles import RUN, Cursor, Span, Tile
from xscan_numpy.ir import FLAG, WORD, Value, Variable
from xscan_numpy.ir.access import first_lanes
from xscan_numpy.ir.casts import cast

_BLOCK = 64
"""The vectors that are joined as one tree, where they must stay in order."""


def reduce(tile: Tile) -> None:
    """Write what a kernel does with one tile."""
    fold = Fold(tile)
    along = _in_any_order if fold.operator.commutes else _in_order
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
    """Walk down the axis with a line in each lane. Once all are settled, skip to the last run."""
    f, lanes, buffer = fold.f, fold.lanes, StateBuffer.of_totals(fold)
    unsettled, first = Variable(f.constant(FLAG, True)), _short_columns(fold, tile)
    with f.loop(0, tile.repeats.size) as repeat, f.loop(0, tile.axis.size, RUN) as at:
        row = tile.corner.moved(tile.repeats, repeat).moved(tile.axis, at)
        steps = (tile.axis.size - at).at_most(RUN)
        goes_on = (at + RUN < tile.axis.size) | (repeat + 1 < tile.repeats.size)
        end = (unsettled.get()[0] | ~goes_on).where(tile.lines.size, 0)
        unsettled.set(f.constant(FLAG, fold.operator.state != ("bool",)))
        with f.loop(first, end, lanes) as line:
            here, count = row.moved(tile.lines, line), (tile.lines.size - line).at_most(lanes)
            run = _run(fold, here, tile.axis, steps, f.word(1), tile.lines, count)
            total = fold.extended(buffer.get(line), repeat + at > 0, run)
            if fold.operator.state == ("bool",):
                pending = ~_settled(fold, total)
                found = f.either(
                    count.equals(lanes),
                    lambda: [pending.any()],
                    lambda: [(pending & first_lanes(count, lanes)).any()],
                )
                unsettled.set(unsettled.get()[0] | found[0])
            f.either(
                goes_on,
                lambda: buffer.put(line, total),
                lambda: _finish(fold, tile, line, fold.narrowed(total), count),
            )


def _short_columns(fold: Fold, tile: Tile) -> Value:
    """Finish whole vectors of lines of one run, which need no total. Return how many lines."""
    f, lanes = fold.f, fold.f.word(fold.lanes)
    if not fold.variant.steps:
        return f.word(0)
    short = tile.repeats.size.equals(1) & (tile.axis.size <= RUN)
    end = short.where(tile.lines.size & -fold.lanes, 0)
    with f.loop(0, end, lanes) as line:
        here = tile.corner.moved(tile.lines, line)
        run = _run(fold, here, tile.axis, tile.axis.size, f.word(1), tile.lines, lanes)
        _finish(fold, tile, line, run, lanes)
    return end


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
        joined = _tree(
            fold, buffer, count * lanes, f.word(lanes), lambda at: at & lanes - 1 < filled
        )
        _finish(fold, tile, first, joined, count)


def _in_order(fold: Fold, tile: Tile) -> None:
    """Join each block of a line as a tree, and add it to the line's total."""
    f, lanes, axis, buffer = fold.f, fold.lanes, tile.axis, StateBuffer.of_states(fold, _BLOCK)
    with f.loop(0, tile.lines.size) as line:
        start, total = tile.corner.moved(tile.lines, line), Variable(*fold.blank_total(0))
        with f.loop(0, tile.repeats.size) as repeat, f.loop(0, axis.size, _BLOCK * lanes) as at:
            block = start.moved(tile.repeats, repeat).moved(axis, at)
            size = (axis.size - at).at_most(_BLOCK * lanes)
            with f.loop(0, size, lanes) as place:
                here = block.moved(axis, place)
                buffer.put(place, fold.lifted(here, axis, (size - place).at_most(lanes)))
            end = size.convert("trunc", "int32")
            joined = lane_of(_tree(fold, buffer, size, size, lambda place: place < end), 0)
            total.set(*fold.extended(total.get(), repeat + at > 0, joined))
        outputs = fold.apply("finish", fold.narrowed(total.get()), 0)
        start.write(fold.outputs, tile.lines, f.word(1), outputs)


def _short_line(fold: Fold, tile: Tile, start: Cursor) -> State:
    """Fold a line of one run, lane by lane. It needs no total."""
    f, lanes, axis = fold.f, fold.lanes, tile.axis
    run = Variable(*fold.lifted(start, axis, axis.size.at_most(lanes)))
    with f.loop(lanes, axis.size, lanes) as at:
        count, earlier = (axis.size - at).at_most(lanes), run.get()
        joined = fold.combine(earlier, fold.lifted(start.moved(axis, at), axis, count))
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
            count = (at + RUN * turns < whole).where(f.word(lanes), turns * width)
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
    f, first = fold.f, fold.lifted(start, span, count)

    def extended(run: State, at: Value) -> State:
        return fold.combine(run, fold.lifted(start.moved(axis, at), span, count))

    def looped() -> State:
        run = Variable(*first)
        with f.loop(step, stop, step) as at:
            run.set(*extended(run.get(), at))
        return run.get()

    def unrolled() -> State:
        return functools.reduce(extended, (step * n for n in range(1, RUN)), first)

    # Unrolled, the counts in a state are constants, and so are their quotients.
    if fold.variant.steps and any(node.op == "divide" for node in fold.operator.combine.nodes):
        return f.either(stop.equals(step * RUN) & count.equals(fold.lanes), unrolled, looped)
    return looped()


def _tree(
    fold: Fold, buffer: StateBuffer, size: Value, group: Value, exists: Callable[[Value], Value]
) -> State:
    """Join neighbours in a buffer again and again, which costs one `combine` for each vector.

    Args:
        fold: The operator.
        buffer: Holds the states, and is overwritten.
        size: The number of places in use.
        group: The number of consecutive places to join. Each group gives a lane of the result.
        exists: Says which of a vector of places hold a state. Those of a group come first in it.
    """
    f, lanes = fold.f, fold.lanes
    evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    zeros = f.external("llvm.ctlz.i64", WORD, group - 1, f.constant(FLAG, False))
    with f.loop(0, f.word(64) - zeros) as level:
        left = (size - 1 >> level) + 1
        with f.loop(0, left, 2 * lanes) as place:
            low, high = buffer.get(place), buffer.get((place + lanes).at_most(left - 1 & -lanes))
            earlier = [a.shuffle(evens, b) for a, b in zip(low, high, strict=True)]
            later = [a.shuffle(odds, b) for a, b in zip(low, high, strict=True)]
            places = f.vector("int32", odds) + place.convert("trunc", "int32")
            paired = exists(places << level.convert("trunc", "int32"))
            buffer.put(place >> 1, choose(paired, fold.combine(earlier, later), earlier))
    return buffer.get(f.word(0))


def _finish(fold: Fold, tile: Tile, line: Value, state: State, count: Value) -> None:
    """Write the results of `count` lines."""
    outputs = fold.apply("finish", state, fold.lanes)
    tile.corner.moved(tile.lines, line).write(fold.outputs, tile.lines, count, outputs)
