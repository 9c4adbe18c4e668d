"""The gradients of one chunk. The tile `dx` is laid out as `x` is, with the state first."""

from xscan.layers.causal_conv.problem import CausalConvProblem
from xscan_numpy.ir import Type, Value, Variable, mad
from xscan_numpy.layers.activations import silu_and_slope
from xscan_numpy.layers.causal_conv import forward
from xscan_numpy.layers.frame import Frame, Scope
from xscan_numpy.layers.partition import Sizes
from xscan_numpy.layers.parts import Parts
from xscan_numpy.layers.tasks import Chunk, Strip, strips
from xscan_numpy.layers.views import View, clear, copy


def declare(frame: Frame, problem: CausalConvProblem, sizes: Sizes, parts: Parts) -> None:
    """Add the tiles that `reverse` uses."""
    frame.tiles(dx=[sizes.N + sizes.tokens, sizes.width], dy=[sizes.tokens, sizes.width])


def reverse(s: Scope, chunk: Chunk, states: View, dstates: View) -> None:
    """Turn the gradients of the states after a chunk into those of the `states` before it."""
    N, count, dx, dy = s.number("N"), chunk.count, s.tile("dx"), s.tile("dy")
    with strips(s, chunk.task) as strip:
        forward.shift_in(s, chunk, strip, states[strip.number])
        strip.read(dy, chunk.of(s["dy"]), count)
        if "silu" in s:
            with forward.sums(s, chunk, strip) as (t, e, found):
                dy[t, e].store(dy[t, e].load(found.lanes) * silu_and_slope(found)[1])
        clear(dx, count, strip.width)
        copy(dx[count:], dstates[strip.number], N, strip.width)
        _spread(s, strip, count)
        copy(dstates[strip.number], dx, N, strip.width)
        strip.write(chunk.of(s["dx"]), dx[N:], count)


def _spread(s: Scope, strip: Strip, count: Value) -> None:
    """Hand each token's gradient to the inputs and weights that made it."""
    f, lanes = s.function, forward.vector_lanes(s.real)
    x, dx, dy = map(s.tile, ("x", "dx", "dy"))
    weights, dweights = s.tile("weight")[strip.number], s.tile("dweight")[strip.number]
    zeros = f.constant(Type(s.real, lanes), 0)
    with f.loop(0, strip.columns, lanes) as e:
        with f.loop(0, s.number("N") + 1) as i:
            weight, dweight = weights[i, e].load(lanes), Variable(zeros)
            with f.loop(0, count) as t:
                given = dy[t, e].load(lanes)
                dx[t + i, e].store(mad(weight, given, dx[t + i, e].load(lanes)))
                dweight.set(mad(x[t + i, e].load(lanes), given, *dweight.get()))
            dweights[i, e].add(*dweight.get())
        if "bias" in s:
            dbias = Variable(zeros)
            with f.loop(0, count) as t:
                dbias.set(dbias.get()[0] + dy[t, e].load(lanes))
            s.tile("dbias")[strip.number, 0, e].add(*dbias.get())
