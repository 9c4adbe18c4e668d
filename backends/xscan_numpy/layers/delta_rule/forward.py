"""The recurrence, a token at a time, on a strip of the state that stays in the first cache.

One sweep down its rows writes a token, reads that token's `y`, and applies the decay of the next
and recalls that one's key.
"""

from collections.abc import Callable, Sequence
from functools import partial

from xscan_numpy.ir import Type, Value, Variable, mad
from xscan_numpy.ir.casts import cast
from xscan_numpy.layers.delta_rule import operands
from xscan_numpy.layers.frame import Scope
from xscan_numpy.layers.tasks import Chunk, Strip, strips
from xscan_numpy.layers.views import View, in_shares, panel, prefetch

_UNROLLED = 4
_MOST_PUT_OFF = 2.0**-16


def run(s: Scope, chunk: Chunk, states: View) -> None:
    """Take the states past a chunk, and write its `y`."""
    operands.load_keys(s, chunk, "qk")
    with strips(s, chunk.task) as strip:
        recur(s, chunk, strip, states[strip.number], s.tile("v"), s.tile("y"))
        strip.write(chunk.of(s["y"]), s.tile("y"), chunk.count)


def recur(
    s: Scope, chunk: Chunk, strip: Strip, state: View, v: View, y: View | None = None
) -> None:
    """Take a state past a chunk. The tile `v` gets the values, less what their keys recalled.

    A decay of the whole head is put off while it is mild, which saves a multiplication in four. The
    true state is then the tile times what is `pending`: a product kept in float64, since every
    chunk would round it alike.
    """
    f, lanes, scale = s.function, panel(s.real), s.number("scale", s.real)
    q, k, beta, decays = map(s.tile, ("q", "k", "beta", "decay"))
    with f.when(strip.number.equals(0) | strip.column.equals(0)):
        operands.load_head(s, chunk, strip.head)
    strip.read(v, chunk.of(s["v"]), chunk.count)
    first_decay, one = operands.decay_of(s, decays[0]), f.constant(Type("float64"), 1)
    wanted = upcoming(
        s, chunk.following(), strip, ("k", "v", "log_decay", *(("q", "y") if y else ()))
    )

    def start(i: Value, row: Value, recalled: Value) -> Sequence[Value]:
        row = first_decay(i, row)
        return row, mad(k[0, i].load(), row, recalled)

    carried = Variable(*sweep(s, state, start, 1), one)
    with f.loop(0, chunk.count) as t:
        prefetch(wanted, t)
        recalled, product = carried.get()
        pending = cast(product, s.real)
        v[t].store(error := mad(recalled, -pending, v[t].load(lanes)))
        written, decay = error * (beta[t].load() / pending), operands.decay_of(s, decays[t + 1])

        def write(decay: Callable[[Value, Value], Value], left: Value) -> list[Value]:
            def visit(i: Value, row: Value, recalled: Value, read: Value) -> Sequence[Value]:
                row = mad(k[t, i].load(), written, row)
                read = mad(q[t, i].load(), row, read) if y else read
                row = decay(i, row)
                return row, mad(k[t + 1, i].load(), row, recalled), read

            recalled, read = sweep(s, state, visit, 2)
            if y:
                y[t].store(read * (scale * pending))
            return [recalled, left]

        if "log_decay" in s and not operands.decays_by_channel(s):
            due = product * cast(decays[t + 1].load(), "float64")
            settled = cast(due, s.real)
            carried.set(
                *f.either(
                    (due > _MOST_PUT_OFF) & (due <= 1) & (t + 1 < chunk.count),
                    partial(write, lambda _, row: row, due),
                    partial(write, lambda _, row: row * settled, one),
                )
            )
        else:
            carried.set(*write(decay, one))


def upcoming(s: Scope, chunk: Chunk, strip: Strip, names: Sequence[str]) -> list[View]:
    """Return a strip's share of some arrays, to prefetch. It has the same columns of the keys."""
    matrices = [
        chunk.shared(s[name])[:, strip.column :] if name in "qk" else strip.of(chunk.of(s[name]))
        for name in names
        if name in s and len(s[name].strides) == 4
    ]
    return in_shares(matrices, panel(s.real))


def sweep(s: Scope, state: View, visit: Callable[..., Sequence[Value]], sums: int) -> list[Value]:
    """Apply `row, *sums = visit(i, row, *sums)` down a state, and return the sums."""
    f, K, lanes = s.function, s.number("N"), panel(s.real)
    rows, zeros = state.restrided(f.word(lanes)), [f.constant(Type(s.real, lanes), 0)] * sums
    even, odd = Variable(*zeros), Variable(*zeros)

    def one(i: Value, running: Variable) -> None:
        row, *added = visit(i, rows[i].load(lanes), *running.get())
        rows[i].store(row)
        running.set(*added)

    with f.loop(0, K & -_UNROLLED, _UNROLLED) as i:
        for further in range(_UNROLLED):
            one(i + further, odd if further % 2 else even)
    with f.loop(K & -_UNROLLED, K) as i:
        one(i, even)
    return [a + b for a, b in zip(even.get(), odd.get(), strict=True)]
