"""What all the built-in scans share, and all the reductions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from xscan.contract import Array, Described, Problem, Shape, Traits
from xscan.frontend.annotations import ArrayT
from xscan.frontend.arguments import broadcast, given, reduced_axes, scan_axis, shape_of
from xscan.frontend.folds import Fold
from xscan.frontend.framework import Framework
from xscan.frontend.function import Arrays, Call, Function
from xscan.frontend.options import ReduceOptions, ScanOptions, reduced_shape, row_major
from xscan.operators import DType, dtypes
from xscan.operators.recipe import Feed, Recipe


def own_type(traits: Traits, x: DType) -> DType:
    """Keep the input's type."""
    return x


def wide_integers(traits: Traits, x: DType) -> DType:
    """Widen bool and narrow integers to the library's default."""
    if x in dtypes.INEXACT or dtypes.ITEMSIZE[x] >= dtypes.ITEMSIZE[traits.default_int]:
        return x
    return f"u{traits.default_int}" if x in dtypes.UNSIGNED else traits.default_int


def inexact(traits: Traits, x: DType) -> DType:
    """Give bool and integers the library's default float."""
    return x if x in dtypes.INEXACT else traits.default_float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BuiltIn(Function):
    """A scan or a reduction of one array."""

    recipe: Recipe
    dtype: Callable[[Traits, DType], DType] = own_type
    """The type that the input is cast to, unless the caller names one."""
    computes_in: tuple[DType, ...] = dtypes.ALL
    gives: Callable[[Traits], DType] | None = None
    """The result's type, if it is not that one."""
    finds_position: bool = False
    """Whether the recipe takes each element's row-major position too, and returns one."""
    needs_element: bool = False
    """Whether the identity is for empty groups alone, and a whole axis may not be empty."""
    tuned: Callable[[Feed, bool], Recipe] | None = None
    """The recipe for a call that sets a number, and for whether counts need 64-bit integers."""
    has_own_call: bool = True
    """If not, `refined` states even a plain call, and frameworks differentiate its operator."""

    def result(self, operands: Sequence[Any], options: Any, out: ArrayT | None = None) -> ArrayT:
        """Run, and return the one result."""
        y: ArrayT = self.run(operands, options, () if out is None else (out,))[0]
        return y

    def start(self, traits: Traits, operands: Sequence[Described], asked: Any) -> tuple[Fold, Any]:
        """Feed the inputs to the recipe, and settle their type."""
        x = given(operands[0], "x")
        dtype = asked or self.dtype(traits, x.dtype)
        if x.dtype in dtypes.COMPLEX and x.dtype not in self.computes_in:
            raise TypeError(f"x has dtype {x.dtype}, but {self.name} needs real numbers")
        if x.dtype in dtypes.COMPLEX and dtype not in dtypes.COMPLEX:
            raise TypeError(f"dtype is {dtype}, but must be complex since x is {x.dtype}")
        if dtype not in self.computes_in:
            raise TypeError(f"dtype is {dtype}, but must be one of {', '.join(self.computes_in)}")
        fold = Fold(self.name, operands, shape_of(x))
        fold.read(0, dtype)
        return fold, dtype

    def over_axes(self, shape: Shape, axes: Sequence[int], axis: Any) -> Recipe:
        """Return the recipe that reduces whole axes, unless they are empty and must not be."""
        if not self.needs_element:
            return self.recipe
        if any(shape[each] == 0 for each in axes):
            raise ValueError(
                f"x of shape {shape} is empty along axis {axis}, but {self.name} needs an element"
            )
        return replace(self.recipe, identity=None)


class Scan(BuiltIn):
    """Its operands are the inputs, `initial` and `segment_ids`, and its options `ScanOptions`."""

    inputs: ClassVar[int] = 1

    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        """Check a call, and state its problem."""
        axis, dtype, *flags = ScanOptions(*options)
        fold, dtype = self.start(traits, operands, dtype)
        settled = ScanOptions(scan_axis(axis, fold.shape), dtype, *map(bool, flags))
        problem = fold.scan(
            self.recipe_for(operands, dtype), (dtype,), settled, initial=self.inputs
        )
        return problem.changed(call=Call(self, settled, len(fold.shape)))

    def recipe_for(self, operands: Sequence[Described], dtype: DType) -> Recipe:
        """Return the recipe, or a cheaper one that is as good for these types."""
        return self.recipe

    def shapes(self, call: Call, operands: Sequence[Any]) -> Sequence[Shape]:
        """Return the shape of the result."""
        shape = list(broadcast(operands[: self.inputs]))
        shape[call.options.axis] += int(call.options.include_initial)
        return (tuple(shape),)

    def batch(self, on: Framework, call: Call, operands: Arrays, size: int) -> Sequence[Array]:
        """Scan with one more axis."""
        *inputs, initial, ids = operands
        rank, axis = call.rank + 1, call.options.axis + 1
        inputs = [on.pad_rank(x, rank, at=1) for x in inputs]
        inputs[-1] = on.stretch(inputs[-1], size)
        if initial is not None:
            initial = on.pad_rank(initial, rank - 1, at=1)
        if ids is not None and ids.ndim == 2:
            ids = on.move(on.pad_rank(ids, rank, at=1), -1, axis)
        return call.changed(axis=axis)(*inputs, initial, ids)


class Reduction(BuiltIn):
    """Its operand is `x`, and its options `ReduceOptions`."""

    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        """Check a call, and state its problem."""
        axis, dtype, keepdims = options
        fold, dtype = self.start(traits, operands, dtype)
        shape, axes = fold.shape, reduced_axes(axis, fold.shape)
        recipe = self.over_axes(shape, axes, axis)
        settled = ReduceOptions(axes, dtype, bool(keepdims))
        if self.finds_position:
            fold.count(row_major(shape, axes))
        problem = fold.reduce(recipe, (self.gives(traits) if self.gives else dtype,), settled)
        return problem.changed(call=Call(self, settled, len(shape)))

    def shapes(self, call: Call, operands: Sequence[Any]) -> Sequence[Shape]:
        """Return the shape of the result."""
        return (reduced_shape(operands[0], call.options),)

    def batch(self, on: Framework, call: Call, operands: Arrays, size: int) -> Sequence[Array]:
        """Reduce with one more axis."""
        return call.changed(axis=tuple(axis + 1 for axis in call.options.axis))(*operands)
