"""The gradients of one chunk, from a strip's state at each of its tokens."""

from xscan.layers.selective_scan.problem import SelectiveScanProblem
from xscan_numpy.ir import Value, Variable, mad
from xscan_numpy.layers.activations import LOG2_E, sigmoid, silu_and_slope
from xscan_numpy.layers.frame import Frame, Scope
from xscan_numpy.layers.partition import Sizes
from xscan_numpy.layers.parts import Parts
from xscan_numpy.layers.selective_scan.forward import decayed, load_shared, recur, weight, width
from xscan_numpy.layers.tasks import Chunk, Strip, strips
from xscan_numpy.layers.views import View, clear, copy, total


def declare(frame: Frame, problem: SelectiveScanProblem, sizes: Sizes, parts: Parts) -> None:
    """Add the tiles and parts that `reverse` uses."""
    T, N = sizes.tokens, sizes.N
    frame.tiles(history=[T + 1, N, sizes.width], dy=[T, sizes.width], dB=[T, N], dC=[T, N])
    parts.of_blocks("dB", "dC")


def reverse(s: Scope, chunk: Chunk, states: View, dstates: View) -> None:
    """Turn the gradients of the states after a chunk into those of the `states` before it."""
    N, count, history = s.number("N"), chunk.count, s.tile("history")
    load_shared(s, chunk, "BC")
    for name in "dB", "dC":
        clear(s.tile(name), count, N)
    with strips(s, chunk.task) as strip:
        copy(history[0], states[strip.number], N, strip.width)
        wanted = strip.arrays(s, chunk.preceding(), "x", "dt", "z", "dy", "dx", "ddt", "dz")
        recur(s, chunk, strip, history, wanted, s.tile("y") if "z" in s else None)
        strip.read(s.tile("dy"), chunk.of(s["dy"]), count)
        if "z" in s:
            _reverse_gate(s, chunk, strip)
        with s.function.loop(1, count + 1) as back:
            _reverse_token(s, strip, count - back, dstates[strip.number])
        for name in "x", "dt":
            strip.write(chunk.of(s[f"d{name}"]), s.tile(name), count)
    for name in "dB", "dC":
        copy(chunk.shared(s[f"{name} parts"][chunk.task.block]), s.tile(name), count, N)


def _reverse_gate(s: Scope, chunk: Chunk, strip: Strip) -> None:
    """Write `dz`, and take the tile `dy` back before the gate."""
    lanes, (y, dy, z) = width(s.real), map(s.tile, ("y", "dy", "z"))
    strip.read(z, chunk.of(s["z"]), chunk.count)
    with s.function.loop(0, chunk.count) as t:
        (gate, slope), given = silu_and_slope(z[t].load(lanes)), dy[t].load(lanes)
        z[t].store(given * y[t].load(lanes) * slope)
        dy[t].store(given * gate)
    strip.write(chunk.of(s["dz"]), z, chunk.count)


def _reverse_token(s: Scope, strip: Strip, t: Value, dstate: View) -> None:
    """Replace a row of the tiles `x` and `dt` by its gradient."""
    lanes, history = width(s.real), s.tile("history")
    A, dA = s.tile("A")[strip.number], s.tile("dA")[strip.number]
    B, C, dB, dC = (s.tile(name)[t] for name in ("B", "C", "dB", "dC"))
    x, dt, step, dy = (s.tile(name)[t].load(lanes) for name in ("x", "dt", "step", "dy"))
    added, rate, sums = step * x, step * LOG2_E, Variable(x.like(0), x.like(0))
    with s.function.loop(0, s.number("N")) as n:
        after = mad(dy, C[n].load(), dstate[n].load(lanes))
        dC[n].add(total(history[t + 1, n].load(lanes) * dy))
        dB[n].add(total(after * added))
        kept, power = decayed(after, rate * A[n].load(lanes))
        dstate[n].store(before := kept * power)
        dlog_decay = before * history[t, n].load(lanes)
        dA[n].store(mad(dlog_decay, step, dA[n].load(lanes)))
        dadded, dstep = sums.get()
        sums.set(mad(after, B[n].load(), dadded), mad(dlog_decay, A[n].load(lanes), dstep))
    dadded, dstep = sums.get()
    dx, ddt = dadded * step, mad(dadded, x, dstep)
    if "softplus" in s:
        ddt *= sigmoid(dt)
    if "dt_bias" in s:
        s.tile("ddt_bias")[strip.number].add(ddt)
    if "D" in s:
        s.tile("dD")[strip.number].add(dy * x)
        dx = mad(dy, weight(s, "D", strip), dx)
    s.tile("x")[t].store(dx)
    s.tile("dt")[t].store(ddt)
