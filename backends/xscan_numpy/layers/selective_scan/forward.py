"""The recurrence, a token at a time. A group's channels are a head, and a strip is one vector."""

import numpy as np

from xscan.layers.selective_scan.problem import SelectiveScanProblem
from xscan.operators import DType
from xscan_numpy.ir import Value, Variable, elementary, mad
from xscan_numpy.layers.activations import LOG2_E, silu, softplus
from xscan_numpy.layers.frame import Frame, Scope
from xscan_numpy.layers.partition import Sizes
from xscan_numpy.layers.tasks import Chunk, Strip, strips
from xscan_numpy.layers.views import View, copy, in_shares, panel, prefetch

_CHUNK = 32


def width(real: DType) -> int:
    """Return enough channels for their exponentials to hide each other's latency."""
    return 2 * panel(real)


def sizes_of(problem: SelectiveScanProblem, real: DType) -> Sizes:
    """Return the sizes. The step and the gate cost about as much as four numbers of the state."""
    b, L, E, G, N, rows = (dict(problem.axes).get(x, 1) for x in ("b", "L", "E", "G", "N", "rows"))
    return Sizes(b, L, G, E // G, G, N, rows, width(real), _CHUNK, 8 * width(real) * (N + 4))


def declare(frame: Frame, problem: SelectiveScanProblem, sizes: Sizes) -> None:
    """Add the tiles."""
    by_channel, by_state = [sizes.tokens, sizes.width], [sizes.tokens, sizes.N]
    frame.flags(softplus=problem.softplus, flushes=True)
    frame.tiles(x=by_channel, dt=by_channel, step=by_channel, z=by_channel, y=by_channel)
    frame.tiles(B=by_state, C=by_state)


def run(s: Scope, chunk: Chunk, states: View) -> None:
    """Take the states past a chunk, and write its `y`."""
    lanes, y, z = width(s.real), s.tile("y"), s.tile("z")
    load_shared(s, chunk, "BC")
    with strips(s, chunk.task) as strip:
        wanted = strip.arrays(s, chunk.following(), "x", "dt", "z", "y")
        recur(s, chunk, strip, states[strip.number].repeated(), wanted, y)
        if "z" in s:
            strip.read(z, chunk.of(s["z"]), chunk.count)
            with s.function.loop(0, chunk.count) as t:
                y[t].store(y[t].load(lanes) * silu(z[t].load(lanes)))
        strip.write(chunk.of(s["y"]), y, chunk.count)


def advance(s: Scope, chunk: Chunk, states: View) -> None:
    """Only take the states past a chunk."""
    load_shared(s, chunk, "B")
    with strips(s, chunk.task) as strip:
        wanted = strip.arrays(s, chunk.following(), "x", "dt")
        recur(s, chunk, strip, states[strip.number].repeated(), wanted)


def load_shared(s: Scope, chunk: Chunk, names: str) -> None:
    """Fill the tiles of a group's operands."""
    for name in names:
        copy(s.tile(name), chunk.shared(s[name]), chunk.count, s.number("N"))


def weight(s: Scope, name: str, strip: Strip) -> Value:
    """Return a strip's `D` or `dt_bias`."""
    return s.tile(name)[strip.number].load(width(s.real))


def recur(
    s: Scope, chunk: Chunk, strip: Strip, history: View, wanted: list[View], y: View | None = None
) -> None:
    """Make each token's state from the one before it in `history`, and `y` before the gate."""
    f, N, lanes = s.function, s.number("N"), width(s.real)
    x, steps, B, C, A = *map(s.tile, ("x", "step", "B", "C")), s.tile("A")[strip.number]
    _load_inputs(s, chunk, strip)
    ahead = in_shares(wanted, lanes)
    with f.loop(0, chunk.count) as t:
        prefetch(ahead, t)
        step, given = steps[t].load(lanes), x[t].load(lanes)
        added, rate = step * given, step * LOG2_E
        read = Variable(given * weight(s, "D", strip) if "D" in s else given.like(0))
        with f.loop(0, N) as n:
            old = history[t, n].load(lanes)
            new = mad(*decayed(old, rate * A[n].load(lanes)), added * B[t, n].load())
            history[t + 1, n].store(new)
            if y is not None:
                read.set(mad(new, C[t, n].load(), *read.get()))
        if y is not None:
            y[t].store(*read.get())


def decayed(x: Value, log2_decay: Value) -> tuple[Value, Value]:
    """Return two factors of `x * 2 ** log2_decay`.

    The decay itself is never rounded, since every token would repeat that error. It stays finite,
    so that zero stays zero.
    """
    power, rest = elementary.exp2_factors(log2_decay, finite=True)
    return mad(x, rest, x), power


def _load_inputs(s: Scope, chunk: Chunk, strip: Strip) -> None:
    """Fill the tiles `x`, `dt` (with its bias) and `step`, and make `A` finite for a step of 0."""
    f, lanes, largest = s.function, width(s.real), float(np.finfo(s.real).max)
    dt, steps, A = s.tile("dt"), s.tile("step"), s.tile("A")[strip.number]
    strip.read(s.tile("x"), chunk.of(s["x"]), chunk.count)
    strip.read(dt, chunk.of(s["dt"]), chunk.count)
    with f.loop(0, chunk.count) as t:
        if "dt_bias" in s:
            dt[t].add(weight(s, "dt_bias", strip))
        steps[t].store(softplus(dt[t].load(lanes)) if "softplus" in s else dt[t].load(lanes))
    with f.loop(0, s.number("N")) as n:
        A[n].store(A[n].load(lanes).at_least(-largest).at_most(largest))
