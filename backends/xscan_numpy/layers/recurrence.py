"""What a layer tells the passes that all layers share, and the frame that they start from.

A task keeps its states in the tile `states`, as an `N` by `width` matrix for each strip, so that
vectors run along a head's columns. The layer says how a chunk of tokens changes them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from xscan.contract import LayerProblem, Spec, element_strides
from xscan.operators import DType
from xscan.operators.dtypes import computed_as
from xscan_numpy import pool
from xscan_numpy.ir import Value
from xscan_numpy.layers.frame import Frame, Scope
from xscan_numpy.layers.partition import Partition, Sizes
from xscan_numpy.layers.tasks import Chunk, Strip, Task, declare_tasks
from xscan_numpy.layers.views import View, clear

Advance: TypeAlias = Callable[[Scope, Chunk, View], None]
"""Writes the code that takes a task's states past a chunk."""

_RENAMED = {"initial_state": "initial", "state": "initial", "dstate": "dfinal"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Recurrence:
    """A layer. A scope has its operands by name, and its states as `initial` and `final`."""

    sizes: Callable[[Any, DType], Sizes]
    """From the problem, and the type to compute in."""
    declare: Callable[[Frame, Any, Sizes], None]
    """Adds the numbers and tiles of `run`, given the problem. One tile is `y`, a strip wide."""
    run: Advance
    """Also writes `y`."""
    step: Callable[[Scope, Chunk, Value, View, View], None] | None = None
    """Takes a head past one token, from its state and into its next where they lie, with `N` first.

    By default a step is a sequence of one token.
    """
    weights: tuple[str, ...] = ()
    """Operands with a number or a row for each channel. Each waits in a tile, as the states do."""
    state_axis: int = -1
    """Where `N` is among the axes of one sequence's state."""

    def state(self, s: Scope, name: str, task: Task) -> View:
        """Return a sequence's state, or its gradient, with `N` first."""
        state = s[name][task.row]
        strides = list(state.strides)
        return state.restrided(strides.pop(self.state_axis), *strides)

    def load(self, s: Scope, tile: View, name: str, task: Task, strip: Strip) -> None:
        """Read a strip's state, which is zero if it was not given."""
        if name in s:
            strip.read(tile, self.state(s, name, task), s.number("N"))
        else:
            clear(tile, s.number("N"), strip.width)

    def load_weights(self, s: Scope, strip: Strip) -> None:
        """Fill a strip's part of the weights' tiles."""
        for name in filter(s.__contains__, self.weights):
            strip.read(s.tile(name)[strip.number], by_row(s[name]), s.number(f"{name} rows"))

    def frame(self, problem: LayerProblem, sizes: Sizes, split: Partition) -> Frame:
        """Declare the operands and results, and what the layer adds."""
        specs = named_specs(problem)
        frame = Frame(real_type(problem), len(specs), split.workers(pool.threads()))
        for slot, (name, spec) in enumerate(specs.items()):
            if spec is not None:
                strides = list(element_strides(spec))
                if problem.lacks_length(slot):
                    strides.insert(1, 0)
                frame.buffer(name, slot, spec.dtype, strides)
                if name in self.weights:
                    frame.numbers(**{f"{name} rows": weight_rows(spec)})
                    frame.tiles(**{name: [split.strips, weight_rows(spec), sizes.width]})
        declare_tasks(frame, sizes, split)
        self.declare(frame, problem, sizes)
        return frame


def named_specs(problem: LayerProblem) -> dict[str, Spec | None]:
    """Return each operand and result. The gradient of `x` is `dx`."""
    names = [_RENAMED.get(name, name) for name in problem.names]
    specs: dict[str, Any] = dict(zip(names, problem.operands, strict=True))
    results = ["y", "final"]
    if "dy" in specs:
        others = "dy", "dfinal", "cu_seqlens"
        results = [f"d{name}" for name in names if specs[name] and name not in others]
    return specs | dict(zip(results, problem.results, strict=True))


def real_type(problem: LayerProblem) -> DType:
    """Return the type to compute in. That of a backward pass is its forward pass's."""
    dy = named_specs(problem).get("dy")
    return computed_as(dy.dtype) if dy else problem.real


def weight_rows(weight: Spec) -> int:
    """Return how many numbers a weight has for each channel."""
    return (*weight.shape, 1)[1]


def by_row(weight: View) -> View:
    """Return a weight with the channels last."""
    return weight.T if len(weight.strides) == 2 else weight.repeated()
