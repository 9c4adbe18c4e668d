"""The record of a user's function, and the walk over it that its two interpreters share.

It is made of tuples, strings and integers alone, so it hashes quickly and can sit in a framework's
graph. The numbers and arrays that the function used are kept apart, in a list.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from xscan.contract import Array, Shape
from xscan.operators import DType, tracer
from xscan.operators.dtypes import computed_as
from xscan.operators.tracer import Traced

T = TypeVar("T")

WEAK = {"int": 1, "float": 1.0, "complex": 1j}
"""The kinds of Python number, whose type yields to an element's, and a sample of each."""

Type: TypeAlias = tuple[Shape, str]
"""A value's shape, and its dtype or its kind in `WEAK`. A half type is computed in float32."""

Step: TypeAlias = tuple[str, tuple[int, ...], Any, Type]
"""An operation, the positions of its operands, its options, and the type of its result."""


class Program(NamedTuple):
    """A function of elements. Positions count the arguments, and then the steps."""

    arguments: tuple[Type, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]
    types: tuple[Type, ...]
    """What each result is cast and broadcast to."""
    operations: int = 0
    """How many operations on single numbers the steps come to."""


class Programs(NamedTuple):
    """An operator. A map has only a `lift`."""

    lift: Program
    combine: Program
    finish: Program


class Operands(NamedTuple, Generic[T]):
    """The operands of a user's operator, in order. Those that were not given are `None`."""

    xs: Sequence[T]
    initial: Sequence[T]
    cut: T
    """Segment ids, resets, offsets or labels."""
    identity: Sequence[T]
    floats: Sequence[T]

    @classmethod
    def of(cls, operands: Sequence[T], programs: Programs) -> "Operands[T]":
        """Sort a flat sequence."""
        members, state = len(programs.lift.arguments), len(programs.combine.types)
        ids, floats = members + state, members + 2 * state + 1
        xs, initial = operands[:members], operands[members:ids]
        return cls(xs, initial, operands[ids], operands[ids + 1 : floats], operands[floats:])


def trace_elementwise(op: str, operands: Sequence[Any]) -> Traced:
    """Trace an elementwise step on single numbers."""
    return tracer.where(*operands) if op == "where" else tracer.apply(op, *operands)


class Walk(ABC):
    """Runs programs on arrays that have `rank` leading axes and then an element's.

    Steps that only move numbers are done here, in `xp`. Those that compute are a subclass's.
    """

    def __init__(self, xp: Any, rank: int) -> None:
        self.xp, self.rank = xp, rank

    def run(self, program: Program, arguments: Sequence[Array]) -> tuple[Array, ...]:
        """Return the results, with half types as float32."""
        last_use = {used: at for at, step in enumerate(program.steps) for used in step[1]}
        kept = set(program.results)
        values = [
            self.cast(x, computed_as(dtype))
            for x, (_, dtype) in zip(arguments, program.arguments, strict=True)
        ]
        for at, (op, positions, options, (shape, dtype)) in enumerate(program.steps):
            operands = [values[used] for used in positions]
            values.append(self._step(op, operands, options, shape, computed_as(dtype)))
            for used in positions:  # They may be whole arrays.
                if last_use[used] == at and used not in kept:
                    values[used] = None
        return tuple(
            self._stretched(self.cast(values[position], computed_as(dtype)), shape)
            for position, (shape, dtype) in zip(program.results, program.types, strict=True)
        )

    @abstractmethod
    def captured(self, number: int, shape: Shape, dtype: str) -> Any:
        """Return a value from a closure. A weak one stays a Python number."""

    @abstractmethod
    def cast(self, x: Any, dtype: DType) -> Array:
        """Convert an array or a Python number."""

    @abstractmethod
    def elementwise(self, op: str, operands: list[Any]) -> Array:
        """Apply an operation to Python numbers, and to arrays of one rank that broadcast."""

    @abstractmethod
    def reduce(self, op: str, x: Array, axes: tuple[int, ...], dtype: DType) -> Array:
        """Take the "sum", "max" or "min" over some axes, which go."""

    @abstractmethod
    def matmul(self, a: Array, b: Array, dtype: DType) -> Array:
        """Multiply stacks of matrices, of one rank and of type `dtype`."""

    @abstractmethod
    def solve(self, a: Array, b: Array, dtype: DType) -> Array:
        """Return `x` such that `a @ x == b`, likewise."""

    def _step(self, op: str, operands: list[Any], options: Any, shape: Shape, dtype: str) -> Any:
        xp, rank = self.xp, self.rank
        match op, operands:
            case "captured", []:
                return self.captured(options, shape, dtype)
            case "astype", [x]:
                return self.cast(self.cast(x, options), dtype)
            case "index", [x]:
                flipped, key = options
                x = xp.flip(x, axis=tuple(rank + axis for axis in flipped)) if flipped else x
                key = (slice(*each) if isinstance(each, tuple) else each for each in key)
                return x[(..., *key)]
            case "permute", [x]:
                return xp.permute_dims(x, (*range(rank), *(rank + axis for axis in options)))
            case "stack", _:
                members = (self._padded(self.cast(x, dtype), len(shape) - 1) for x in operands)
                return xp.stack(xp.broadcast_arrays(*members), axis=rank + options)
            case "sum" | "max" | "min", [x]:
                axes = tuple(rank + axis for axis in options)
                x = self.cast(x, dtype)
                return self._shaped(self.reduce(op, x, axes, dtype) if axes else x, shape)
            case "matmul" | "solve", _:
                matrices = map(self._shaped, (self.cast(x, dtype) for x in operands), options)
                return self._shaped(getattr(self, op)(*matrices, dtype), shape)
        return self.elementwise(op, [self._padded(x, len(shape)) for x in operands])

    def _shaped(self, x: Array, shape: Shape) -> Array:
        whole = (*x.shape[: self.rank], *shape)
        return x if x.shape == whole else self.xp.reshape(x, whole)

    def _padded(self, x: Any, ndim: int) -> Any:
        if isinstance(x, int | float | complex):
            return x
        return self._shaped(x, (*(1,) * (self.rank + ndim - x.ndim), *x.shape[self.rank :]))

    def _stretched(self, x: Array, shape: Shape) -> Array:
        if x.shape[self.rank :] == shape:
            return x
        return self.xp.broadcast_to(self._padded(x, len(shape)), (*x.shape[: self.rank], *shape))
