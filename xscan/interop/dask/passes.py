"""What a worker runs for a scan or a reduction: one operator, or a part of it, on one block."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from xscan.contract import Adapter, Array, FoldProblem, Plan, Problem, ScanProblem, Spec, View
from xscan.frontend.operands import describe
from xscan.operators import DType, Graph, Operator
from xscan.operators.tracer import Trace


def precise(operator: Operator) -> Operator:
    """Return the form of an operator whose state travels between blocks."""
    return operator.wide or operator


def totalling(operator: Operator) -> Operator:
    """Return the operator that reduces a block's elements to the state that travels."""
    unseeded = replace(operator.unfinished(), seed=None)
    if operator.wide is None:
        return unseeded
    finish = _casts(operator.state, operator.wide.state)
    return replace(unseeded, finish=finish, wide=totalling(operator.wide))


def continuing(operator: Operator) -> Operator:
    """Return the operator that scans a block from the state that travelled to it."""
    if operator.wide is None:
        return operator.carried()
    seed = _casts(operator.wide.state, operator.state)
    return replace(operator, seed=seed, wide=operator.wide.carried())


def _casts(sources: Sequence[DType], targets: Sequence[DType]) -> Graph:
    trace = Trace()
    arguments = [trace.argument(dtype) for dtype in sources]
    return trace.graph([x.astype(dtype) for x, dtype in zip(arguments, targets, strict=True)])


@dataclass(frozen=True)
class Pass:
    """A problem that is complete but for its arrays. It holds only numbers, so it pickles."""

    problem: FoldProblem
    """Each `View` among its inputs stands for the next array. Its operands are not read."""
    scalars: tuple[np.generic, ...]

    def __call__(self, inputs: Sequence[Array], seeds: Sequence[Array] = ()) -> tuple[Array, ...]:
        """Run on arrays of the problem's rank, with their own backend."""
        arrays = [*inputs, *seeds]
        adapter, operands, described = describe([*arrays, *self.scalars])
        views = (View(slot, x.shape) for slot, x in enumerate(arrays))
        problem = replace(
            self.problem,
            operands=described,
            inputs=tuple(next(views) if type(x) is View else x for x in self.problem.inputs),
            parameters=tuple(range(len(arrays), len(operands))),
        )
        if isinstance(problem, ScanProblem):
            problem = replace(problem, seeds=tuple(views))
        return tuple(_plan(adapter, problem)(operands, ()))

    def join(self, earlier: Sequence[Array], later: Sequence[Array]) -> tuple[Array, ...]:
        """Run with `earlier` as the seeds. On a scan of length one, that combines two states."""
        return self(later, earlier)


@lru_cache(maxsize=256)
def _plan(adapter: Adapter, problem: Problem) -> Plan:
    results = tuple(Spec(result.shape, result.dtype, problem.device) for result in problem.results)
    return adapter.plan(replace(problem, results=results))
