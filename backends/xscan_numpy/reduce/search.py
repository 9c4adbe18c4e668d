"""Reductions that find an element, with no position carried along.

The best value of each block comes first. Then only the best block is read again, to see where.
"""

from xscan.operators import Node, dtypes
from xscan_numpy.fold.states import Fold
from xscan_numpy.fold.tiles import Cursor, Span, Tile
from xscan_numpy.ir import FLAG, WORD, Value, Variable, printer

_BLOCK = 64
"""In vectors. It stays in the first cache."""
_CHAINS = 4
"""Vectors of best values that do not wait for each other."""


def search(tile: Tile) -> None:
    """Write what a kernel does with one tile, whose lines are at least a vector long."""
    fold = Fold(tile)
    f, lanes, axis, one = fold.f, fold.lanes, tile.axis, fold.f.word(1)
    with f.loop(0, tile.lines.size) as line:
        start = tile.corner.moved(tile.lines, line)
        first = fold.apply("lift", start.read(fold.inputs, axis, one, 0), 0)[0]
        best = Variable(first, f.word(0))
        stop = Variable(axis.size)
        with f.loop(0, stop, _BLOCK * lanes) as at:
            held, place = best.get()
            value = _best_from(fold, start, axis, at, held)
            best.set(value, _same(value, held).where(place, at))
            with f.when(_is_unbeatable(fold, value)):
                stop.set(at)
        value, place = best.get()
        found = start.moved(axis, _find(fold, start, axis, place, value))
        state = fold.apply("lift", found.read(fold.inputs, axis, one, 0), 0)
        start.write(fold.outputs, tile.lines, one, fold.apply("finish", state, 0))


def _values(fold: Fold, start: Cursor, axis: Span, at: Value) -> Value:
    return fold.lifted(start.moved(axis, at), axis, fold.f.word(fold.lanes))[0]


def _best_from(fold: Fold, start: Cursor, axis: Span, first: Value, held: Value) -> Value:
    """Return the best of a block and `held`. The last vector is moved back to end with the line."""
    f, lanes, last = fold.f, fold.lanes, axis.size - fold.lanes
    chains = Variable(*[held.spread(lanes)] * _CHAINS)
    with f.loop(first, (first + _BLOCK * lanes).at_most(axis.size), _CHAINS * lanes) as at:
        values = [
            _values(fold, start, axis, (at + n * lanes).at_most(last)) for n in range(_CHAINS)
        ]
        chains.set(*(_better(fold, *pair) for pair in zip(chains.get(), values, strict=True)))
    vector, *others = chains.get()
    for other in others:
        vector = _better(fold, vector, other)
    while half := vector.lanes // 2:
        vector = _better(fold, vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector.lane(0)


def _find(fold: Fold, start: Cursor, axis: Span, first: Value, value: Value) -> Value:
    """Return the first place of a value, which is not before `first`."""
    f, lanes = fold.f, fold.lanes
    place, stop = Variable(first), Variable(axis.size)
    with f.loop(first, stop, lanes) as at:
        inside = at.at_most(axis.size - lanes)
        hits = _same(_values(fold, start, axis, inside), value)
        padded = hits.shuffle((min(lane, lanes) for lane in range(64)), hits.like(False))
        bits = f.assign(WORD, f"bitcast {padded} to {WORD}")
        with f.when(bits.differs(0)):
            place.set(inside + f.external("llvm.cttz.i64", WORD, bits, f.constant(FLAG, True)))
            stop.set(at)
    return place.get()[0]


def _better(fold: Fold, a: Value, b: Value) -> Value:
    return printer.operation(Node(str(fold.operator.finds), a.dtype), [a, b], inline=True)


def _same(a: Value, b: Value) -> Value:
    return a.equals(b) | (a.differs(a) & b.differs(b))


def _is_unbeatable(fold: Fold, value: Value) -> Value:
    if value.dtype in dtypes.FLOATS:
        return value.differs(value)
    return value.equals(dtypes.extremes(value.dtype)[fold.operator.finds == "maximum"])
