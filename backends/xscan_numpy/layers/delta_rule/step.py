"""One token: two passes over a head's state, where it lies and in the order of its memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from xscan_numpy.ir import Value, access, mad
from xscan_numpy.ir.casts import cast
from xscan_numpy.layers.delta_rule import operands
from xscan_numpy.layers.frame import Scope
from xscan_numpy.layers.tasks import Chunk
from xscan_numpy.layers.views import View, clear, copy, panel


def run(s: Scope, token: Chunk, head: Value, before: View, after: View) -> None:
    """Write a head's `y` and its next state."""
    f, K, V, lanes = s.function, s.number("N"), s.number("P"), panel(s.real)
    q, k, v, y = (s.tile(name)[0] for name in "qkvy")
    operands.load_keys(s, token, "qk")
    operands.load_head(s, token, head)
    copy(v.repeated(), token.of(s["v"])[:, head], 1, V)
    decay = operands.decay_of(s, s.tile("decay")[0])
    beta, scale = s.tile("beta").load(), s.number("scale", s.real)

    @contextmanager
    def rows(i: Value) -> Iterator[tuple[Value, Value]]:
        with f.loop(0, V, lanes) as j:
            place, count = before[i, j:], (V - j).at_most(lanes)
            (row,) = access.load(place.pointer, place.dtype, place.strides[0], count, lanes)
            yield j, decay(i, cast(row, s.real))

    clear(y.repeated(), 1, V)
    with f.loop(0, K) as i, rows(i) as (j, row):
        y[j].store(mad(k[i].load(), row, y[j].load(lanes)))
    with f.loop(0, V, lanes) as j:
        v[j].store((v[j].load(lanes) - y[j].load(lanes)) * beta)
    clear(y.repeated(), 1, V)
    with f.loop(0, K) as i, rows(i) as (j, row):
        place, new = after[i, j:], mad(k[i].load(), v[j].load(lanes), row)
        access.store(place.pointer, place.dtype, place.strides[0], (V - j).at_most(lanes), [new])
        y[j].store(mad(q[i].load() * scale, new, y[j].load(lanes)))
    copy(token.of(s["y"])[:, head], y.repeated(), 1, V)
