"""One token: a single pass over the state, where it lies."""

import math

from xscan.contract import Launch
from xscan.layers.ssd.problem import SSDProblem
from xscan_numpy.ir import Type, Value, Variable, mad
from xscan_numpy.layers import partition
from xscan_numpy.layers.forward import skip_step
from xscan_numpy.layers.frame import LayerLaunch, Pass, Scope
from xscan_numpy.layers.recurrence import Recurrence
from xscan_numpy.layers.ssd import common
from xscan_numpy.layers.tasks import Chunk, find_task
from xscan_numpy.layers.views import copy, panel, total


def plan(layer: Recurrence, problem: SSDProblem) -> Launch:
    """Schedule one token."""
    sizes = layer.sizes(problem, problem.real)
    split = partition.step(sizes)
    frame = layer.frame(problem, sizes, split)
    return LayerLaunch(
        frame,
        [Pass(_run_head, split.tasks, split.grain)],
        f"one pass over the states of {split.tasks} heads, on {frame.workers} threads",
    )


def _run_head(s: Scope, number: Value) -> None:
    f, task = s.function, find_task(s, number)
    token, head = Chunk(task, f.word(0), f.word(1)), task.first_strip
    with f.when(task.exists):
        for name in "BC":
            copy(s.tile(name).repeated(), token.shared(s[name]), 1, s.number("N"))
        common.load_inputs(s, token, head)
        _update_state(s, task.row, head)
        common.write_y(s, token, head)
    skip_step(s, task)


def _update_state(s: Scope, slot: Value, head: Value) -> None:
    """Also leave `state @ C` in the tile `y`."""
    f, real, N, lanes = s.function, s.real, s.number("N"), panel(s.real) // 2
    before, after = s["initial"][slot, head], s["final"][slot, head]
    x, y, B, C = s.tile("x")[0], s.tile("y")[0], s.tile("B"), s.tile("C")
    step, decay = s.tile("step").load(), s.tile("decay").load(dtype=real)
    forgets = s.tile("log_decay").load().equals(-math.inf)
    contiguous = before.strides[1].equals(1) & after.strides[1].equals(1)
    overflows = decay.equals(math.inf)
    whole = (contiguous & ~forgets & ~overflows).where(N & -lanes, 0)

    with f.loop(0, s.number("P")) as p:
        weight = step * x[p].load()

        def update(start: Value | int, stop: Value, width: int) -> Value:
            dot = Variable(f.constant(Type(real, width), 0))
            with f.loop(start, stop, width or 1) as n:
                old = before[p, n].load(width, real)
                added = weight * B[n].load(width)
                new = mad(old, decay, added)
                if not width:
                    new = (forgets | overflows & old.equals(0)).where(added, new)
                after[p, n].store(new)
                dot.set(mad(new, C[n].load(width), *dot.get()))
            return dot.get()[0]

        y[p].store(total(update(0, whole, lanes)) + update(whole, N, 0))
