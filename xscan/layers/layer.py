"""A layer's declaration, and the two functions that come of it: over a sequence, and one step."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias

import numpy as np

from xscan import dispatch
from xscan.arrayapi.space import Space
from xscan.contract import Adapter, Array, Described, LayerProblem, Problem, Spec, Traits
from xscan.frontend import calls, fallback
from xscan.frontend.annotations import ArrayT
from xscan.frontend.arguments import given
from xscan.frontend.function import Arrays, Call
from xscan.layers import backward, steps
from xscan.layers.axes import Axes, NamedAxes
from xscan.layers.transitions import Transitions
from xscan.operators import dtypes

Form: TypeAlias = Callable[[Space, Any, Sequence[Any]], Sequence[Array]]
"""Computes `y` and the final states in Array API calls, from a problem and its operands."""


class LayerResult(NamedTuple, Generic[ArrayT]):
    """What a layer and its step return."""

    y: ArrayT
    """The output, with the shape and dtype of the input."""
    state: ArrayT
    """The state after the last token, in float32 unless the input is float64.

    A convolution's is its last inputs, and has their dtype.
    """


class Options(NamedTuple):
    """The options of a call."""

    own: tuple[Any, ...] = ()
    """The layer's own, as plain Python values."""
    inplace: bool = False


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Layer(NamedAxes):
    """A layer or its step. The last two operands are the state and the indices."""

    y: str
    declared: tuple[str, ...]
    """As in `LayerProblem`."""
    form: Form
    step: bool = False
    transitions: Transitions | None = None
    holds_inputs: bool = False

    out_name = "state (with inplace=True)"

    def apply(
        self, operands: Sequence[Any], own: Any = (), inplace: bool = False
    ) -> LayerResult[Any]:
        """Run, for a public function.

        Args:
            operands: In the declared order, then `initial_state` and `cu_seqlens`, or for a step
                `state` and `state_indices`.
            own: Plain values, which become `problem.options`.
            inplace: As a step was given it.
        """
        out = (None, operands[-2]) if inplace else ()
        run = calls.run if operands[-1] is None else Layer.run
        return LayerResult(*run(self, operands, (own, inplace), out))

    def run(self, operands: Sequence[Any], options: Any, out: Arrays = ()) -> Sequence[Array]:  # type: ignore[override]
        """Run with the indices uploaded if they are a list, and checked if they are on the host."""
        if operands[-1] is None or calls.under_dynamo():
            return calls.run(self, operands, options, out)
        (*floats, indices), host = operands, None
        if isinstance(indices, list | tuple):
            indices = host = np.asarray(indices) if indices else np.zeros(0, np.int64)
            if host.dtype.kind not in "iu":
                name = list(self.operands)[-1]
                raise TypeError(f"{name} has dtype {host.dtype}, but must be integers")
            if owner := dispatch.adapter_for(floats[0]):
                indices = owner.upload(host, floats[0])

        def check(adapter: Adapter, problem: Problem) -> None:
            values = host
            if values is None:
                values = adapter.peek(indices) if dispatch.adapter_for(indices) else indices
            self.check(problem, (*floats, values))

        return calls.run(self, (*floats, indices), options, out, check)

    def result_axes(self, axes: Mapping[str, Axes]) -> Sequence[Axes]:
        """Return the axes of `y` and of the state."""
        return axes[self.y], tuple(list(self.operands.values())[-2].split())

    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        """Check a call, and state its problem."""
        own, inplace = options
        if self.step and operands[-1] and not inplace:
            raise ValueError("state_indices is given, but needs inplace=True")
        sizes, dtype = self.checked_sizes(operands), self.named(operands)[self.y].dtype
        call = Call(self, Options(own))
        y, state = self.shapes(call, [getattr(each, "shape", None) for each in operands])
        held = dtype if self.holds_inputs else dtypes.computed_as(dtype)
        held = given(operands[-2], "state").dtype if inplace else held
        return self.problem.of(
            function=self.name,
            operands=operands,
            results=(Spec(y, dtype), Spec(state, held)),
            call=call,
            names=tuple(self.operands),
            declared=self.declared,
            axes=tuple(sizes.items()),
            options=own,
            step=self.step,
            form=self.form,
        )

    plan = staticmethod(fallback.plan)


def _from_a_state(
    form: Form, y: int, space: Space, problem: LayerProblem, operands: Sequence[Any]
) -> Sequence[Array]:
    """Call a form with initial states, and only if there are tokens."""
    *floats, state, offsets = operands
    if state is None:
        state = space.xp.broadcast_to(space.full((), 0.0, problem.real), problem.results[1].shape)
    if 0 in floats[y].shape[:2]:
        return floats[y], state
    return form(space, problem, (*floats, state, offsets))


def declare(
    name: str,
    *,
    operands: Mapping[str, str],
    optional: Collection[str] = (),
    y: str,
    state: str,
    holds_inputs: bool = False,
    heads: str,
    form: Form,
    step_form: Form | None = None,
    adjoint: tuple[str, backward.Composed] | None = None,
    transitions: Transitions | None = None,
    problem: type[LayerProblem] = LayerProblem,
) -> tuple[Layer, Layer]:
    """Declare a layer, and return it and its step, which has no `L`.

    Args:
        name: That of the public function. The step's has `_step` after it.
        operands: The axes of each float operand but the state: `"b L H P"`, or choices that differ
            in rank, `"H | H P"`. `b` is the batch and `L` the length, which lead those of `y`.
            `rows` and `offsets` are reserved.
        optional: Those that may be `None`.
        y: The operand whose shape and type the output has.
        state: The axes of one sequence's state.
        holds_inputs: Whether the state has the type of `y`, rather than the one computed in.
        heads: The axis along which the layer is independent, then any that count its groups.
            `vmap` may join its axis to these.
        form: Runs where a backend has no kernels. Its operands have at least one token, and
            end with the initial states and `cu_seqlens`, which may be `None`.
        step_form: Likewise for one token, and a state with a row for each of the batch. By default
            it is `form` on a sequence of one.
        adjoint: The name of the backward pass, and what runs where a backend has no kernels for it.
            By default those are `NAME_backward`, and the framework's derivative of `form`.
        transitions: Lets Dask run the chunks of one sequence side by side, and not in turn.
        problem: A subclass may name the sizes and options for the backends, and check more.
    """
    axes = {axis for each in operands.values() for axis in each.split()}
    used = {*state.replace("-1", "").split(), *heads.split()}
    if unknown := ({y, *optional} - operands.keys()) | (used - axes):
        raise ValueError(f"{name} names {sorted(unknown)}, but no operand is or has that")
    if operands[y].split()[:2] != ["b", "L"]:
        raise ValueError(f"the axes of {name}'s {y} are {operands[y]!r}, but must start with b L")
    common: Any = {"y": y, "heads": tuple(heads.split()), "problem": problem}
    common["holds_inputs"], rows = holds_inputs, f"rows {state}"
    common["declared"] = *operands.values(), rows, "indices", operands[y], rows
    backward_name, composed = adjoint or (f"{name}_backward", None)
    sequence = Layer(
        name=name,
        operands={**operands, "initial_state": rows, "cu_seqlens": "offsets"},
        optional={*optional, "initial_state", "cu_seqlens"},
        form=partial(_from_a_state, form, list(operands).index(y)),
        gradient=partial(backward.by_whole, backward_name),
        transitions=transitions,
        **common,
    )
    backward.whole(sequence, y, backward_name, composed)
    per_token = tuple("L" in axes.split() for axes in sequence.operands.values())
    without_length = {
        name: " ".join(axis for axis in axes.split() if axis != "L")
        for name, axes in operands.items()
    }
    return sequence, Layer(
        name=f"{name}_step",
        operands={**without_length, "state": rows, "state_indices": "b"},
        optional={*optional, "state_indices"},
        form=partial(steps.pooled, step_form or partial(steps.as_sequence, form, per_token)),
        gradient=partial(steps.gradient, sequence, per_token),
        step=True,
        **common,
    )
