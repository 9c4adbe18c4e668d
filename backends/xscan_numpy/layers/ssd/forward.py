"""A whole sequence, as matrix products.

For each chunk of each head, with S the state before it:

    y = since_start * (C @ S) + (C @ B.T * mask * step) @ x
    S = since_start[-1] * S + B.T @ (weights * x)
"""

import math

from xscan.contract import Launch
from xscan.layers.ssd.problem import SSDProblem
from xscan_numpy import pool
from xscan_numpy.ir import Value, Variable
from xscan_numpy.layers.frame import LayerLaunch, Pass, Scope
from xscan_numpy.layers.ssd import chunk, partition, stepwise
from xscan_numpy.layers.ssd.partition import CHUNK
from xscan_numpy.layers.views import View, clear, copy, multiply


def plan(problem: SSDProblem) -> Launch:
    """Schedule a whole sequence."""
    sizes = problem.sizes
    P, N, split = sizes.head_size, sizes.state_size, partition.forward(sizes, pool.threads())
    frame = chunk.declare(problem, chunk.LAYER_BUFFERS, problem.real, split)
    chunk.declare_chunk(frame, P, N)
    frame.tiles(C=[CHUNK, N], scores=[CHUNK, CHUNK], y=[CHUNK, P], D=[P])
    frame.tiles(states=[split.heads, N, P])
    return LayerLaunch(
        frame,
        [Pass(_run_window, split.tasks, split.grain, split.windows(sizes))],
        f"chunks of {CHUNK} tokens: {split.tasks} tasks of {split.heads} heads "
        f"for each {split.window} tokens, on {frame.workers} threads",
    )


def _run_window(s: Scope, number: Value) -> None:
    """Between windows, the states wait in the result."""
    f, task = s.function, chunk.find_task(s, number, packed="indices" in s)
    P, N, states = s.number("P"), s.number("N"), s.tile("states")
    with f.when(task.exists):
        with f.loop(0, task.heads) as h:
            for name, wanted in ("initial", task.is_first), ("final", ~task.is_first):
                with f.when(wanted):
                    chunk.load_state(s, states[h], name, task.sequence, task.first_head + h)
        with f.loop(task.begin, task.end, CHUNK) as token:
            count = (task.end - token).at_most(CHUNK)
            copy(s.tile("Bt"), s["B"][task.batch, token:, task.group].T, N, count)
            copy(s.tile("C"), s["C"][task.batch, token:, task.group], count, N)
            multiply(s.tile("scores"), s.tile("C"), s.tile("Bt"), (count, N, count))
            with f.loop(0, task.heads) as h:
                _run_chunk(s, states[h], task.batch, token, task.first_head + h, count)
        with f.loop(0, task.heads) as h:
            copy(s["final"][task.sequence, task.first_head + h], states[h].T, P, N)


def _run_chunk(
    s: Scope, state: View, batch: Value, token: Value, head: Value, count: Value
) -> None:
    copy(s.tile("x"), s["x"][batch, token:, head], count, s.number("P"))
    chunk.load_rates(s, batch, token, head, count)
    grows = stepwise.grows(s, count)
    with s.function.when(grows):
        stepwise.advance(s, state, count, s.tile("y"))
    with s.function.when(~grows):
        _run_sequences(s, state, count)
    chunk.write_y(s, batch, token, head, count)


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
    chunk.accumulate_decays(s, first, count)
    step, scores = s.tile("step")[first].load(CHUNK), s.tile("scores")[first:, first:]
    with s.function.loop(0, count) as i:
        mask[i].store(mask[i].load(CHUNK) * step * scores[i].load(CHUNK))
    multiply(y, s.tile("C")[first:], state, (count, N, P))
    multiply(y, mask, s.tile("x")[first:], (count, count, P), keep=s.tile("since_start"))
    chunk.advance(s, state, first, count)
