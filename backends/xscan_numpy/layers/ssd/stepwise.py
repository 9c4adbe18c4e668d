"""A chunk in which the state grows, a token at a time.

Matrix products need the decay between any two tokens, which may overflow though the state that it
multiplies is small or zero. Here zero times an overflow is zero.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from xscan_numpy.ir import Type, Value, Variable
from xscan_numpy.ir.access import first_lanes
from xscan_numpy.layers.frame import Scope
from xscan_numpy.layers.ssd.common import CHUNK
from xscan_numpy.layers.views import View, clear, panel, total

_MOST_GROWTH = 1.0
"""The logarithm of what a chunk may grow by, and still be taken as matrix products."""


def grows(s: Scope, count: Value) -> Value:
    """Return whether the rates that are loaded call for this module."""
    f = s.function
    growth = Variable(f.constant(Type("float64"), 0))
    with f.loop(0, count) as t:
        rate = s.tile("log_decay")[t].load()
        growth.set(growth.get()[0] + (rate > 0).where(rate, 0))
    return growth.get()[0] > _MOST_GROWTH


def advance(s: Scope, state: View, count: Value, y: View | None = None) -> None:
    """Take a state past a chunk, and fill the tile `y` if it is given."""
    f, lanes = s.function, _lanes(s)
    if y is not None:
        clear(y, count, s.number("P"))
    with _histories(s, state, count) as (n, p, history):
        state[n, p].store(history[count].load(lanes))
        if y is not None:
            with f.loop(0, count) as t:
                y[t, p].add(_times(history[t + 1].load(lanes), s.tile("C")[t, n].load()))


def reverse(
    s: Scope, state: View, dstate: View, dstep: View, dlog_decay: View, count: Value
) -> None:
    """Take a state's gradient back before a chunk. Fill `dx`, and add to `dBt` and `dCt`."""
    f, P, lanes = s.function, s.number("P"), _lanes(s)
    clear(s.tile("dx"), count, P)
    with f.loop(0, count) as t:
        dstep[t].store(f.word(0))
        dlog_decay[t].store(f.word(0))
    with _histories(s, state, count) as (n, p, history), f.loop(1, count + 1) as back:
        t = count - back

        def dot(a: Value, b: Value) -> Value:
            return total(first_lanes(P - p, lanes).where(_times(a, b), 0))

        x, dy = s.tile("x")[t, p].load(lanes), s.tile("dy")[t, p].load(lanes)
        step, B = s.tile("step")[t].load(), s.tile("Bt")[n, t].load()
        after = dstate[n, p].load(lanes) + dy * s.tile("Ct")[n, t].load()
        before, overlap = _decayed(s, t, after), dot(after, x)
        dstate[n, p].store(before)
        s.tile("dx")[t, p].add(_times(after, step * B))
        s.tile("dBt")[n, t].add(_times(overlap, step))
        s.tile("dCt")[n, t].add(dot(history[t + 1].load(lanes), dy))
        dstep[t].add(_times(overlap, B))
        dlog_decay[t].add(dot(before, history[t].load(lanes)))


@contextmanager
def _histories(s: Scope, state: View, count: Value) -> Iterator[tuple[Value, Value, View]]:
    """Visit each vector of a state, with its value before each token and after the last."""
    f, lanes = s.function, _lanes(s)
    history = View(f.stack(Type(s.real, lanes), CHUNK + 1), s.real, [f.word(lanes)])
    with f.loop(0, s.number("N")) as n, f.loop(0, s.number("P"), lanes) as p:
        history.store(state[n, p].load(lanes))
        with f.loop(0, count) as t:
            weight = s.tile("step")[t].load() * s.tile("Bt")[n, t].load()
            kept = _decayed(s, t, history[t].load(lanes))
            history[t + 1].store(kept + s.tile("x")[t, p].load(lanes) * weight)
        yield n, p, history


def _decayed(s: Scope, t: Value, x: Value) -> Value:
    forgets = s.tile("log_decay")[t].load().equals(-math.inf)
    return forgets.where(0, _times(x, s.tile("decay")[t].load(dtype=s.real)))


def _times(a: Value, b: Value) -> Value:
    product = a * b
    return (product.differs(product) & a.equals(a) & b.equals(b)).where(0, product)


def _lanes(s: Scope) -> int:
    return panel(s.real) // 2
