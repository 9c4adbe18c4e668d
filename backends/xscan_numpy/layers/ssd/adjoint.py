"""The gradients of one chunk.

Each is a sum of the very terms that the forward pass adds. In particular that of a log decay is
the sum of the terms whose decay spans its token, not a difference of two running totals, which
would cancel. Tiles whose names end in t are transposed, so that their vectors run along time.
"""

from xscan.layers.ssd.problem import BackwardProblem
from xscan.operators import DType
from xscan_numpy.ir import Type, Value, Variable, mad
from xscan_numpy.ir.access import first_lanes
from xscan_numpy.layers.frame import Frame, Scope
from xscan_numpy.layers.partition import Sizes
from xscan_numpy.layers.parts import Parts
from xscan_numpy.layers.ssd import common, stepwise
from xscan_numpy.layers.ssd.common import CHUNK
from xscan_numpy.layers.tasks import Chunk, strips
from xscan_numpy.layers.views import View, clear, copy, multiply, panel, scale_rows, total


def declare(frame: Frame, problem: BackwardProblem, sizes: Sizes, parts: Parts) -> None:
    """Add the tiles and parts that `reverse` uses."""
    H, P, square, by_time = sizes.heads, sizes.P, [CHUNK, CHUNK], [sizes.N, CHUNK]
    frame.tiles(Ct=by_time, dBt=by_time, dCt=by_time, product=by_time)
    frame.tiles(dscores=square, overlaps=square)
    frame.tiles(xt=[P, CHUNK], dyt=[P, CHUNK], dy=[CHUNK, P], dx=[CHUNK, P], one=[1])
    parts.of_blocks("dB", "dC")
    if D := problem.specs.D:
        parts.totals("dD", (sizes.states, H, P), (H * P, 1, H) if len(D.shape) == 1 else ())


def reverse(s: Scope, chunk: Chunk, states: View, dstates: View) -> None:
    """Turn the gradients of the states after a chunk into those of the `states` before it."""
    f, N, count = s.function, s.number("N"), chunk.count
    Bt, Ct, dBt, dCt = map(s.tile, ("Bt", "Ct", "dBt", "dCt"))
    dscores, turned, one = s.tile("dscores"), s.tile("overlaps"), s.tile("one")[0]
    copy(Bt, chunk.shared(s["B"]).T, N, count)
    copy(Ct, chunk.shared(s["C"]).T, N, count)
    multiply(s.tile("scores"), Ct.T, Bt, (count, N, count))
    for tile, rows in (dBt, N), (dCt, N), (dscores, count):
        clear(tile, rows, CHUNK)

    with strips(s, chunk.task) as strip:
        _reverse_head(s, chunk, strip.head, states[strip.number], dstates[strip.number])

    one.store(f.constant(Type(s.real), 1))
    copy(turned, dscores.T, count, count)
    multiply(dBt, Ct, dscores, (N, count, count), keep=one.repeated())
    multiply(dCt, Bt, turned, (N, count, count), keep=one.repeated())
    for name, tile in ("dB parts", dBt), ("dC parts", dCt):
        copy(chunk.shared(s[name][chunk.task.block]), tile.T, count, N)


def _reverse_head(s: Scope, chunk: Chunk, head: Value, state: View, dstate: View) -> None:
    def here(name: str) -> View:
        return chunk.of(s[name])[:, head]

    f, P, count = s.function, s.number("P"), chunk.count
    x, dy, dx = map(s.tile, ("x", "dy", "dx"))
    common.load_inputs(s, chunk, head)
    copy(dy, here("dy"), count, P)
    grows = stepwise.grows(s, count)
    for applies, go_back in (grows, stepwise.reverse), (~grows, _reverse_products):
        with f.when(applies):
            go_back(s, state, dstate, here("dstep"), here("dlog_decay"), count)
    common.add_skip(s, dx, dy, head, count)
    copy(here("dx"), dx, count, P)
    if "D" in s:
        _add_column_dots(s["dD parts"][chunk.task.row, head], x, dy, count, P)


def _reverse_products(
    s: Scope, state: View, dstate: View, dstep: View, dlog_decay: View, count: Value
) -> None:
    P, N = s.number("P"), s.number("N")
    dy, dx, weighted, since_start = map(s.tile, ("dy", "dx", "weighted", "since_start"))
    for name in "x", "dy":
        copy(s.tile(f"{name}t"), s.tile(name).T, P, count)
    common.accumulate_decays(s, 0, count)
    across = since_start[count - 1]

    # What flows through the state: into this chunk's y, out of its x, and straight across it.
    read = _project(s, "C", state, s.tile("dyt"), since_start, count) * since_start.load(CHUNK)
    written = _project(s, "B", dstate, s.tile("xt"), s.tile("weights"), count)
    written *= s.tile("mask")[count - 1].load(CHUNK)
    passed = across.load() * _dot(state, dstate, N, P)

    multiply(s.tile("overlaps"), dy, s.tile("xt"), (count, P, count))
    _reverse_decays(s, dstep, dlog_decay, count, read, written, passed)

    multiply(dx, s.tile("Bt").T, dstate, (count, N, P))
    multiply(dx, s.tile("mask").T, dy, (count, count, P), keep=s.tile("weights"))

    scale_rows(weighted, dy, since_start, count, P)
    multiply(dstate, s.tile("Ct"), weighted, (N, count, P), keep=across.repeated())


def _project(s: Scope, name: str, state: View, inputs: View, factors: View, count: Value) -> Value:
    """Add `factors * (state @ inputs)` to dB or dC. Return the product's dots with B or C."""
    f, N, product = s.function, s.number("N"), s.tile("product")
    projection, gradient, scale = s.tile(f"{name}t"), s.tile(f"d{name}t"), factors.load(CHUNK)
    multiply(product, state, inputs, (N, s.number("P"), count))
    dots = Variable(scale.like(0))
    with f.loop(0, N) as n:
        line = product[n].load(CHUNK)
        gradient[n].store(mad(scale, line, gradient[n].load(CHUNK)))
        dots.set(mad(projection[n].load(CHUNK), line, *dots.get()))
    return dots.get()[0]


def _reverse_decays(
    s: Scope,
    dstep: View,
    dlog_decay: View,
    count: Value,
    read: Value,
    written: Value,
    passed: Value,
) -> None:
    """Also add this head's share to `dscores`, and turn `mask` into the matrix that mixes x."""
    f, step = s.function, s.tile("step").load(CHUNK)
    mask, scores, dscores, overlaps = map(s.tile, ("mask", "scores", "dscores", "overlaps"))
    # What each token, and the state before the chunk, gives to token i and all that follows it.
    onward = Variable(written, passed)
    with f.loop(1, count + 1) as back:
        i = count - back
        decays, score, overlap = (tile[i].load(CHUNK) for tile in (mask, scores, overlaps))
        from_tokens, from_state = onward.get()
        from_tokens, from_state = (
            mad(decays * score, overlap, from_tokens),
            from_state + read.lane(i),
        )
        onward.set(from_tokens, from_state)
        dlog_decay[i].store(from_state + total(first_lanes(i, CHUNK).where(from_tokens * step, 0)))
        dstep[i].store(from_tokens.lane(i))
        dscores[i].store(mad(decays * step, overlap, dscores[i].load(CHUNK)))
        mask[i].store(decays * step * score)


def _column_dots(a: View, b: View, rows: Value, column: Value, dtype: DType) -> Value:
    """Return the sum of `a * b` down each column of one panel."""
    f, lanes = a.function, panel(a.dtype)
    dots = Variable(f.constant(Type(dtype, lanes), 0))
    with f.loop(0, rows) as i:
        dots.set(mad(a[i, column].load(lanes, dtype), b[i, column].load(lanes, dtype), *dots.get()))
    return dots.get()[0]


def _dot(a: View, b: View, rows: Value, columns: Value) -> Value:
    """Return the sum of `a * b` over two tiles."""
    f, lanes = a.function, panel(a.dtype)
    dot = Variable(f.constant(Type(a.dtype), 0))
    with f.loop(0, columns, lanes) as j:
        dots = first_lanes(columns - j, lanes).where(_column_dots(a, b, rows, j, a.dtype), 0)
        dot.set(dot.get()[0] + total(dots))
    return dot.get()[0]


def _add_column_dots(out: View, a: View, b: View, rows: Value, columns: Value) -> None:
    """Add the sum of `a * b` down each column to a line of any stride."""
    f, lanes = a.function, panel(a.dtype)
    with f.loop(0, columns, lanes) as j:
        dots = _column_dots(a, b, rows, j, out.dtype)
        with f.loop(0, (columns - j).at_most(lanes)) as k:
            out[j + k].add(dots.lane(k))
