"""The backward pass of any layer, in three passes.

The first saves the state before each window. The second takes the windows from last to first: it
makes the state before each chunk again, and goes back through the chunks. The third adds up what
several tasks found for the same element of a gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xscan.contract import Launch, LayerProblem
from xscan_numpy.ir import Value
from xscan_numpy.layers import partition
from xscan_numpy.layers.frame import Frame, LayerLaunch, Pass, Scope
from xscan_numpy.layers.parts import Parts
from xscan_numpy.layers.recurrence import (
    Advance,
    Recurrence,
    by_row,
    named_specs,
    real_type,
    weight_rows,
)
from xscan_numpy.layers.tasks import Chunk, Strip, Task, chunk_at, chunk_count, find_task, strips
from xscan_numpy.layers.views import View, clear, copy


@dataclass(frozen=True, eq=False, kw_only=True)
class Adjoint:
    """How to go back through a layer. The gradient of a weight `A` gathers in the tile `dA`."""

    layer: Recurrence
    declare: Callable[[Frame, Any, partition.Sizes, Parts], None]
    """Adds what the two functions below need, beyond what the layer does."""
    advance: Advance
    """Writes no result."""
    reverse: Callable[[Scope, Chunk, View, View], None]
    """From the states before a chunk, which it may spoil, takes their gradients back before it."""
    takes_notes: bool = False
    """Whether `advance` fills `notes` for `reverse`, and so must see a window's last chunk too."""

    def plan(self, problem: LayerProblem) -> Launch:
        """Schedule the backward pass."""
        sizes, specs = self.layer.sizes(problem, real_type(problem)), named_specs(problem)
        split = partition.backward(sizes)
        frame, windows = self.layer.frame(problem, sizes, split), split.windows(sizes)
        state, parts = (sizes.N, sizes.width), Parts(frame, specs, split.blocks)
        self.declare(frame, problem, sizes, parts)
        chunks = split.window // sizes.chunk
        frame.tiles(states=[chunks + self.takes_notes, split.strips, *state])
        if self.takes_notes:
            frame.tiles(notes=[chunks, split.strips, sizes.tokens, sizes.width])
        frame.tiles(dstates=[split.strips, *state])
        for name in self.layer.weights:
            if spec := specs[name]:
                frame.tiles(**{f"d{name}": [split.strips, weight_rows(spec), sizes.width]})
                parts.totals(f"d{name}", (sizes.states, *spec.shape))
        # Only sequences that are longer than a window use these, so they are numbered by position.
        edges = sizes.batch * sizes.length // split.window + 1 if len(windows) > 1 else 0
        frame.shared("checkpoints", (edges, sizes.groups * sizes.group_strips, *state))
        return LayerLaunch(
            frame,
            [
                Pass(self._save_window, split.tasks, split.grain, windows[:-1]),
                Pass(self._reverse_window, split.tasks, split.grain, windows[::-1]),
                parts.added(),
            ],
            f"chunks of {sizes.tokens} tokens, recomputed from a state every {split.window}: "
            f"{split.tasks} tasks of {split.strips} strips of {sizes.width} columns, "
            f"on {frame.workers} threads",
        )

    def _save_window(self, s: Scope, number: Value) -> None:
        f, task, states = s.function, find_task(s, number), s.tile("states")[0]
        with f.when(~task.is_last):
            with strips(s, task) as strip:
                self.layer.load_weights(s, strip)
                self._resume(s, task, strip, states, "initial", task.is_first, task.begin)
            with f.loop(0, chunk_count(s, task)) as c:
                self.advance(s, chunk_at(s, task, c), states)
            with strips(s, task) as strip:
                _move(s, _checkpoint(s, task, strip, task.end), states[strip.number])

    def _reverse_window(self, s: Scope, number: Value) -> None:
        f, task = s.function, find_task(s, number)
        states, dstates, chunks = s.tile("states"), s.tile("dstates"), chunk_count(s, task)
        weights = [name for name in self.layer.weights if name in s]
        with f.when(task.exists):
            with strips(s, task) as strip:
                self.layer.load_weights(s, strip)
                self._resume(s, task, strip, states[0], "initial", task.is_first, task.begin)
                self._resume(s, task, strip, dstates, "dfinal", task.is_last, task.end)
                for name in weights:
                    clear(s.tile(f"d{name}")[strip.number], s.number(f"{name} rows"), strip.width)
            with f.loop(1, chunks + self.takes_notes) as c:
                with f.loop(0, task.strips) as h:
                    _move(s, states[c, h], states[c - 1, h])
                self.advance(s, chunk_at(s, task, c - 1), states[c])
            with f.loop(1, chunks + 1) as back:
                self.reverse(s, chunk_at(s, task, chunks - back), states[chunks - back], dstates)
            with strips(s, task) as strip:
                dstate = dstates[strip.number]
                with f.when(~task.is_first):
                    _move(s, _checkpoint(s, task, strip, task.begin), dstate)
                if "dinitial" in s:
                    with f.when(task.is_first):
                        strip.write(self.layer.state(s, "dinitial", task), dstate, s.number("N"))
                for name in weights:
                    _add_to_total(s, task, strip, name)

    def _resume(
        self, s: Scope, task: Task, strip: Strip, tiles: View, name: str, given: Value, token: Value
    ) -> None:
        """Load a strip's tile: from an operand if `given`, else from the edge at `token`."""
        with s.function.when(given):
            self.layer.load(s, tiles[strip.number], name, task, strip)
        with s.function.when(~given):
            _move(s, tiles[strip.number], _checkpoint(s, task, strip, token))


def notes(s: Scope, chunk: Chunk, strip: Strip) -> View:
    """Return a tile with a row for each token, which lasts for the window."""
    return s.tile("notes")[
        (chunk.token - chunk.task.begin) / s.number("chunk_tokens"), strip.number
    ]


def _checkpoint(s: Scope, task: Task, strip: Strip, token: Value) -> View:
    """Return the place of the state before a window. Once used, it holds that state's gradient."""
    edge = (task.batch * s.number("L") + token) / s.number("window_tokens")
    return s["checkpoints"][edge, task.first_strip + strip.number]


def _move(s: Scope, target: View, state: View) -> None:
    copy(target, state, s.number("N"), s.number("width"))


def _add_to_total(s: Scope, task: Task, strip: Strip, weight: str) -> None:
    f, found = s.function, s.tile(f"d{weight}")[strip.number]
    total = strip.of(by_row(s[f"d{weight} parts"][task.row]))
    with f.loop(0, s.number(f"{weight} rows")) as i, f.loop(0, strip.columns) as j:
        total[i, j].add(found[i, j].load())
