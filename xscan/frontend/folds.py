"""States the problem of any scan or reduction, once its recipe and types are settled."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xscan.contract import (
    Described,
    Position,
    ReduceProblem,
    Scalar,
    ScanProblem,
    Shape,
    Spec,
    View,
)
from xscan.frontend.arguments import broadcasts_to, padded, shape_of
from xscan.operators import DType, dtypes
from xscan.operators.recipe import Feed, Recipe, build


class ScanOptions(NamedTuple):
    """The options of a scan. Once they are settled, the axis counts from the front."""

    axis: int
    dtype: Any = None
    include_initial: bool = False
    exclusive: bool = False
    reverse: bool = False


class ReduceOptions(NamedTuple):
    """The options of a reduction. Once they are settled, the axes are a rising tuple."""

    axis: tuple[int, ...]
    dtype: Any = None
    keepdims: bool = False


def reduced_shape(shape: Shape, options: ReduceOptions) -> Shape:
    """Return the shape of a reduction's result."""
    axes, _, keepdims = options
    kept = [axis for axis in range(len(shape)) if keepdims or axis not in axes]
    return tuple(1 if axis in axes else shape[axis] for axis in kept)


class Fold:
    """Collects what feeds an operator: arrays become views, and scalars parameters."""

    def __init__(self, function: str, described: Sequence[Described], shape: Shape) -> None:
        self._function, self._described, self.shape = function, described, shape
        # A scalar that nothing reads is left out, so that it is not converted at every call.
        self._operands = [None if isinstance(each, Scalar) else each for each in described]
        self._parameters: dict[int, DType] = {}
        self._inputs: list[View | Position] = []
        self._feeds: list[Feed] = []
        self._identity: list[Feed] = []

    def parameter(self, slot: int, dtype: DType) -> Feed:
        """Pass a scalar operand to the kernel, in the type that `dtype` is computed in."""
        dtype = dtypes.computed_as(dtype)
        self._parameters[slot] = dtype
        return Feed(dtype, dtype, len(self._parameters) - 1)

    def read(self, slot: int, dtype: DType, shape: Shape | None = None) -> None:
        """Make an operand the next input, cast to `dtype` and seen with `shape`."""
        operand = self._described[slot]
        if isinstance(operand, Spec):
            self._inputs.append(View(slot, padded(shape or operand.shape, len(self.shape))))
            self._feeds.append(Feed(operand.dtype, dtype))
        else:
            self._feeds.append(self.parameter(slot, dtype))

    def count(self, weights: Sequence[int]) -> None:
        """Make a weighted sum of the element's indices the next input."""
        reach = sum(abs(weight) * size for weight, size in zip(weights, self.shape, strict=True))
        self._inputs.append(Position(tuple(weights)))
        self._feeds.append(Feed("int64", "int32" if reach < 2**30 else "int64"))

    def identity(self, slot: int, dtype: DType) -> None:
        """Make a scalar operand the next member of the identity."""
        self._identity.append(self.parameter(slot, dtype))

    def scan(
        self,
        recipe: Recipe,
        outputs: tuple[DType, ...],
        options: ScanOptions,
        initial: int | None = None,
    ) -> ScanProblem:
        """State a scan. From the slot `initial` come a carry for each output, then segment ids."""
        axis, _, include_initial, exclusive, reverse = options
        seeds: list[View] = []
        seed_feeds: list[Feed] = []
        ids = None
        if initial is not None:
            for slot, dtype in enumerate(outputs, start=initial):
                if self._described[slot] is not None:
                    seed_feeds.append(self._carry(slot, dtypes.computed_as(dtype), axis, seeds))
            if (segments := self._described[initial + len(outputs)]) is not None:
                view = View(initial + len(outputs), self._segment_shape(segments, axis))
                self._inputs.append(view)
                seeds += [view] if seed_feeds else []
                ids = segments.dtype
        if include_initial and (exclusive or ids):
            other = "exclusive=True" if exclusive else "segment_ids"
            raise ValueError(f"include_initial=True cannot be combined with {other}: drop one")
        shape = list(self.shape)
        shape[axis] += bool(include_initial)
        return ScanProblem(
            **self._common(recipe, outputs, tuple(shape), tuple(seed_feeds), ids),
            axis=axis,
            reverse=bool(reverse),
            exclusive=bool(exclusive),
            include_initial=bool(include_initial),
            seeds=tuple(seeds),
        )

    def reduce(
        self, recipe: Recipe, outputs: tuple[DType, ...], options: ReduceOptions
    ) -> ReduceProblem:
        """State a reduction."""
        axes, _, keepdims = options
        shape = reduced_shape(self.shape, options)
        common = self._common(recipe, outputs, shape, (), None)
        return ReduceProblem(**common, axes=axes, keepdims=bool(keepdims))

    def _common(
        self,
        recipe: Recipe,
        outputs: tuple[DType, ...],
        shape: Shape,
        seeds: tuple[Feed, ...],
        ids: DType | None,
    ) -> dict[str, Any]:
        operator = build(
            recipe,
            tuple(self._feeds),
            outputs,
            parameters=tuple(self._parameters.values()),
            seeds=seeds,
            identity=tuple(self._identity),
            ids=ids,
        )
        return {
            "function": self._function,
            "operands": tuple(
                Scalar(self._parameters[slot]) if slot in self._parameters else operand
                for slot, operand in enumerate(self._operands)
            ),
            "results": tuple(Spec(shape, dtype) for dtype in outputs),
            "operator": operator,
            "shape": self.shape,
            "inputs": tuple(self._inputs),
            "parameters": tuple(self._parameters),
        }

    def _carry(self, slot: int, dtype: DType, axis: int, seeds: list[View]) -> Feed:
        initial = self._described[slot]
        assert initial is not None
        if initial.dtype in dtypes.COMPLEX and dtype not in dtypes.COMPLEX:
            raise TypeError(f"initial is complex, but must be real for a scan in {dtype}")
        if isinstance(initial, Scalar):
            return self.parameter(slot, dtype)
        others = self.shape[:axis] + self.shape[axis + 1 :]
        if not broadcasts_to(initial.shape, others):
            raise ValueError(
                f"initial has shape {initial.shape}, but must broadcast to {others}: "
                "the input's shape without the axis"
            )
        shape = padded(initial.shape, len(others))
        seeds.append(View(slot, (*shape[:axis], 1, *shape[axis:])))
        return Feed(initial.dtype, dtype)

    def _segment_shape(self, ids: Spec | Scalar, axis: int) -> Shape:
        if ids.dtype != "bool" and ids.dtype not in dtypes.INTEGERS:
            raise TypeError(f"segment_ids has dtype {ids.dtype}, but must be integers or bool")
        shape, length = shape_of(ids), self.shape[axis]
        if shape == (length,):
            return tuple(length if other == axis else 1 for other in range(len(self.shape)))
        if len(shape) != len(self.shape) or not broadcasts_to(shape, self.shape):
            raise ValueError(
                f"segment_ids has shape {shape}, but must have shape {(length,)}, "
                f"or the input's rank and broadcast to {self.shape}"
            )
        return shape
