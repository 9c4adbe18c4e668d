"""What a worker runs for a scan, a reduction or a map: an operator, or a part of it, on a block."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np

from xscan.contract import (
    Adapter,
    Array,
    ByLabels,
    ByWindow,
    Described,
    FoldProblem,
    GroupProblem,
    Plan,
    Position,
    ReduceProblem,
    ScanProblem,
    Shape,
    Spec,
    View,
)
from xscan.contract.groups import Grouping
from xscan.frontend.function import REGISTRY
from xscan.frontend.operands import describe
from xscan.interop.dask.chunks import Block, Span, unknown_size

State: TypeAlias = Sequence[Array]
"""The members of an operator's state, at the problem's rank. Over no element they are empty."""


def along(arrays: Sequence[Array], axis: int, which: Any) -> list[Array]:
    """Index each array along one axis."""
    return [x[(*[slice(None)] * axis, which)] for x in arrays]


@dataclass(frozen=True)
class Pass:
    """A problem that takes its sizes from the arrays that it is called with.

    Its views number those arrays, and their shapes only say where they broadcast.
    """

    pickled: bytes
    """The problem, in a form that is quick to send and to look up however large its operator."""
    scalars: tuple[np.generic, ...]

    def __call__(
        self, arrays: Sequence[Array], block: Sequence[Span] = (), by: Grouping | None = None
    ) -> State:
        """Run on arrays of the problem's rank, then any offsets or labels that `by` stands for.

        `block` tells what the arrays cannot, such as a position.
        """
        adapter, operands, described = describe([*arrays, *self.scalars])
        return _plan(self.pickled, adapter, described, tuple(block), by)(operands, ())

    def total(self, arrays: Sequence[Array], block: Sequence[Span] = ()) -> State:
        """Reduce to a state, which is empty along the first of the axes if there is no element."""
        if not all(x.size for x in arrays):
            problem = _problem(self.pickled)
            shape = list(_shape(problem, [x.shape for x in arrays], block))
            if not all(shape[axis] for axis in problem.axes):
                for axis in problem.axes:
                    shape[axis] = int(axis != problem.axes[0])
                return [np.zeros_like(arrays[0], t, shape=shape) for t in problem.operator.outputs]
        return self(arrays, block)

    def join(self, *states: State) -> State:
        """Reduce states that follow each other along the first of the axes."""
        axis = _problem(self.pickled).axes[0]
        return self.total([np.concatenate(members, axis) for members in zip(*states, strict=True)])


_problem = lru_cache(maxsize=256)(pickle.loads)


@lru_cache(maxsize=256, typed=True)  # Groupings of two kinds may be equal as tuples.
def _plan(
    pickled: bytes,
    adapter: Adapter,
    described: tuple[Described, ...],
    block: Block,
    by: Grouping | None,
) -> Plan:
    problem: FoldProblem = _problem(pickled)
    rank = len(problem.shape)
    shapes = [each.shape for each in described if isinstance(each, Spec)]
    shape = _shape(problem, shapes, block)

    def placed(source: Any) -> Any:
        if isinstance(source, View):
            return source._replace(shape=shapes[source.slot][:rank])
        return _placed(source, block)

    problem = replace(
        problem,
        operands=described,
        shape=shape,
        inputs=tuple(map(placed, problem.inputs)),
        parameters=tuple(range(len(shapes), len(described))),
    )
    sizes = list(shape)
    match problem:
        case ScanProblem():
            problem = replace(problem, seeds=tuple(map(placed, problem.seeds)))
            sizes[problem.axis] += problem.include_initial
        case GroupProblem():
            assert by is not None
            problem = replace(problem, by=by)
            if isinstance(problem.by, ByLabels) and shapes[-1] != (shape[problem.axis],):
                raise unknown_size(f"matching chunks of sizes {shape[problem.axis], *shapes[-1]}")
            if not (problem.scans or isinstance(problem.by, ByWindow)):
                sizes[problem.axis] = problem.by.groups
        case ReduceProblem():
            if problem.operator.empty is None and not all(shape[axis] for axis in problem.axes):
                raise ValueError(
                    f"the input is empty along axis {problem.axes}, "
                    f"but {problem.function} needs an element"
                )
            kept = (axis for axis in range(rank) if problem.keepdims or axis not in problem.axes)
            sizes = [1 if axis in problem.axes else shape[axis] for axis in kept]
    results = tuple(
        Spec((*sizes, *spec.shape[len(spec.shape) - ndim :]), spec.dtype, problem.device)
        for spec, ndim in zip(problem.results, problem.element_ndims or repeat(0), strict=False)
    )
    return REGISTRY[problem.function].plan(adapter, replace(problem, results=results))


def _shape(problem: FoldProblem, shapes: Sequence[Shape], block: Sequence[Span]) -> Shape:
    """Return the shape of the block that arrays of these shapes are the operands of."""
    sources = problem.inputs + (problem.seeds if isinstance(problem, ScanProblem) else ())
    views = [view for view in sources if isinstance(view, View)]
    shape = []
    for axis in range(len(problem.shape)):
        sizes = {shapes[view.slot][axis] for view in views if view.shape[axis] != 1}
        if len(sizes) > 1:
            raise unknown_size(f"matching chunks of sizes {sorted(sizes)}")
        shape.append(sizes.pop() if sizes else (block[axis].size or 0) if block else 1)
    return tuple(shape)


def _placed(position: Position, block: Block) -> Position:
    offset = sum(weight * span.start for weight, span in zip(position.weights, block, strict=True))
    return position._replace(start=position.start + offset)
