"""The forward pass and the step of any layer."""

from dataclasses import dataclass

from xscan.contract import Launch, LayerProblem
from xscan_numpy import pool
from xscan_numpy.ir import Value
from xscan_numpy.layers import partition
from xscan_numpy.layers.frame import LayerLaunch, Pass, Scope
from xscan_numpy.layers.recurrence import Recurrence
from xscan_numpy.layers.tasks import Chunk, Task, chunk_at, chunk_count, find_task, strips
from xscan_numpy.layers.views import clear


def plan(layer: Recurrence, problem: LayerProblem) -> Launch:
    """Schedule a whole sequence, or one token."""
    sizes = layer.sizes(problem, problem.real)
    split = partition.step(sizes) if problem.step else partition.forward(sizes, pool.threads())
    frame = layer.frame(problem, sizes, split)
    if problem.step and layer.step:
        return LayerLaunch(
            frame,
            [Pass(_StepHead(layer), split.tasks, split.grain)],
            f"the states of {split.tasks} heads where they lie, on {frame.workers} threads",
        )
    frame.tiles(states=[split.strips, sizes.N, sizes.width])
    return LayerLaunch(
        frame,
        [Pass(_RunWindow(layer), split.tasks, split.grain, split.windows(sizes))],
        f"chunks of {sizes.tokens} tokens: {split.tasks} tasks of {split.strips} strips of "
        f"{sizes.width} columns for each {split.window} tokens, on {frame.workers} threads",
    )


@dataclass(frozen=True)
class _RunWindow:
    """Between windows, the states wait in the result."""

    layer: Recurrence

    def __call__(self, s: Scope, number: Value) -> None:
        f, layer, task, states = s.function, self.layer, find_task(s, number), s.tile("states")
        with f.when(task.exists):
            with strips(s, task) as strip:
                layer.load_weights(s, strip)
                for name, wanted in ("initial", task.is_first), ("final", ~task.is_first):
                    with f.when(wanted):
                        layer.load(s, states[strip.number], name, task, strip)
            with f.loop(0, chunk_count(s, task)) as c:
                layer.run(s, chunk_at(s, task, c), states)
            with strips(s, task) as strip:
                strip.write(layer.state(s, "final", task), states[strip.number], s.number("N"))
        _skip_step(s, task)


@dataclass(frozen=True)
class _StepHead:
    """A task is one strip, and that is a whole head."""

    layer: Recurrence

    def __call__(self, s: Scope, number: Value) -> None:
        f, task = s.function, find_task(s, number)
        token, head = Chunk(task, f.word(0), f.word(1)), task.first_strip
        before, after = (self.layer.state(s, name, task)[:, head] for name in ("initial", "final"))
        assert self.layer.step
        with f.when(task.exists):
            self.layer.step(s, token, head, before, after)
        _skip_step(s, task)


def _skip_step(s: Scope, task: Task) -> None:
    """Write a `y` of zeros if a step has no slot in the pool."""
    if "state_indices" in s:
        with s.function.when(~task.exists), strips(s, task) as strip:
            clear(s.tile("y"), 1, strip.width)
            strip.write(s["y"][task.batch], s.tile("y"), 1)
