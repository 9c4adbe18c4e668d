"""The variance and the standard deviation, in one pass."""

from collections.abc import Sequence
from functools import lru_cache, partial
from math import inf, nan, prod
from typing import Any, NamedTuple

import numpy as np

from xscan.contract import Array, Described, Problem, Shape, Traits
from xscan.frontend.annotations import ArrayT, Axes, Plain
from xscan.frontend.arguments import given, plain_axis, reduced_axes
from xscan.frontend.function import Arrays, Call, Point
from xscan.frontend.groups import By
from xscan.frontend.options import ReduceOptions, reduced_shape
from xscan.functions import refined
from xscan.functions.backward import spread
from xscan.functions.families import Reduction, inexact
from xscan.functions.mean import MEAN
from xscan.functions.truth import COUNT_NONZERO
from xscan.operators import DType, dtypes, missing
from xscan.operators.recipe import Feed, Recipe, Values, constant
from xscan.operators.tracer import Traced, apply, primitive, where


def _merge(earlier: Values, later: Values) -> Values:
    """Join two states of (mean, sum of squared deviations, count), as Chan, Golub and LeVeque do.

    Every term is a square, and equal means add exactly nothing. Either count may be zero, but no
    zero is divided: GPUs take a slow path for that. One element's `weight` is a constant.
    """
    (a, *a_lost, a_squares, a_count), (b, *b_lost, b_squares, b_count) = earlier, later
    counts = b_count > 0
    weight = where(counts, b_count, 1)
    count, gap = a_count + weight, (b - a) + (b_lost[0] - a_lost[0]) if a_lost else b - a
    share = weight / count
    squares = primitive("fma", gap * (share * a_count), gap, a_squares + b_squares)
    step = primitive("fma", gap, share, a_lost[0] if a_lost else a)
    mean = (a + step, step - ((a + step) - a)) if a_lost else (step,)
    merged = *mean, squares, count
    return tuple(where(counts, *pair) for pair in zip(merged, earlier, strict=True))


@lru_cache(maxsize=64)
def _spread(root: bool, correction: Feed, _: bool) -> Recipe:
    """Along a trend, a running mean rounds the same way at each step.

    float32 has a wider type for long runs. float64 has none, so its mean keeps what rounding lost.
    """
    lost = correction.dtype == "float64"

    def lift(x: Traced) -> Values:
        return x, *[constant(0, x)] * lost, constant(-0.0, x), constant(1, x)  # -0 is free to add.

    def finish(*state: Traced) -> Values:
        mean, *_, squares, count = state
        squares += mean - mean  # An infinity has no variance.
        freedom = count - correction.value(count.trace)
        variance = where((freedom > 0) & (count > 0), squares / freedom, nan)
        # The root has no slope at zero, where the gradient is left 0.
        return (where(variance == 0, 0, apply("sqrt", variance)) if root else variance,)

    return Recipe(
        _merge,
        lift,
        finish,
        identity=lambda _: nan,
        neutral=(0, *[0] * lost, -0.0, 0),
        counts=True,
        commutes=True,
        widens=True,
    )


class _Options(NamedTuple):
    axis: Any
    dtype: Any
    keepdims: bool
    correction: int
    skipna: bool


class _Spread(Reduction):
    """A call over whole axes with a correction of 0 or 1, which is compiled in.

    Any other is `refined`.
    """

    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        axis, dtype, keepdims, correction, skipna = options
        fold, dtype = self.start(traits, operands, dtype)
        settled = ReduceOptions(reduced_axes(axis, fold.shape), dtype, bool(keepdims))
        recipe = _spread(self is STD, _fixed(correction, dtypes.computed_as(dtype)), False)
        skipna = skipna and given(operands[0], "x").dtype in dtypes.INEXACT
        recipe = missing.skipping(recipe) if skipna else recipe
        call = Call(self, _Options(*settled, correction, skipna), len(fold.shape))
        return fold.reduce(recipe, (dtype,), settled).changed(call=call)

    def shapes(self, call: Call, operands: Sequence[Any]) -> Sequence[Shape]:
        return (reduced_shape(operands[0], call.options[:3]),)

    def of(
        self, x: Any, axis: Axes, correction: float, keepdims: bool, out: Any, *rest: Any
    ) -> Any:
        """Run. The `rest` are `by`, `skipna` and `min_count`."""
        options, (by, skipna, min_count) = (plain_axis(axis), None, keepdims), rest
        if by is None and min_count == 0 and correction in (0, 1):
            return self.result((x,), (*options, int(correction), bool(skipna)), out)
        return refined.reduce(self, x, options, out, by, skipna, min_count, float(correction))


def _fixed(correction: int, dtype: DType) -> Feed:
    return Feed(dtype, dtype, constant=np.array(correction, dtype).tobytes())


def _slope(x: Traced, _: Traced, mean: Traced, scale: Traced) -> Traced:
    return (x.astype(mean.dtype) - mean) * scale


def _slope_or_zero(x: Traced, position: Traced, mean: Traced, scale: Traced) -> Traced:
    return where(apply("isnan", x), 0, _slope(x, position, mean, scale))


def _gradient(point: Point, g: Array) -> Arrays:
    """An element's slope is in proportion to its deviation: a map, where the recipe's is a scan."""
    on, (x,), options = point.on, point.operands, point.call.options
    axes, dtype, keepdims, correction, skipna = options
    averaged = axes, dtypes.computed_as(dtype), keepdims
    mean: Array = refined.reduce(MEAN, x, averaged, None, None, skipna)
    xp, scale, freedom = on.xp, on.widen(g), prod(x.shape[axis] for axis in axes) - correction
    if point.call.function is VAR:
        scale = 2 * scale
    else:
        root = on.widen(point.results[0])
        scale = scale / xp.where(root == 0, inf, root)
    if not skipna:
        return spread(point, _slope, mean, scale / freedom)
    left = freedom - COUNT_NONZERO.run((xp.isnan(x),), (axes, None, keepdims))[0]
    scale = xp.where(left > 0, scale, 0) / xp.where(left > 0, left, 1)
    return spread(point, _slope_or_zero, mean, scale)


VAR, STD = (
    _Spread(
        name=name,
        recipe=_spread(root, _fixed(0, "float64"), False),
        tuned=partial(_spread, root),
        dtype=inexact,
        computes_in=dtypes.FLOATS,
        has_own_call=False,
        gradient=_gradient,
        reads_results=root,
    )
    for name, root in (("var", False), ("std", True))
)


def var(
    x: ArrayT | Plain,
    /,
    *,
    axis: Axes = None,
    correction: float = 0.0,
    keepdims: bool = False,
    by: By | None = None,
    skipna: bool = False,
    min_count: int = 0,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the variance over some axes, with the arguments of `sum`.

    It reads `x` once, is never negative, and is exactly 0 for constant data. The squared deviations
    are divided by the number of elements less `correction`, and where that is not positive the
    result is NaN. pandas' default is `correction=1`.

    Examples:
        >>> xscan.var([1e9, 5, 5, 7], by=xscan.Window(2))[2:]
        array([0., 1.])
    """
    y: ArrayT = VAR.of(x, axis, correction, keepdims, out, by, skipna, min_count)
    return y


def std(
    x: ArrayT | Plain,
    /,
    *,
    axis: Axes = None,
    correction: float = 0.0,
    keepdims: bool = False,
    by: By | None = None,
    skipna: bool = False,
    min_count: int = 0,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the standard deviation: the square root of `var`, with the same arguments.

    Examples:
        >>> xscan.std([[1, 2, 3], [2, 4, 6]], axis=1, correction=1)
        array([1., 2.])
    """
    y: ArrayT = STD.of(x, axis, correction, keepdims, out, by, skipna, min_count)
    return y
