"""Calls of built-in functions in a form that a framework can record, transform and replay."""

from collections.abc import Sequence
from typing import NamedTuple

import xscan
from xscan.contract import (
    Array,
    Described,
    Problem,
    ReduceProblem,
    ScanProblem,
    Shape,
    Spec,
    Traits,
)
from xscan.frontend.arguments import shape_of
from xscan.frontend.calls import run
from xscan.frontend.layers import state_sequence, state_step
from xscan.frontend.scans import state_recurrence
from xscan.frontend.ssd import run_layer
from xscan.layers.ssd.problem import BackwardOperands, BackwardProblem, SSDProblem, SSDSizes
from xscan.operators import DType

Arrays = Sequence[Array | None]


class Call(NamedTuple):
    """A function and its options. It holds no length, so it serves for symbolic shapes too.

    Its operands are those of the function's `Problem`, with scalars as 0-d arrays.
    """

    function: str
    dtype: DType = ""
    """Of the first result."""
    rank: int = 0
    """Of the shape that the inputs of a scan or reduction broadcast to."""
    axes: tuple[int, ...] = ()
    reverse: bool = False
    exclusive: bool = False
    include_initial: bool = False
    keepdims: bool = False
    softplus: bool = False
    limit: tuple[float, float] | None = None

    @classmethod
    def of(cls, problem: Problem) -> "Call | None":
        """Return the call that states a problem, or `None` if the operator is a user's."""
        if problem.function.startswith("associative"):
            return None
        call = cls(problem.function, problem.results[0].dtype)
        match problem:
            case ScanProblem():
                return call._replace(
                    rank=len(problem.shape),
                    axes=(problem.axis,),
                    reverse=problem.reverse,
                    exclusive=problem.exclusive,
                    include_initial=problem.include_initial,
                )
            case ReduceProblem():
                rank = len(problem.shape)
                return call._replace(rank=rank, axes=problem.axes, keepdims=problem.keepdims)
            case SSDProblem():
                return call._replace(softplus=problem.softplus, limit=problem.limit)
        return call

    @property
    def family(self) -> str:
        """`cumulative`, `reduction`, or the name of a function that is alone of its kind."""
        if self.function.startswith(("ssd", "segsum", "linear")):
            return self.function
        return "cumulative" if self.function.startswith("cumulative") else "reduction"

    @property
    def axis(self) -> int:
        """The axis of a scan."""
        return self.axes[0]

    def __call__(self, *operands: Array | None) -> Sequence[Array]:
        """Return the results, by way of the frontend."""
        match self.family:
            case "ssd":
                return run_layer(state_sequence, operands, (self.softplus, self.limit))
            case "ssd_step":
                return run_layer(state_step, operands, (self.softplus, self.limit, False))
            case "ssd_backward":
                return run(_state_backward, operands, ())
            case "linear_recurrence":
                return run(state_recurrence, operands, (self.axis, self.reverse, self.dtype))
            case "segsum":
                return (xscan.segsum(*operands),)
        function = getattr(xscan, self.function)
        typed = {} if self.function.endswith(("max", "min")) else {"dtype": self.dtype}
        if self.family == "reduction":
            whole = len(self.axes) == self.rank
            axis = None if whole else self.axis if len(self.axes) == 1 else self.axes
            return (function(*operands, axis=axis, keepdims=self.keepdims, **typed),)
        x, initial, segment_ids = operands
        y = function(
            x,
            axis=self.axis,
            include_initial=self.include_initial,
            exclusive=self.exclusive,
            reverse=self.reverse,
            initial=initial,
            segment_ids=segment_ids,
            **typed,
        )
        return (y,)


SSD_BACKWARD = Call("ssd_backward")
"""Takes `BackwardOperands`."""

DIFFERENTIATED = ("x", "step", "log_decay", "B", "C", "D", "state")
"""The operands of `SSD_BACKWARD` whose gradients it returns, if they are given."""


def _state_backward(traits: Traits, described: tuple[Described, ...]) -> Problem:
    operands = BackwardOperands[Described]._make(described)
    x: Shape = shape_of(operands.x)
    states = x[0] if operands.indices is None else shape_of(operands.indices)[0] - 1
    differentiated = (getattr(operands, name) for name in DIFFERENTIATED)
    return BackwardProblem(
        function="ssd_backward",
        operands=described,
        results=tuple(Spec(spec.shape, spec.dtype) for spec in differentiated if spec),
        sizes=SSDSizes._make((*x, *shape_of(operands.B)[2:], states)),
    )
