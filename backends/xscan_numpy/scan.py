"""The scan engine: what a kernel does with one tile."""

from xscan_numpy.ir import FLAG, Value, Variable
from xscan_numpy.states import Algebra, Shelf, State, choose, lane_of
from xscan_numpy.tiles import Cursor, Tile


def along(algebra: Algebra, tile: Tile) -> None:
    """Take the lines in turn. Scan each vector in registers, and put the line's total in front."""
    f, lanes = algebra.f, algebra.lanes
    with f.loop(0, tile.lines.size) as line:
        start = tile.corner.moved(tile.lines, line)
        total = Variable(*_carried_in(algebra, tile, start, f.word(1), 0))
        with f.loop(0, tile.axis.size, lanes) as at:
            here, started = start.moved(tile.axis, at), _has_prefix(algebra, tile, at)
            count = (tile.axis.size - at).at_most(lanes)
            readable = count.at_most(tile.readable - at) if algebra.variant.exclusive else count
            own = algebra.lifted(here, tile.axis, readable)
            local = _running(algebra, own)
            prefix = [member.spread(lanes) for member in algebra.narrowed(total.get())]
            state = _after(algebra, prefix, started, local)
            if algebra.variant.exclusive:
                shift = [lanes, *range(lanes - 1)]
                state = [a.shuffle(shift, b) for a, b in zip(state, prefix, strict=True)]
            first = f.vector("bool", (lane == 0 for lane in range(lanes)))
            here.write(
                algebra.outputs, tile.axis, count, _outputs(algebra, state, own, started, first)
            )
            total.set(*algebra.extended(total.get(), started, lane_of(local, lanes - 1)))


def across(algebra: Algebra, tile: Tile) -> None:
    """Walk down the axis with a line in each lane, so that an element costs one `combine`."""
    f, lanes, shelf = algebra.f, algebra.lanes, Shelf.of_totals(algebra)
    with f.loop(0, tile.lines.size, lanes) as line:
        start, count = tile.corner.moved(tile.lines, line), (tile.lines.size - line).at_most(lanes)
        shelf.put(line, _carried_in(algebra, tile, start, count, lanes))
    # The totals of a single vector of lines stay in registers all the way down.
    block = (tile.lines.size <= lanes).where(tile.axis.size, 1)
    with f.loop(0, tile.axis.size, block) as top, f.loop(0, tile.lines.size, lanes) as line:
        column, count = tile.corner.moved(tile.lines, line), (tile.lines.size - line).at_most(lanes)
        total = Variable(*shelf.get(line))
        with f.loop(top, top + block) as at:
            here, started = column.moved(tile.axis, at), _has_prefix(algebra, tile, at)
            readable = (at < tile.readable).where(count, 0) if algebra.variant.exclusive else count
            own, earlier = algebra.lifted(here, tile.lines, readable), total.get()
            total.set(*algebra.extended(earlier, started, own))
            state = algebra.narrowed(earlier if algebra.variant.exclusive else total.get())
            outputs = _outputs(algebra, state, own, started, f.constant(FLAG, True))
            here.write(algebra.outputs, tile.lines, count, outputs)
        shelf.put(line, total.get())


def _running(algebra: Algebra, state: State) -> State:
    """Return the inclusive scan of a vector's lanes."""
    distance, lanes = 1, range(algebra.lanes)
    while distance < algebra.lanes:
        earlier = [member.shuffle((i - distance) % len(lanes) for i in lanes) for member in state]
        reached = algebra.f.vector("bool", (i >= distance for i in lanes))
        state = choose(reached, algebra.combine(earlier, state), state)
        distance *= 2
    return state


def _has_prefix(algebra: Algebra, tile: Tile, at: Value) -> Value:
    return algebra.f.constant(FLAG, True) if algebra.operator.seed else tile.axis.start + at > 0


def _after(algebra: Algebra, prefix: State, started: Value, local: State) -> State:
    return algebra.f.either(started, lambda: algebra.combine(prefix, local), lambda: local)


def _carried_in(algebra: Algebra, tile: Tile, start: Cursor, count: Value, lanes: int) -> State:
    """Return the total of all that comes before the tile, or a blank."""

    def seeded() -> State:
        if algebra.operator.seed is None:
            return algebra.blank_total(lanes)
        seeds = start.read(algebra.seeds, tile.lines, count, lanes)
        return algebra.widened(algebra.apply("seed", seeds, lanes))

    def stored() -> State:
        return algebra.widened(start.read(algebra.carries, tile.lines, count, lanes))

    if algebra.variant.carried:
        return algebra.f.either(tile.axis.start > 0, stored, seeded)
    return seeded()


def _outputs(
    algebra: Algebra, state: State, own: State, started: Value, first: Value
) -> list[Value]:
    """Finish a state. Unless the scan has `started`, nothing precedes the `first` lanes."""
    operator, lanes = algebra.operator, algebra.lanes
    if not algebra.variant.exclusive:
        return algebra.apply("finish", state, lanes)
    if operator.before:
        outputs = algebra.apply("before", state + own, lanes)
    else:
        outputs = algebra.apply("finish", state, lanes)
    if operator.empty is None:
        return outputs

    def opening() -> list[Value]:
        pairs = zip(algebra.apply("empty", [], lanes), outputs, strict=True)
        return [first.where(*pair) for pair in pairs]

    return algebra.f.either(started, lambda: outputs, opening)
