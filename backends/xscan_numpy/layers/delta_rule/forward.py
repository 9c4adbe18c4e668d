"""The recurrence, a token at a time. A strip is one panel of `V`, and `N` is `K`.

Its state stays in the first cache. One sweep down its rows writes a token, reads that token's `y`,
and applies the decay of the next and recalls that one's key.
"""

from collections.abc import Callable, Sequence

from xscan.layers.delta_rule.problem import NORM_FLOOR, DeltaRuleProblem
from xscan.operators import DType
from xscan_numpy.ir import Type, Value, Variable, elementary, mad
from xscan_numpy.layers.activations import LOG2_E
from xscan_numpy.layers.frame import Frame, Scope
from xscan_numpy.layers.partition import Sizes
from xscan_numpy.layers.tasks import Chunk, Strip, strips
from xscan_numpy.layers.views import Index, View, copy, dot, panel, scale_rows

_CHUNK = 32
_UNROLLED = 4


def sizes_of(problem: DeltaRuleProblem, real: DType) -> Sizes:
    """Return the sizes."""
    axes, width = dict(problem.axes), panel(real)
    b, L, H, V, G, K, rows = (axes.get(x, 1) for x in ("b", "L", "H", "V", "G", "K", "rows"))
    return Sizes(b, L, H, V, G, K, rows, width, _CHUNK, 2 * width * (K + 8), whole_heads=True)


def declare(frame: Frame, problem: DeltaRuleProblem, sizes: Sizes) -> None:
    """Add the tiles. The last sweep of a chunk reads a row of keys and decays beyond it."""
    T, by_key = sizes.tokens, key_shape(sizes)
    frame.flags(normalize=problem.normalize, flushes=True)
    frame.numbers(scale=float(problem.scale))
    frame.tiles(q=by_key, k=by_key, decay=by_key, q_shrink=[T], k_shrink=[T], beta=[T])
    frame.tiles(v=[T, sizes.width], y=[T, sizes.width])


def key_shape(sizes: Sizes) -> list[int]:
    """Return a shape for rows of keys, padded so that its columns spread over the whole cache."""
    return [sizes.tokens + 1, sizes.N + sizes.width]


def run(s: Scope, chunk: Chunk, states: View) -> None:
    """Take the states past a chunk, and write its `y`."""
    load_keys(s, chunk, "qk")
    with strips(s, chunk.task) as strip:
        recur(s, chunk, strip, states[strip.number], s.tile("y"))
        strip.write(chunk.of(s["y"]), s.tile("y"), chunk.count)


def advance(s: Scope, chunk: Chunk, states: View) -> None:
    """Only take the states past a chunk."""
    load_keys(s, chunk, "k")
    with strips(s, chunk.task) as strip:
        recur(s, chunk, strip, states[strip.number])


def load_keys(s: Scope, chunk: Chunk, names: str) -> None:
    """Fill the tiles of `q` or `k`, and keep the factors that normalise them."""
    K = s.number("N")
    for name in names:
        keys, shrink = s.tile(name), s.tile(f"{name}_shrink")
        copy(keys, chunk.shared(s[name]), chunk.count, K)
        if "normalize" in s:
            with s.function.loop(0, chunk.count) as t:
                length = (dot(keys[t], keys[t], K) + NORM_FLOOR).intrinsic("sqrt")
                shrink[t].store(length.like(1) / length)
            scale_rows(keys, keys, shrink, chunk.count, K)


def recur(s: Scope, chunk: Chunk, strip: Strip, state: View, y: View | None = None) -> None:
    """Take a state past a chunk. The tile `v` is left less what each key recalled."""
    f, lanes, scale = s.function, panel(s.real), s.number("scale", s.real)
    q, k, v, beta = map(s.tile, ("q", "k", "v", "beta"))
    with f.when(strip.number.equals(0) | strip.column.equals(0)):
        _load_head(s, chunk, strip.head)
    strip.read(v, chunk.of(s["v"]), chunk.count)
    first_decay = decay_of(s, 0)

    def start(i: Value, row: Value, recalled: Value) -> Sequence[Value]:
        row = first_decay(i, row)
        return row, mad(k[0, i].load(), row, recalled)

    recalled = Variable(*sweep(s, state, start, 1))
    with f.loop(0, chunk.count) as t:
        v[t].store(error := v[t].load(lanes) - recalled.get()[0])
        written, next_decay = error * beta[t].load(), decay_of(s, t + 1)

        def write(i: Value, row: Value, recalled: Value, read: Value) -> Sequence[Value]:
            row = mad(k[t, i].load(), written, row)
            read = read if y is None else mad(q[t, i].load(), row, read)
            row = next_decay(i, row)
            return row, mad(k[t + 1, i].load(), row, recalled), read

        following, read = sweep(s, state, write, 2)
        recalled.set(following)
        if y is not None:
            y[t].store(read * scale)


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


def decays_by_channel(s: Scope) -> bool:
    """Return whether each row of a state has a decay of its own."""
    return "log_decay" in s and len(s["log_decay"].strides) == 4


def decay_of(s: Scope, t: Index, lanes: int = 0) -> Callable[[Value, Value], Value]:
    """Return what applies a token's decay to a state, at one `K` or a vector of them."""
    if "log_decay" not in s:
        return lambda _, x: x
    decays = s.tile("decay")[t]
    if decays_by_channel(s):
        return lambda i, x: x * decays[i].load(lanes)
    decay = decays.load()
    return lambda _, x: x * decay


def _load_head(s: Scope, chunk: Chunk, head: Value) -> None:
    """Fill the tiles `beta` and `decay`.

    What rounding takes from a slow decay is given to the next, or every token would repeat the
    error. The decays stay finite, so that zero stays zero.
    """
    f, count, decays = s.function, chunk.count, s.tile("decay")
    copy(s.tile("beta").repeated(), chunk.of(s["beta"])[:, head].repeated(), 1, count)
    if "log_decay" not in s:
        return
    given, columns, lanes = chunk.of(s["log_decay"])[:, head], s.number("N"), panel(s.real)
    if not decays_by_channel(s):
        given, columns, lanes = given.repeated().T, f.word(1), 0
    copy(decays, given, count, columns)
    with f.loop(0, columns, lanes or 1) as i:
        owed = Variable(f.constant(Type(s.real, lanes), 0))
        with f.loop(0, count) as t:
            power, rest = elementary.exp2_factors(decays[t, i].load(lanes) * LOG2_E, finite=True)
            rest += owed.get()[0]
            decays[t, i].store(power * (rounded := rest + 1))
            owed.set(rest - (rounded - 1))
        decays[count, i].store(f.constant(Type(s.real, lanes), 1))
