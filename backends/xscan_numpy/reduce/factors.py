"""Multiplying factors as they lie in their vectors, with no shuffle.

Their order matters only because another may overflow or underflow. So a tile takes the quickest,
and starts again in order unless every partial product stayed in range. An overflow shows in the
result. For underflow, products are scaled by half the range of their exponents: one that has not
sunk by as much has the exponent's top bit set, which a single `and` keeps track of.
"""

from xscan_numpy.fold.products import is_finite, times
from xscan_numpy.fold.states import Fold, State, lane_of
from xscan_numpy.fold.tiles import Cursor, Tile
from xscan_numpy.ir import Value, Variable
from xscan_numpy.ir.access import first_lanes
from xscan_numpy.reduce.trees import in_order

_FORMATS = {"float32": ("uint32", 2.0**64), "float64": ("uint64", 2.0**512)}
"""The type of the bits, and the scale."""
_CHAINS = 4
"""Vectors of products that do not wait for each other."""
_BLOCK = 512
"""In vectors. The totals of blocks are joined in order."""


def multiply(fold: Fold, tile: Tile) -> None:
    """Reduce each line of a tile, for an operator that `multiplies`."""
    f, axis, step = fold.f, tile.axis, _BLOCK * fold.lanes
    lines, end = Variable(tile.lines.size), Variable(axis.size)
    with f.loop(0, lines) as line:
        start, total = tile.corner.moved(tile.lines, line), Variable(*fold.blank_total(0))
        with f.loop(0, tile.repeats.size) as repeat, f.loop(0, end, step) as at:
            block = start.moved(tile.repeats, repeat).moved(axis, at)
            state, in_range = _block(fold, block, (axis.size - at).at_most(step))
            total.set(*fold.extended(total.get(), repeat + at > 0, state))
            with f.when(~in_range):
                lines.set(f.word(0))
                end.set(f.word(0))
        start.write(fold.outputs, tile.lines, f.word(1), fold.apply("finish", total.get(), 0))
    with f.when(end.get()[0].equals(0)):
        in_order(fold, tile)


def _block(fold: Fold, start: Cursor, size: Value) -> tuple[State, Value]:
    """Return the state of some elements, and whether it can be trusted."""
    f, lanes, axis, dtype = fold.f, fold.lanes, start.axis, fold.operator.state[0]
    (bits, scale), two = _FORMATS[dtype], f.vector(dtype, [2] * lanes)
    chains = [Variable(two.like(scale), two.like(0)) for _ in range(_CHAINS)]
    top, turn = Variable(two.view(bits)), 2 * _CHAINS * lanes

    def watch(scaled: Value) -> None:
        top.set(top.get()[0] & scaled.view(bits))

    def extend(chain: Variable, factors: Value, watched: bool) -> None:
        product, error = chain.get()
        chain.set(*times(product, error, factors))
        if watched:
            watch(chain.get()[0])

    def joined(one: State, other: State) -> State:
        state = fold.combine(one, other)
        watch(state[0] * scale)
        return state

    # No one factor lifts a product that has underflowed back to 2, so every other step is watched.
    with f.loop(0, size & -turn, turn) as at:
        for number, chain in enumerate(chains * 2):
            state = fold.lifted(start.moved(axis, at + number * lanes), axis, f.word(lanes), number)
            extend(chain, state[0], number >= _CHAINS)
    with f.loop(size & -turn, size, lanes) as at:
        count = (size - at).at_most(lanes)
        state = fold.lifted(start.moved(axis, at), axis, count)
        extend(chains[0], first_lanes(count, lanes).where(state[0], 1), True)

    states = [[*(x * (1 / scale) for x in chain.get()), two.like(0)] for chain in chains]
    while len(states) > 1:
        states = list(map(joined, states[::2], states[1::2]))
    (state,) = states
    for level in range(lanes.bit_length() - 1):
        state = joined(state, [x.shuffle(k ^ 1 << level for k in range(lanes)) for x in state])
    product, error, _ = lane_of(state, 0)
    return [product, error, product * 0], is_finite(product) & ~top.get()[0].equals(0).any()
