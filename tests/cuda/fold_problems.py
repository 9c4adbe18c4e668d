"""Products of integer matrices, which are exact in any grouping, for the schedules of elements.

They are stated as problems, since only gradients reach `shift` and `emit` through public calls.
"""

from functools import cache, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from xscan.conformance.checks import assert_equal
from xscan.conformance.layouts import DENSE, Layout, Placed
from xscan.contract import MapProblem, Position, ReduceProblem, ScanProblem, Spec, View
from xscan.operators import Operator
from xscan.operators.tracer import Trace, where


@cache
def matrix_operator(side, dtype, kind):
    """A scan's elements come with two positions, and are the identity unless both are positive."""
    cells = list(np.ndindex(side, side))

    def graph(function, matrices):
        trace = Trace()
        arguments = [{at: trace.argument(dtype) for at in cells} for _ in range(matrices)]
        return trace.graph(list(function(trace, *arguments)))

    def product(trace, a, b):
        return [reduce(add, (a[i, k] * b[k, j] for k in range(side))) for i, j in cells]

    def same(trace, a):
        return a.values()

    def masked(trace, a):
        inside = (trace.argument("int64") > 0) & (trace.argument("int64") > 0)
        return [where(inside, a[i, j], trace.value(int(i == j), dtype)) for i, j in cells]

    def emit(trace, earlier, own):
        return map(add, earlier.values(), masked(trace, own))

    lifts = {"map": (product, 2), "reduce": (same, 1)}
    return Operator(
        parameters=(),
        lift=graph(*lifts.get(kind, (masked, 1))),
        combine=graph(product, 2),
        finish=graph(same, 1),
        seed=graph(same, 1) if kind == "emit" else None,
        emit=graph(emit, 2) if kind == "emit" else None,
    )


def running_products(x):
    x, distance = x.copy(), 1
    while distance < len(x):
        x[distance:], distance = x[:-distance] @ x[distance:], 2 * distance
    return x


class Products(NamedTuple):
    kind: str
    """`scan`; `emit`, a seeded exclusive scan that adds each element; `reduce`; or `map`, whose
    second factor is broadcast along `axes`."""
    side: int
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    schedule: str
    """A part of what `explain` says on an H100."""
    dtype: str = "uint32"
    layout: Layout = DENSE
    reverse: bool = False
    shift: int = 0

    def arrays(self):
        def draw(shape):
            values = np.random.default_rng(0).integers(0, 100, (*shape, self.side, self.side))
            return (2 * values + np.eye(self.side, dtype=int)).astype(self.dtype)  # Invertible.

        return draw(self.shape), draw(self.kept) * 3

    @property
    def kept(self):
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape))

    def problem(self, specs):
        def views(slot, shape, shift=0):
            return tuple(View(slot, shape, at, shift) for at in np.ndindex(self.side, self.side))

        shape = self.kept if self.kind == "reduce" else self.shape
        common = {
            "function": self.kind,
            "operands": specs,
            "results": (Spec((*shape, self.side, self.side), self.dtype, specs[0].device),),
            "operator": matrix_operator(self.side, self.dtype, self.kind),
            "shape": self.shape,
            "element_ndims": (2,),
        }
        first, second = views(0, self.shape, self.shift), views(1, self.kept)
        if self.kind == "map":
            return MapProblem(**common, inputs=first + second)
        if self.kind == "reduce":
            return ReduceProblem(**common, inputs=first, axes=self.axes, keepdims=True)
        (axis,) = self.axes
        along = [int(other == axis) for other in range(len(shape))]
        shift = -self.shift if self.reverse else self.shift
        ends = (
            Position(tuple(along), 1 + shift),
            Position(tuple(-n for n in along), shape[axis] - shift),
        )
        seeded = {"exclusive": True, "seeds": second} if self.kind == "emit" else {}
        return ScanProblem(**common, inputs=first + ends, axis=axis, reverse=self.reverse, **seeded)

    def expected(self):
        x, other = self.arrays()
        if self.kind == "map":
            return x @ other
        x, other = (np.moveaxis(each, self.axes, range(len(self.axes))) for each in (x, other))
        if self.kind == "reduce":
            total = running_products(x.reshape(-1, *x.shape[len(self.axes) :]))[-1]
            return total.reshape(*self.kept, self.side, self.side)
        order = slice(None, None, -1 if self.reverse else 1)
        identity = np.broadcast_to(np.eye(self.side, dtype=self.dtype), other.shape)
        x = np.concatenate([identity, x[order], identity])[1 + self.shift :][: len(x)]
        if self.kind == "emit":
            y = running_products(np.concatenate([other, x[:-1]])) + x
        else:
            y = running_products(x)
        return np.moveaxis(y[order], 0, self.axes[0])

    def plan(self, target, backend):
        x, other = self.arrays()
        operands = target.put((Placed(x, self.layout), other))
        return backend.plan(self.problem(tuple(map(backend.describe, operands)))), operands

    def check(self, target):
        plan, operands = self.plan(target, target.backend)
        assert_equal(target.get(plan(operands, ())[0]), self.expected())

    def explain(self, target):
        plan, operands = self.plan(target, target.adapter)
        return plan.explain(operands, ())
