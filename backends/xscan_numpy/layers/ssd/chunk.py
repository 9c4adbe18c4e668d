"""What SSD's three passes share: their operands, their tasks, and a chunk's decays.

In tiles a state is transposed, (N, P), so that vectors run along a head as they do in x and y.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from xscan.contract import element_strides
from xscan.layers.ssd.problem import PER_TOKEN, BackwardProblem, SSDProblem
from xscan.operators import DType
from xscan_numpy import pool
from xscan_numpy.ir import Type, Value, Variable, elementary, mad
from xscan_numpy.ir.access import first_lanes
from xscan_numpy.ir.casts import cast
from xscan_numpy.layers.frame import Frame, Scope
from xscan_numpy.layers.ssd.partition import CHUNK, Partition
from xscan_numpy.layers.views import Index, View, clear, copy, multiply, panel, panels, scale_rows

LAYER_BUFFERS = (
    *("x", "dt", "A", "B", "C", "D", "z", "dt_bias", "log_decay", "initial", "indices"),
    *("y", "final"),
)
_NEGLIGIBLE = {"float32": 2.0**-100, "float64": 2.0**-970}
"""A decay below this counts as zero, before it makes subnormals, which can be very slow."""
_RATES_AT_ONCE = 8


def declare(
    problem: SSDProblem | BackwardProblem, names: Iterable[str], real: DType, split: Partition
) -> Frame:
    """Start a frame with the problem's operands, results and sizes."""
    sizes, specs = problem.sizes, (*problem.specs, *problem.results)
    frame = Frame(real, len(specs), split.workers(pool.threads()))
    for slot, (name, spec) in enumerate(zip(names, specs, strict=True)):
        if spec is not None:
            strides = list(element_strides(spec))
            if problem.step and name in (*PER_TOKEN, "y"):
                strides.insert(1, 0)
            if name == "D" and len(strides) == 1:
                strides.append(0)
            frame.buffer(name, slot, spec.dtype, strides)
    frame.numbers(L=sizes.length, P=sizes.head_size, N=sizes.state_size, groups=sizes.groups)
    frame.numbers(group_heads=sizes.heads // sizes.groups, task_heads=split.heads)
    frame.numbers(blocks=split.blocks, window_tokens=split.window, states=sizes.states)
    # Twice a chunk, so that a whole vector can be read from any token on.
    frame.tiles(step=[2 * CHUNK])
    frame.tiles("float64", decay=[CHUNK], log_decay=[CHUNK])
    if isinstance(problem, SSDProblem):
        low, high = problem.limit or (-math.inf, math.inf)
        frame.numbers(softplus=int(problem.softplus), low=float(low), high=float(high))
    return frame


def declare_chunk(frame: Frame, P: int, N: int) -> None:
    """Add the tiles that `accumulate_decays` and `advance` use."""
    frame.tiles(x=[CHUNK, P], weighted=[CHUNK, P], Bt=[N, CHUNK], mask=[CHUNK, CHUNK])
    frame.tiles(since_start=[2 * CHUNK], weights=[CHUNK])


class Task(NamedTuple):
    """Some heads of one group, and one window of one sequence."""

    sequence: Value
    batch: Value
    group: Value
    block: Value
    first_head: Value
    heads: Value
    begin: Value
    end: Value
    is_first: Value
    is_last: Value
    exists: Value
    """False if the sequence ended in an earlier window."""


def find_task(s: Scope, number: Value, *, packed: bool) -> Task:
    """Decode a task's number. Its tokens are in bounds whatever the offsets hold."""
    blocks, groups, length = s.number("blocks"), s.number("groups"), s.number("L")
    line = number / blocks
    sequence = line / groups
    block, group = number - line * blocks, line - sequence * groups
    batch, start, stop = sequence, s.function.word(0), length
    if packed:
        batch, offsets = s.function.word(0), s["indices"]
        start = offsets[sequence].load(dtype="int64").at_least(0).at_most(length)
        stop = offsets[sequence + 1].load(dtype="int64").at_least(start).at_most(length)
    most, group_heads, window = (
        s.number(n) for n in ("task_heads", "group_heads", "window_tokens")
    )
    begin, is_first = start + s.window * window, s.window.equals(0)
    end = (begin + window).at_most(stop)
    return Task(
        *(sequence, batch, group, block),
        first_head=group * group_heads + block * most,
        heads=(group_heads - block * most).at_most(most),
        begin=begin,
        end=end,
        is_first=is_first,
        is_last=end.equals(stop),
        exists=is_first | (begin < stop),
    )


def load_state(s: Scope, tile: View, name: str, row: Value, head: Value) -> None:
    """Read a state, which is zero if it was not given."""
    P, N = s.number("P"), s.number("N")
    if name in s:
        copy(tile, s[name][row, head].T, N, P)
    else:
        clear(tile, N, P)


def load_rates(s: Scope, batch: Value, token: Value, head: Value, count: Index) -> None:
    """Fill the tiles `step`, `log_decay` and `decay`, computing in float64."""
    f = s.function
    last = f.word(count) - 1
    with f.loop(0, count, _RATES_AT_ONCE) as t:

        def gather(name: str) -> Value:
            line = s[name][batch, token:, head]
            vector = f.constant(Type(line.dtype, _RATES_AT_ONCE), 0)
            for lane in range(_RATES_AT_ONCE):
                vector = vector.with_lane(lane, line[(t + lane).at_most(last)].load())
            return cast(vector, "float64")

        step = _step_from(s, gather("dt"), head) if "softplus" in s else gather("dt")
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
        copy(D.repeated(), s["D"][head:], 1, P)
        with panels(out, count, P) as (i, p):
            out[i, p].store(mad(D[p].load(lanes), source[i, p].load(lanes), out[i, p].load(lanes)))


def write_y(s: Scope, batch: Value, token: Value, head: Value, count: Index) -> None:
    """Apply D and the gate to the tile `y`, and write it out. This overwrites the tile `x`."""
    P, x, y, lanes = s.number("P"), s.tile("x"), s.tile("y"), panel(s.real)
    add_skip(s, y, x, head, count)
    if "z" in s:
        copy(x, s["z"][batch, token:, head], count, P)
        with panels(y, count, P) as at:
            z = x[at].load(lanes)
            y[at].store(y[at].load(lanes) * (z / (elementary.exp(-z) + 1)))
    copy(s["y"][batch, token:, head], y, count, P)
