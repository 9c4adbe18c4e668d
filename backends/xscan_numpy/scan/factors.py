"""The running product of a line, for as long as it is finite.

Until then the signed zero is of no use. What is carried on keeps its error, but an output is just
its lane's run times the corrected product before that: a few roundings, which nothing builds on.
"""

from itertools import accumulate
from math import nan

from xscan_numpy.fold.products import is_finite
from xscan_numpy.fold.states import Fold, choose, lane_of, shuffled
from xscan_numpy.fold.tiles import Cursor
from xscan_numpy.ir import Value, Variable
from xscan_numpy.ir.shuffles import dealt, interleaved
from xscan_numpy.scan.lanes import moved_up, running

_DEPTH = 8
"""The neighbours that each lane takes at once."""


def while_finite(fold: Fold, start: Cursor, total: Variable, started: Value) -> Value:
    """Scan whole blocks from the start of a line, and return how many elements that did."""
    f, lanes, axis, held = fold.f, fold.lanes, start.axis, total.get()
    whole, block = f.word(lanes), _DEPTH * lanes
    held = choose(started, held, [x.like(one) for x, one in zip(held, (1, 0, 0), strict=True)])
    carry = Variable(*(member.spread(lanes) for member in held[:2]))
    stop = Variable(axis.size.at_most(start.left) & -block)
    with f.loop(0, stop, block) as first:
        places = [start.moved(axis, first + lanes * number) for number in range(_DEPTH)]
        inputs = shuffled(dealt, [fold.read(here, axis, whole) for here in places])
        runs = list(accumulate((fold.apply("lift", x, lanes) for x in inputs), fold.appended))
        prefix = [*carry.get(), held[2].spread(lanes)]
        ends = fold.combine(prefix, running(fold, runs[-1]))

        def write() -> None:
            product, error, _ = moved_up(ends, prefix)
            before = (product + error).intrinsic("copysign", product)
            products = [before * run[0] for run in runs]
            products = [before, *products[:-1]] if fold.variant.exclusive else products
            # With these constants, all that is left of `finish` is its cast.
            states = [[x, x.like(-0.0), x.like(nan)] for x in products]
            pairs = zip(states, inputs, strict=True)
            outputs = [fold.output(state, own) for state, own in pairs]
            for here, own in zip(places, shuffled(interleaved, outputs), strict=True):
                here.write(fold.outputs, axis, whole, own)
            carry.set(*(member.shuffle([lanes - 1] * lanes) for member in ends[:2]))

        f.either(~(~is_finite(ends[0])).any(), write, lambda: stop.set(first))
    (done,), (product, error) = stop.get(), lane_of(carry.get(), 0)
    total.set(*choose(done > 0, [product, error, product * 0], held))
    return done
