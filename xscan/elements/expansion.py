"""From programs to graphs of single numbers, which the backends compile."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xscan.contract import Shape
from xscan.elements.captures import Constant, Source
from xscan.elements.program import WEAK, Programs, Type, Walk, trace_elementwise
from xscan.operators import DType, Graph, dtypes
from xscan.operators.tracer import Trace, Traced, apply, primitive, where

MAX_STATE = 128
MAX_OPERATIONS = 16_384
MAX_MOVED = 256
"""The numbers that are read for one position, and those that are written."""

Numbers: TypeAlias = NDArray[np.object_]
"""An element, as an array of traced numbers."""


def excess(programs: Programs) -> str | None:
    """Name the limit on what is compiled that an operator passes, if any."""
    lift, combine, finish = programs
    values = (step[3][0] for program in programs for step in program.steps)
    for count, limit, what in (
        (_numbers(combine.types), MAX_STATE, "numbers of state"),
        (sum(program.operations for program in programs), MAX_OPERATIONS, "operations"),
        (_numbers(lift.arguments), MAX_MOVED, "numbers in an element of the input"),
        (_numbers(finish.types), MAX_MOVED, "numbers in an element of the output"),
        (max(map(prod, values), default=0), MAX_OPERATIONS, "numbers in one value"),
    ):
        if count > limit:
            return f"{count:,} {what}, and the limit is {limit:,}"
    if any(0 in shape for shape, _ in lift.arguments + lift.types + finish.types):
        return "an element with no numbers, and the least is 1"
    return None


def expand(
    programs: Programs, sources: Sequence[Source], doubles: bool
) -> tuple[list[Graph], dict[int, DType]]:
    """Return the graphs, and for each of their parameters its place among the floats and its type.

    Args:
        programs: Their half types are float32 in the graphs.
        sources: Of each captured value.
        doubles: Whether the device has double precision.
    """
    parameters: dict[int, DType] = {}
    graphs = []
    for program in programs:
        trace = _Trace(parameters, doubles)
        arguments = [
            _array((trace.argument(dtypes.computed_as(dtype)) for _ in range(prod(shape))), shape)
            for shape, dtype in program.arguments
        ]
        results = _Expansion(trace, sources).run(program, arguments)
        graphs.append(trace.graph([number for y in results for number in y.flat]))
    return graphs, parameters


def _numbers(types: Sequence[Type]) -> int:
    return sum(prod(shape) for shape, _ in types)


def _array(numbers: Iterable[Any], shape: Shape) -> Numbers:
    return np.fromiter(numbers, object).reshape(shape)


class _Weak:
    """A Python number that arrives with each call, in the type that it turns out to need."""

    place: int


class _WeakFloat(_Weak, float): ...


class _WeakComplex(_Weak, complex): ...


class _Trace(Trace):
    def __init__(self, parameters: dict[int, DType], doubles: bool) -> None:
        super().__init__(doubles=doubles)
        self._parameters = parameters

    def parameter(self, place: int, dtype: DType) -> Traced:
        dtype = self._parameters.setdefault(place, dtype)
        return self.node("parameter", dtype, payload=list(self._parameters).index(place))

    def value(self, value: Any, dtype: DType) -> Traced:
        if isinstance(value, _Weak):
            value = self.parameter(value.place, dtype)
        return super().value(value, dtype)


class _Expansion(Walk):
    def __init__(self, trace: _Trace, sources: Sequence[Source]) -> None:
        super().__init__(np, 0)
        self.trace, self._sources = trace, sources

    def captured(self, number: int, shape: Shape, dtype: str) -> Any:
        source, dtype = self._sources[number], self.trace.available(dtype)
        if isinstance(source, Constant):
            values = source.array().ravel().tolist()
            if dtype in WEAK:
                return values[0]
            return _array((self.trace.value(value, dtype) for value in values), shape)
        if dtype == "int":
            return source
        if dtype in WEAK:
            weak = _WeakFloat(1) if dtype == "float" else _WeakComplex(1)
            weak.place = source
            return weak
        return _array(
            (self.trace.parameter(source + at, dtype) for at in range(prod(shape))), shape
        )

    def cast(self, x: Any, dtype: DType) -> Numbers:
        x = _as_array(x)
        return _array((self.trace.value(number, dtype) for number in x.flat), x.shape)

    def elementwise(self, op: str, operands: list[Any]) -> Numbers:
        each = np.broadcast(*map(_as_array, operands))
        return _array(map(partial(trace_elementwise, op), each), each.shape)

    def reduce(self, op: str, x: Numbers, axes: tuple[int, ...], dtype: DType) -> Numbers:
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        shape = tuple(x.shape[axis] for axis in kept)
        rows = x.transpose(*kept, *axes).reshape(prod(shape), prod(x.shape[axis] for axis in axes))
        join = partial(apply, {"sum": "add", "max": "maximum", "min": "minimum"}[op])
        zero = self.trace.value(0, dtype)
        return _array((_in_pairs(join, list(row) or [zero]) for row in rows), shape)

    def matmul(self, a: Numbers, b: Numbers, dtype: DType) -> Numbers:
        def dot(row: Numbers, column: Numbers) -> Traced:
            total = row[0] * column[0] if len(row) else self.trace.value(0, dtype)
            for x, y in zip(row[1:], column[1:], strict=True):
                total = _multiply_add(x, y, total)
            return total

        return _for_each_pair(a, b, lambda a, b: [dot(row, column) for row in a for column in b.T])

    def solve(self, a: Numbers, b: Numbers, dtype: DType) -> Numbers:
        return _for_each_pair(a, b, _eliminate)


def _as_array(x: Any) -> Numbers:
    return x if isinstance(x, np.ndarray) else _array([x], ())


def _in_pairs(join: Callable[[Traced, Traced], Traced], numbers: list[Traced]) -> Traced:
    half = len(numbers) // 2
    if not half:
        return numbers[0]
    return join(_in_pairs(join, numbers[:half]), _in_pairs(join, numbers[half:]))


def _multiply_add(a: Traced, b: Traced, c: Traced) -> Traced:
    return primitive("fma", a, b, c) if c.dtype in dtypes.FLOATS else a * b + c


def _for_each_pair(
    a: Numbers, b: Numbers, function: Callable[[Numbers, Numbers], list[Traced]]
) -> Numbers:
    """Apply a function to the matrices of two stacks. It returns its own in row-major order."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (np.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    numbers = (number for at in np.ndindex(stack) for number in function(a[at], b[at]))
    return _array(numbers, (*stack, a.shape[-2], b.shape[-1]))


def _eliminate(a: Numbers, b: Numbers) -> list[Traced]:
    """Solve by Gaussian elimination. With no branches, rows are swapped by selecting."""
    rest = [[*left, *right] for left, right in zip(a, b, strict=True)]
    upper = []  # Each row from its diagonal on, with the reciprocal in the diagonal's place.
    while rest:
        pivot, *rest = rest
        for number, row in enumerate(rest):
            swap = abs(row[0]) > abs(pivot[0])
            pairs = list(zip(pivot, row, strict=True))
            pivot, rest[number] = (
                [where(swap, y, x) for x, y in pairs],
                [where(swap, x, y) for x, y in pairs],
            )
        reciprocal = 1 / pivot[0]
        rest = [_less(row[1:], row[0] * reciprocal, pivot[1:]) for row in rest]
        upper.append([reciprocal, *pivot[1:]])
    solved: list[list[Traced]] = []
    for reciprocal, *row in reversed(upper):
        factors, right = row[: len(solved)], row[len(solved) :]
        for factor, known in zip(factors, solved, strict=True):
            right = _less(right, factor, known)
        solved.insert(0, [x * reciprocal for x in right])
    return [x for row in solved for x in row]


def _less(row: list[Traced], factor: Traced, other: list[Traced]) -> list[Traced]:
    """Return `row - factor * other`."""
    return [_multiply_add(-factor, y, x) for x, y in zip(row, other, strict=True)]
