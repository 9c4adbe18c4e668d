"""A whole sequence, as matrix products.

For each chunk of each head, with S the state before it:

    y = since_start * (C @ S) + (C @ B.T * mask * step) @ x
    S = since_start[-1] * S + B.T @ (weights * x)
"""

import math

from xscan_numpy.ir import Value, Variable
from xscan_numpy.layers.frame import Scope
from xscan_numpy.layers.ssd import common, stepwise
from xscan_numpy.layers.ssd.common import CHUNK
from xscan_numpy.layers.tasks import Chunk, strips
from xscan_numpy.layers.views import View, clear, copy, multiply


def run(s: Scope, chunk: Chunk, states: View) -> None:
    """Take the states past a chunk, and write its `y`."""
    f, N, count = s.function, s.number("N"), chunk.count
    copy(s.tile("Bt"), chunk.shared(s["B"]).T, N, count)
    copy(s.tile("C"), chunk.shared(s["C"]), count, N)
    multiply(s.tile("scores"), s.tile("C"), s.tile("Bt"), (count, N, count))
    with strips(s, chunk.task) as strip:
        common.load_inputs(s, chunk, strip.head)
        grows = stepwise.grows(s, count)
        with f.when(grows):
            stepwise.advance(s, states[strip.number], count, s.tile("y"))
        with f.when(~grows):
            _run_sequences(s, states[strip.number], count)
        common.write_y(s, chunk, strip.head)


def advance(s: Scope, chunk: Chunk, states: View) -> None:
    """Only take the states past a chunk."""
    f, count = s.function, chunk.count
    copy(s.tile("Bt"), chunk.shared(s["B"]).T, s.number("N"), count)
    with strips(s, chunk.task) as strip:
        common.load_inputs(s, chunk, strip.head)
        grows = stepwise.grows(s, count)
        with f.when(grows):
            stepwise.advance(s, states[strip.number], count)
        with f.when(~grows):
            common.accumulate_decays(s, 0, count)
            common.advance(s, states[strip.number], 0, count)


def _run_sequences(s: Scope, state: View, count: Value) -> None:
    """Start afresh wherever the log decay is -inf, so that not even a NaN gets past."""
    f, log_decay = s.function, s.tile("log_decay")
    start = Variable(f.word(0))
    with f.loop(1, count + 1) as stop:
        forgets = log_decay[stop.at_most(count - 1)].load().equals(-math.inf)
        with f.when(forgets | stop.equals(count)):
            (first,) = start.get()
            with f.when(log_decay[first].load().equals(-math.inf)):
                clear(state, s.number("N"), s.number("P"))
            _run_tokens(s, state, first, stop - first)
            start.set(stop)


def _run_tokens(s: Scope, state: View, first: Value, count: Value) -> None:
    P, N, y, mask = s.number("P"), s.number("N"), s.tile("y")[first:], s.tile("mask")
    common.accumulate_decays(s, first, count)
    step, scores = s.tile("step")[first].load(CHUNK), s.tile("scores")[first:, first:]
    with s.function.loop(0, count) as i:
        mask[i].store(mask[i].load(CHUNK) * step * scores[i].load(CHUNK))
    multiply(y, s.tile("C")[first:], state, (count, N, P))
    multiply(y, mask, s.tile("x")[first:], (count, count, P), keep=s.tile("since_start"))
    common.advance(s, state, first, count)
