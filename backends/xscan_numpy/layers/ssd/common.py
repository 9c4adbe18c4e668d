"""What SSD's three passes share: their sizes, and a chunk's decays.

A strip is a whole head.
"""

import math

from xscan.layers.ssd.problem import BackwardProblem, SSDProblem
from xscan.operators import DType
from xscan_numpy.ir import Type, Value, Variable, elementary, mad
from xscan_numpy.ir.access import first_lanes
from xscan_numpy.ir.casts import cast
from xscan_numpy.layers import views
from xscan_numpy.layers.frame import Frame, Scope
from xscan_numpy.layers.partition import Sizes
from xscan_numpy.layers.tasks import Chunk
from xscan_numpy.layers.views import Index, View, copy, multiply, panel, panels, scale_rows

CHUNK = 32
_NEGLIGIBLE = {"float32": 2.0**-100, "float64": 2.0**-970}
"""A decay below this counts as zero, before it makes subnormals, which can be very slow."""
_RATES_AT_ONCE = 8


def sizes_of(problem: SSDProblem | BackwardProblem, _: DType) -> Sizes:
    """Return the sizes. A small head is as slow as its padded tiles."""
    P, N = problem.sizes.head_size, problem.sizes.state_size
    return Sizes(*problem.sizes, width=max(P, 1), chunk=CHUNK, work=max(P, CHUNK) * max(N, CHUNK))


def declare(frame: Frame, problem: SSDProblem | BackwardProblem, sizes: Sizes) -> None:
    """Add the numbers and tiles of the functions here, and of a step or a forward pass."""
    P, N = sizes.P, sizes.N
    if problem.step:
        frame.tiles(x=[1, P], y=[1, P], B=[N], C=[N])
    else:
        frame.spare_rows = views.SPARE_ROWS
        frame.tiles(x=[CHUNK, P], y=[CHUNK, P], weighted=[CHUNK, P], Bt=[N, CHUNK], C=[CHUNK, N])
        frame.tiles(mask=[CHUNK, CHUNK], scores=[CHUNK, CHUNK])
        frame.tiles(since_start=[2 * CHUNK], weights=[CHUNK])
    # Twice a chunk, so that a whole vector can be read from any token on.
    frame.tiles(step=[2 * CHUNK], D=[P])
    frame.tiles("float64", decay=[CHUNK], log_decay=[CHUNK])
    if isinstance(problem, SSDProblem):
        low, high = problem.limit or (-math.inf, math.inf)
        frame.numbers(softplus=int(problem.softplus), low=float(low), high=float(high))


def load_inputs(s: Scope, chunk: Chunk, head: Value) -> None:
    """Fill the tiles `x`, `step`, `log_decay` and `decay`, computing the last three in float64."""
    copy(s.tile("x"), chunk.of(s["x"])[:, head], chunk.count, s.number("P"))
    with s.function.loop(0, chunk.count, _RATES_AT_ONCE) as t:

        def gather(name: str) -> Value:
            line = chunk.of(s[name])[t:, head]
            return cast(views.gathered(line, _RATES_AT_ONCE, chunk.count - t), "float64")

        step = _step_from(s, gather("dt"), head) if "dt" in s else gather("step")
        log_decay = step * s["A"][head].load(dtype="float64") if "A" in s else gather("log_decay")
        s.tile("step")[t].store(step)
        s.tile("log_decay")[t].store(log_decay)
        s.tile("decay")[t].store(_flushed(s, elementary.exp(log_decay)))


def _step_from(s: Scope, dt: Value, head: Value) -> Value:
    if "dt_bias" in s:
        dt += s["dt_bias"][head].load(dtype="float64")
    (step,) = s.function.either(
        s.number("softplus").equals(0),
        lambda: [dt],
        lambda: [dt.at_least(0) + elementary.log1p(elementary.exp(-dt.intrinsic("fabs")))],
    )
    return step.at_least(s.number("low")).at_most(s.number("high"))


def _flushed(s: Scope, decay: Value) -> Value:
    return (decay < _NEGLIGIBLE[s.real]).where(0, decay)


def accumulate_decays(s: Scope, first: Index, count: Value) -> None:
    """Multiply up the decays of `count` tokens. Nothing is divided, so nothing cancels.

    Fills three tiles. `mask[i, j]` is the decay from token j to token i, `since_start[i]` that
    from before the first token, and `weights[j]` what token j adds to the last state, per x B.
    """
    f, mask = s.function, s.tile("mask")
    zeros = f.constant(Type(s.real, CHUNK), 0)
    products = Variable(zeros, f.constant(Type("float64"), 1))
    with f.loop(0, count) as i:
        row, since_start = products.get()
        decay = s.tile("decay")[i + first].load()
        diagonal = first_lanes(i + 1, CHUNK).where(zeros.like(1), zeros)
        row = first_lanes(i, CHUNK).where(_flushed(s, row * cast(decay, s.real)), diagonal)
        since_start = _flushed(s, since_start * decay)
        mask[i].store(row)
        s.tile("since_start")[i].store(since_start)
        products.set(row, since_start)
    s.tile("weights").store(products.get()[0] * s.tile("step")[first].load(CHUNK))


def advance(s: Scope, state: View, first: Index, count: Value) -> None:
    """Take a state past the tokens whose decays were accumulated."""
    P, N, weighted = s.number("P"), s.number("N"), s.tile("weighted")
    scale_rows(weighted, s.tile("x")[first:], s.tile("weights"), count, P)
    across = s.tile("since_start")[count - 1].repeated()
    multiply(state, s.tile("Bt")[:, first:], weighted, (N, count, P), keep=across)


def add_skip(s: Scope, out: View, source: View, head: Value, count: Index) -> None:
    """Add `D * source` to a tile, if there is a D."""
    if "D" in s:
        P, D, lanes = s.number("P"), s.tile("D"), panel(s.real)
        given = s["D"] if len(s["D"].strides) == 2 else s["D"].repeated().T
        copy(D.repeated(), given[head:], 1, P)
        with panels(out, count, P) as (i, p):
            out[i, p].store(mad(D[p].load(lanes), source[i, p].load(lanes), out[i, p].load(lanes)))


def write_y(s: Scope, chunk: Chunk, head: Value) -> None:
    """Apply D and the gate to the tile `y`, and write it out. This overwrites the tile `x`."""
    P, x, y, lanes = s.number("P"), s.tile("x"), s.tile("y"), panel(s.real)
    add_skip(s, y, x, head, chunk.count)
    if "z" in s:
        copy(x, chunk.of(s["z"])[:, head], chunk.count, P)
        with panels(y, chunk.count, P) as at:
            z = x[at].load(lanes)
            y[at].store(y[at].load(lanes) * (z / (elementary.exp(-z) + 1)))
    copy(chunk.of(s["y"])[:, head], y, chunk.count, P)
