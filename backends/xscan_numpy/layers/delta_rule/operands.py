"""The sizes, and the tiles of keys and decays. `N` is `K`, and a strip is one panel of `V`."""

from collections.abc import Callable

from xscan.layers.delta_rule.problem import NORM_FLOOR, DeltaRuleProblem
from xscan.operators import DType
from xscan_numpy.ir import Type, Value, Variable, elementary
from xscan_numpy.layers.activations import LOG2_E
from xscan_numpy.layers.frame import Frame, Scope
from xscan_numpy.layers.partition import Sizes
from xscan_numpy.layers.tasks import Chunk
from xscan_numpy.layers.views import Index, View, copy, dot, panel, scale_rows

CHUNK = 32


def sizes_of(problem: DeltaRuleProblem, real: DType) -> Sizes:
    """Return the sizes. A step takes whole heads."""
    axes = dict(problem.axes)
    b, L, H, V, G, K, rows = (axes.get(x, 1) for x in ("b", "L", "H", "V", "G", "K", "rows"))
    width = max(V, panel(real)) if problem.step else panel(real)
    return Sizes(b, L, H, V, G, K, rows, width, CHUNK, 2 * width * (K + 8), whole_heads=True)


def declare(frame: Frame, problem: DeltaRuleProblem, sizes: Sizes) -> None:
    """Add the tiles."""
    T, by_key = sizes.tokens, key_shape(sizes)
    frame.flags(normalize=problem.normalize, flushes=True)
    frame.numbers(scale=float(problem.scale))
    frame.tiles(q=by_key, k=by_key, decay=by_key, q_shrink=[T], k_shrink=[T], beta=[T])
    frame.tiles(v=[T, sizes.width], y=[T, sizes.width])


def key_shape(sizes: Sizes) -> list[int]:
    """Return a shape for keys, with a row to spare. Padding spreads its columns over the cache."""
    return [sizes.tokens + 1, sizes.N + sizes.width]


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


def load_head(s: Scope, chunk: Chunk, head: Value) -> None:
    """Fill the tiles `beta` and `decay`, which ends with a decay of one.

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


def decays_by_channel(s: Scope) -> bool:
    """Return whether each row of a state has a decay of its own."""
    return "log_decay" in s and len(s["log_decay"].strides) == 4


def decay_of(s: Scope, decays: View, lanes: int = 0) -> Callable[[Index, Value], Value]:
    """Return what applies a row of the tile `decay` to a state, at one `K` or a vector of them."""
    if "log_decay" not in s:
        return lambda _, x: x
    if decays_by_channel(s):
        return lambda i, x: x * decays[i].load(lanes)
    decay = decays.load()
    return lambda _, x: x * decay
