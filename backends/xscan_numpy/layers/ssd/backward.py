"""The backward pass, in three passes.

The first saves the state before each window. The second takes the windows from last to first: it
makes the state before each chunk again, and goes back through the chunks. The third adds up what
several tasks found for the same element of dB, dC or dD, in a fixed order.
"""

from math import prod

from xscan.contract import Launch
from xscan.contract.rounding import ceil_div
from xscan.layers.ssd.problem import BackwardProblem
from xscan.operators.dtypes import computed_as
from xscan_numpy.ir import Type, Value, Variable
from xscan_numpy.layers.frame import LayerLaunch, Pass, Scope
from xscan_numpy.layers.ssd import chunk, partition, stepwise
from xscan_numpy.layers.ssd.adjoint import declare_adjoint, reverse_chunk
from xscan_numpy.layers.ssd.chunk import Task
from xscan_numpy.layers.ssd.partition import CHUNK
from xscan_numpy.layers.views import View, copy

_OPERANDS = ("x", "dt", "log_decay", "B", "C", "dy", "D", "initial", "indices", "dfinal")
_RESULTS = ("dx", "dstep", "dlog_decay", "dB", "dC")
_SUMMED = ("dB", "dC", "dD")
_SUMS_OF_A_TASK = 1024


def plan(problem: BackwardProblem) -> Launch:
    """Schedule the backward pass."""
    (b, L, H, P, G, N, rows), specs = problem.sizes, problem.specs
    split = partition.backward(problem.sizes)
    windows = split.windows(problem.sizes)
    optional = {"dD": specs.D, "dinitial": specs.state}
    results = [*_RESULTS, *(name for name, spec in optional.items() if spec is not None)]
    real = computed_as(problem.results[0].dtype)

    frame = chunk.declare(problem, (*_OPERANDS, *results), real, split)
    chunk.declare_chunk(frame, P, N)
    declare_adjoint(frame, P, N)
    frame.tiles(states=[split.window // CHUNK, split.heads, N, P])
    frame.tiles(dstates=[split.heads, N, P])
    # Only sequences that are longer than a window use these, so they are numbered by position.
    edges = b * L // split.window + 1 if len(windows) > 1 else 0
    frame.shared("checkpoints", (edges, H, N, P))
    frame.shared("dB parts", (split.blocks, b, L, G, N))
    frame.shared("dC parts", (split.blocks, b, L, G, N))
    sizes = {name: prod(spec.shape) for name, spec in zip(results, problem.results, strict=True)}
    terms = dict.fromkeys(_SUMMED, split.blocks)
    if specs.D is not None:
        per_head = len(specs.D.shape) == 1
        terms["dD"] = rows * P if per_head else rows
        frame.shared("dD parts", (rows, H, P), "float64", (H * P, 1, H) if per_head else ())
    summed = [name for name in _SUMMED if name in results]
    for name in summed:
        frame.numbers(**{f"{name} size": sizes[name], f"{name} terms": terms[name]})

    sums = ceil_div(max(sizes[name] for name in summed), _SUMS_OF_A_TASK)
    return LayerLaunch(
        frame,
        [
            Pass(_save_window, split.tasks, split.grain, windows[:-1]),
            Pass(_reverse_window, split.tasks, split.grain, windows[::-1]),
            Pass(_add_parts, sums, grain=64),
        ],
        f"chunks of {CHUNK} tokens, recomputed from a state every {split.window}: "
        f"{split.tasks} tasks of {split.heads} heads, on {frame.workers} threads",
    )


def _checkpoint(s: Scope, task: Task, token: Value, h: Value) -> View:
    """Return the place of the state before a window. Once used, it holds that state's gradient."""
    edge = (task.batch * s.number("L") + token) / s.number("window_tokens")
    return s["checkpoints"][edge, task.first_head + h]


def _resume(s: Scope, task: Task, tiles: View, name: str, given: Value, token: Value) -> None:
    """Load a tile for each head: from an operand if `given`, else from the edge at `token`."""
    f = s.function
    with f.loop(0, task.heads) as h:
        with f.when(given):
            chunk.load_state(s, tiles[h], name, task.sequence, task.first_head + h)
        with f.when(~given):
            copy(tiles[h], _checkpoint(s, task, token, h), s.number("N"), s.number("P"))


def _advance_heads(s: Scope, task: Task, token: Value, states: View) -> None:
    """Take each head's state past a whole chunk."""
    count = s.function.word(CHUNK)
    copy(s.tile("Bt"), s["B"][task.batch, token:, task.group].T, s.number("N"), count)
    with s.function.loop(0, task.heads) as h:
        copy(s.tile("x"), s["x"][task.batch, token:, task.first_head + h], count, s.number("P"))
        chunk.load_rates(s, task.batch, token, task.first_head + h, count)
        grows = stepwise.grows(s, count)
        with s.function.when(grows):
            stepwise.advance(s, states[h], count)
        with s.function.when(~grows):
            chunk.accumulate_decays(s, 0, count)
            chunk.advance(s, states[h], 0, count)


def _save_window(s: Scope, number: Value) -> None:
    f, task = s.function, chunk.find_task(s, number, packed="indices" in s)
    states = s.tile("states")[0]
    with f.when(~task.is_last):
        _resume(s, task, states, "initial", task.is_first, task.begin)
        with f.loop(task.begin, task.end, CHUNK) as token:
            _advance_heads(s, task, token, states)
        with f.loop(0, task.heads) as h:
            copy(_checkpoint(s, task, task.end, h), states[h], s.number("N"), s.number("P"))


def _reverse_window(s: Scope, number: Value) -> None:
    f, task = s.function, chunk.find_task(s, number, packed="indices" in s)
    P, N, states, dstates = s.number("P"), s.number("N"), s.tile("states"), s.tile("dstates")
    with f.when(task.exists):
        chunks = (task.end - task.begin + (CHUNK - 1)) / CHUNK
        _resume(s, task, states[0], "initial", task.is_first, task.begin)
        with f.loop(1, chunks) as c:
            with f.loop(0, task.heads) as h:
                copy(states[c, h], states[c - 1, h], N, P)
            _advance_heads(s, task, task.begin + (c - 1) * CHUNK, states[c])

        _resume(s, task, dstates, "dfinal", task.is_last, task.end)
        if "D" in s:
            with f.when(task.is_last), f.loop(0, task.heads) as h, f.loop(0, P) as p:
                s["dD parts"][task.sequence, task.first_head + h, p].store(f.word(0))
        with f.loop(1, chunks + 1) as back:
            c = chunks - back
            reverse_chunk(s, task, task.begin + c * CHUNK, states[c], dstates)

        with f.loop(0, task.heads) as h:
            with f.when(~task.is_first):
                copy(_checkpoint(s, task, task.begin, h), dstates[h], N, P)
            if "dinitial" in s:
                with f.when(task.is_first):
                    copy(s["dinitial"][task.sequence, task.first_head + h], dstates[h].T, P, N)


def _add_parts(s: Scope, number: Value) -> None:
    """Each result is flat here, and its parts are a matrix with a row for each term."""
    f, start = s.function, number * _SUMS_OF_A_TASK
    for name in filter(s.__contains__, _SUMMED):
        size, one = s.number(f"{name} size"), f.word(1)
        out, parts = s[name].restrided(one), s[f"{name} parts"].restrided(size, one)
        stop = (start + _SUMS_OF_A_TASK).at_most(size)
        for first, last, lanes in (start, stop & -8, 8), ((stop & -8).at_least(start), stop, 0):
            with f.loop(first, last, lanes or 1) as i:
                running = Variable(f.constant(Type("float64", lanes), 0))
                with f.loop(0, s.number(f"{name} terms")) as term:
                    running.set(running.get()[0] + parts[term, i].load(lanes, "float64"))
                out[i].store(*running.get())
