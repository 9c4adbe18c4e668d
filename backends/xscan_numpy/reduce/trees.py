"""Joining the lanes of vectors, in their order."""

from collections.abc import Callable
from functools import partial

from xscan_numpy.fold.records import Records
from xscan_numpy.fold.states import Fold, State, StateBuffer, choose, lane_of, shuffled
from xscan_numpy.fold.tiles import Cursor, Tile
from xscan_numpy.ir import FLAG, WORD, Value, Variable
from xscan_numpy.ir.shuffles import dealt

_BLOCK = 64
"""The vectors of states that are joined as one tree."""


def in_order(fold: Fold, tile: Tile) -> None:
    """Join each block of a line as a tree, and add it to the line's total."""
    f, axis, group = fold.f, tile.axis, fold.variant.depth * fold.lanes
    whole, step = axis.size & -group if fold.variant.depth > 1 else axis.size, _BLOCK * group
    # What is left after the last whole group of vectors is a block of its own.
    end = whole + (whole < axis.size).where(f.word(step), 0)
    with f.loop(0, tile.lines.size) as line:
        start, total = tile.corner.moved(tile.lines, line), Variable(*fold.blank_total(0))
        records = Records(fold, total)
        with f.loop(0, tile.repeats.size) as repeat, f.loop(0, end, step) as turn:
            at = turn.at_most(whole)
            block, started = start.moved(tile.repeats, repeat).moved(axis, at), repeat + at > 0
            size = ((turn < whole).where(whole, axis.size) - at).at_most(step)
            records.block(
                started,
                partial(_breaks_record, fold, records, block, size),
                partial(_extend, fold, total, started, block, size),
            )
        outputs = fold.apply("finish", fold.narrowed(total.get()), 0)
        start.write(fold.outputs, tile.lines, f.word(1), outputs)


def _extend(fold: Fold, total: Variable, started: Value, block: Cursor, size: Value) -> None:
    """Add a block to a total. It is some whole groups of vectors, or less than one."""
    f, lanes, depth, axis = fold.f, fold.lanes, fold.variant.depth, block.axis
    buffer = StateBuffer.of_states(fold, _BLOCK)

    def in_groups() -> list[Value]:
        with f.loop(0, size / depth, lanes) as place:
            inputs = shuffled(dealt, _group(fold, block.moved(axis, place * depth)))
            states = [fold.apply("lift", each, lanes) for each in inputs]
            while len(states) > 1:
                states = list(map(fold.combine, states[::2], states[1::2]))
            buffer.put(place, states[0])
        return [size / depth]

    def singly() -> list[Value]:
        with f.loop(0, size, lanes) as place:
            count = (size - place).at_most(lanes)
            buffer.put(place, fold.lifted(block.moved(axis, place), axis, count))
        return [size]

    (places,) = f.either(size >= depth * lanes, in_groups, singly) if depth > 1 else singly()
    last = places.convert("trunc", "int32")
    joined = tree(fold, buffer, places, places, lambda place: place < last)
    total.set(*fold.extended(total.get(), started, lane_of(joined, 0)))


def _breaks_record(fold: Fold, records: Records, block: Cursor, size: Value) -> Value:
    group = fold.variant.depth * fold.lanes
    broken = Variable(size < group)
    with fold.f.loop(0, size & -group, group) as at:
        inputs = _group(fold, block.moved(block.axis, at))
        broken.set(broken.get()[0] | records.broken_by(inputs))
    return broken.get()[0]


def _group(fold: Fold, start: Cursor) -> list[State]:
    """Read `depth` whole vectors."""
    axis, lanes, depth = start.axis, fold.f.word(fold.lanes), fold.variant.depth
    return [fold.read(start.moved(axis, lanes * n), axis, lanes, n) for n in range(depth)]


def tree(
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
