"""The scan engine: what a kernel does with one tile."""

from itertools import accumulate

from xscan_numpy.fold.products import multiplies
from xscan_numpy.fold.records import Records
from xscan_numpy.fold.states import Fold, State, StateBuffer, choose, lane_of, shuffled
from xscan_numpy.fold.tiles import Cursor, Tile
from xscan_numpy.ir import FLAG, Value, Variable
from xscan_numpy.ir.shuffles import dealt, interleaved
from xscan_numpy.scan.factors import while_finite
from xscan_numpy.scan.lanes import moved_up, running

_ROWS = 2
"""Of a wide table, for each trip of the totals through memory. More make too many streams."""


def scan(tile: Tile) -> None:
    """Write what a kernel does with one tile."""
    fold = Fold(tile)
    (_across if fold.variant.across else _along)(fold, tile)


def _along(fold: Fold, tile: Tile) -> None:
    """Take the lines in turn. Scan each block in registers, and put the line's total in front."""
    f, lanes, axis = fold.f, fold.lanes, tile.axis
    with f.loop(0, tile.lines.size) as line:
        start = tile.corner.moved(tile.lines, line)
        total = Variable(*_carried_in(fold, tile, start, f.word(1), 0))
        records, done = Records(fold, total), f.word(0)
        if fold.variant.depth > 1 and multiplies(fold.operator) and len(fold.outputs) == 1:
            done = while_finite(fold, start, total, _has_prefix(fold, tile, done))
        with f.loop(done, axis.size, lanes * fold.variant.depth) as first:
            places = [first + lanes * number for number in range(fold.variant.depth)]
            vectors = [(start.moved(axis, at), _clamped(axis.size - at, lanes)) for at in places]
            _advance(fold, vectors, total, records, _has_prefix(fold, tile, first))


def _advance(
    fold: Fold,
    vectors: list[tuple[Cursor, Value]],
    total: Variable,
    records: Records,
    started: Value,
) -> None:
    """Read and write a block, given where each of its vectors is and how many elements it has."""
    inputs = []
    for here, count in vectors:
        readable = _clamped(here.left, count) if fold.variant.exclusive else count
        inputs.append(fold.read(here, here.axis, readable))

    def write(outputs: list[State]) -> None:
        for (here, count), own in zip(vectors, outputs, strict=True):
            here.write(fold.outputs, here.axis, count, own)

    def extend() -> None:
        outputs = _block(fold, shuffled(dealt, inputs), total, started)
        write(shuffled(interleaved, outputs))

    def keep() -> None:
        held, always = [x.spread(fold.lanes) for x in total.get()], fold.f.constant(FLAG, True)
        write([_outputs(fold, held, each, always, always) for each in inputs])

    records.block(started, lambda: records.broken_by(inputs), extend, keep)


def _block(fold: Fold, inputs: list[State], total: Variable, started: Value) -> list[State]:
    """Return the outputs of a block in which each lane has some neighbours, and extend the total.

    The lanes' own runs cost two `combine` for each vector. Only their totals meet in a tree.
    """
    f, lanes = fold.f, fold.lanes
    *runs, whole = accumulate((fold.apply("lift", each, lanes) for each in inputs), fold.appended)
    local = running(fold, whole)
    prefix = [member.spread(lanes) for member in fold.narrowed(total.get())]
    ends = f.either(started, lambda: fold.combine(prefix, local), lambda: local)
    total.set(*fold.extended(total.get(), started, lane_of(local, lanes - 1)))
    before = moved_up(ends, prefix)
    first = f.vector("bool", (lane == 0 for lane in range(lanes)))
    states = [choose(first & ~started, run, fold.combine(before, run)) for run in runs]
    states = [before, *states] if fold.variant.exclusive else [*states, ends]
    return [
        _outputs(fold, state, own, started | (number > 0), first)
        for number, (state, own) in enumerate(zip(states, inputs, strict=True))
    ]


def _clamped(count: Value, most: Value | int) -> Value:
    return count.at_most(most).at_least(0)


def _across(fold: Fold, tile: Tile) -> None:
    """Walk down the axis with a line in each lane, so that an element costs one `combine`."""
    f, lanes, buffer = fold.f, fold.lanes, StateBuffer.of_totals(fold)
    with f.loop(0, tile.lines.size, lanes) as line:
        start, count = tile.corner.moved(tile.lines, line), (tile.lines.size - line).at_most(lanes)
        buffer.put(line, _carried_in(fold, tile, start, count, lanes))
    # Unless rows are wide and dense, a vector's totals stay in registers all the way down.
    block = ((tile.lines.size <= lanes) | fold.variant.gathers).where(tile.axis.size, _ROWS)
    with f.loop(0, tile.axis.size, block) as top, f.loop(0, tile.lines.size, lanes) as line:
        column, count = tile.corner.moved(tile.lines, line), (tile.lines.size - line).at_most(lanes)
        total = Variable(*buffer.get(line))
        with f.loop(top, (top + block).at_most(tile.axis.size)) as at:
            here, started = column.moved(tile.axis, at), _has_prefix(fold, tile, at)
            readable = (here.left > 0).where(count, 0) if fold.variant.exclusive else count
            inputs, earlier = fold.read(here, tile.lines, readable), total.get()
            total.set(*fold.extended(earlier, started, fold.apply("lift", inputs, lanes)))
            state = fold.narrowed(earlier if fold.variant.exclusive else total.get())
            outputs = _outputs(fold, state, inputs, started, f.constant(FLAG, True))
            here.write(fold.outputs, tile.lines, count, outputs)
        buffer.put(line, total.get())


def _has_prefix(fold: Fold, tile: Tile, at: Value) -> Value:
    return fold.f.constant(FLAG, True) if fold.operator.seed else tile.axis.start + at > 0


def _carried_in(fold: Fold, tile: Tile, start: Cursor, count: Value, lanes: int) -> State:
    """Return the total of all that comes before the tile, or a blank."""

    def seeded() -> State:
        if fold.operator.seed is None:
            return fold.blank_total(lanes)
        seeds = start.read(fold.seeds, tile.lines, count, lanes)
        return fold.widened(fold.apply("seed", seeds, lanes))

    def stored() -> State:
        return fold.widened(start.read(fold.carries, tile.lines, count, lanes))

    if fold.variant.carried:
        return fold.f.either(tile.axis.start > 0, stored, seeded)
    return seeded()


def _outputs(
    fold: Fold, state: State, inputs: list[Value], started: Value, first: Value
) -> list[Value]:
    """Finish a state. Unless the scan has `started`, nothing precedes the `first` lanes."""
    outputs = fold.output(state, inputs)
    if not fold.variant.exclusive or fold.operator.empty is None:
        return outputs

    def opening() -> list[Value]:
        pairs = zip(fold.apply("empty", [], fold.lanes), outputs, strict=True)
        return [first.where(*pair) for pair in pairs]

    return fold.f.either(started, lambda: outputs, opening)
