"""The convolution. Its channels are one head, and the tile `x` holds the state and then a chunk."""

from collections.abc import Iterator
from contextlib import contextmanager

from xscan.contract.rounding import round_up
from xscan.layers.causal_conv.problem import CausalConvProblem
from xscan.operators import DType
from xscan_numpy.ir import Type, Value, Variable, mad
from xscan_numpy.layers.activations import silu
from xscan_numpy.layers.frame import Frame, Scope
from xscan_numpy.layers.partition import Sizes
from xscan_numpy.layers.recurrence import named_specs
from xscan_numpy.layers.tasks import Chunk, Strip, strips
from xscan_numpy.layers.views import View, copy, panel

_ALONG_CHANNELS = 16, 256
_ALONG_TIME = 64, 64
"""A chunk's tokens and a strip's columns, by the way that `x` runs in memory."""
_WORK_BESIDE_TAPS = 24


def vector_lanes(real: DType) -> int:
    """Return how many channels to take at once."""
    return 2 * panel(real)


def sizes_of(problem: CausalConvProblem, real: DType) -> Sizes:
    """Return the sizes."""
    b, L, E, W, rows = (dict(problem.axes).get(axis, 1) for axis in ("b", "L", "E", "W", "rows"))
    x = named_specs(problem)["x"]
    assert x is not None
    assert x.strides is not None
    along_time = L > 1 and abs(x.strides[1]) < abs(x.strides[2])
    chunk, width = _ALONG_TIME if along_time else _ALONG_CHANNELS
    width = min(width, round_up(max(E, 1), vector_lanes(real)))
    return Sizes(b, L, 1, E, 1, W - 1, rows, width, chunk, width * (W + _WORK_BESIDE_TAPS) // 2)


def declare(frame: Frame, problem: CausalConvProblem, sizes: Sizes) -> None:
    """Add the tiles."""
    frame.flags(silu=problem.silu)
    frame.tiles(x=[sizes.N + sizes.tokens, sizes.width], y=[sizes.tokens, sizes.width])


def run(s: Scope, chunk: Chunk, states: View) -> None:
    """Take the states past a chunk, and write its `y`."""
    y = s.tile("y")
    with strips(s, chunk.task) as strip:
        shift_in(s, chunk, strip, states[strip.number])
        with sums(s, chunk, strip) as (t, e, found):
            y[t, e].store(silu(found) if "silu" in s else found)
        strip.write(chunk.of(s["y"]), y, chunk.count)


def advance(s: Scope, chunk: Chunk, states: View) -> None:
    """Only take the states past a chunk, which needs no more than its last inputs."""
    count = chunk.count.at_most(s.number("N"))
    last = Chunk(chunk.task, chunk.token + chunk.count - count, count)
    with strips(s, chunk.task) as strip:
        shift_in(s, last, strip, states[strip.number])


def shift_in(s: Scope, chunk: Chunk, strip: Strip, state: View) -> None:
    """Fill the tile `x`, and make its last rows the state."""
    x, N = s.tile("x"), s.number("N")
    copy(x, state, N, strip.width)
    strip.read(x[N:], chunk.of(s["x"]), chunk.count)
    copy(state, x[chunk.count :], N, strip.width)


@contextmanager
def sums(s: Scope, chunk: Chunk, strip: Strip) -> Iterator[tuple[Value, Value, Value]]:
    """Visit each token and vector of channels, with its output before the activation."""
    f, lanes, W = s.function, vector_lanes(s.real), s.number("N") + 1
    x, weight = s.tile("x"), s.tile("weight")[strip.number]
    with f.loop(0, strip.columns, lanes) as e:
        bias = f.constant(Type(s.real, lanes), 0)
        if "bias" in s:
            bias = s.tile("bias")[strip.number, 0, e].load(lanes)
        with f.loop(0, chunk.count) as t:
            found = Variable(bias)
            with f.loop(0, W) as i:
                found.set(mad(weight[i, e].load(lanes), x[t + i, e].load(lanes), *found.get()))
            yield t, e, found.get()[0]
