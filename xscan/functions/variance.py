"""The variance and the standard deviation, in one pass."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from math import nan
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
from xscan.operators import DType, dtypes, missing
from xscan.operators.derivatives import plus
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


@cache
def _noting(root: bool, correction: Feed, skipna: bool) -> Recipe:
    """Give the `_NOTES` after the result."""
    recipe = _spread(root, correction, False)

    def finish(*state: Traced) -> Values:
        (y,), (mean, *lost, _, count) = recipe.finish(*state), state
        freedom = count - correction.value(count.trace)
        slope = where(y == 0, 0, 1 / (y * freedom)) if root else 2 / freedom
        slope = where(freedom > 0, slope, 0 if skipna else nan)
        return y, mean + lost[0] if lost else mean, slope, where(count > 0, count, 1)

    return replace(recipe, finish=finish, identity=None)


_NOTES = 3
"""The mean, an element's slope for each unit of its deviation, and the count."""


class _Options(NamedTuple):
    axis: Any
    dtype: Any
    keepdims: bool
    correction: int
    skipna: bool
    notes: bool = False


class _Spread(Reduction):
    """A call over whole axes with a correction of 0 or 1, which is compiled in.

    Any other is `refined`.
    """

    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        axis, dtype, keepdims, correction, skipna, notes = _Options(*options)
        fold, dtype = self.start(traits, operands, dtype)
        settled = ReduceOptions(reduced_axes(axis, fold.shape), dtype, bool(keepdims))
        skipna = skipna and given(operands[0], "x").dtype in dtypes.INEXACT
        computed = dtypes.computed_as(dtype)
        recipe = (_noting if notes else _spread)(
            self is STD, _fixed(correction, computed), notes and skipna
        )
        for member in recipe.neutral if notes else ():
            fold.identity(np.array(member), (), dtype)
        recipe = missing.skipping(recipe) if skipna else recipe
        call = Call(self, _Options(*settled, correction, skipna, notes), len(fold.shape))
        outputs = dtype, *[computed] * _NOTES * notes
        return fold.reduce(recipe, outputs, settled).changed(call=call)

    def shapes(self, call: Call, operands: Sequence[Any]) -> Sequence[Shape]:
        return [reduced_shape(operands[0], call.options[:3])] * (1 + _NOTES * call.options.notes)

    def differentiated(self, call: Call) -> Call:
        return call if call.options.notes else call.changed(notes=True)

    def needed(self, call: Call, operands: Arrays, results: Arrays) -> tuple[Arrays, Arrays]:
        return operands, [None, *results[1:]]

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


@cache
def _formula(root: bool, correction: int, skipna: bool) -> Callable[..., Traced]:
    def formula(
        x: Traced, _: Traced, mean: Traced, slope: Traced, count: Traced, *given: Any
    ) -> Any:
        g, dmean, dslope = given
        g = g if g is None else g.astype(mean.dtype)
        if root and dslope is not None:
            g = plus(g, dslope * slope * slope * (correction - count))
        gradient = constant(0, mean) if g is None else (x.astype(mean.dtype) - mean) * (g * slope)
        gradient = gradient if dmean is None else gradient + dmean / count
        return where(apply("isnan", x), 0, gradient) if skipna else gradient

    return formula


def _gradient(point: Point, g: Array, dmean: Array, dslope: Array, _: Array) -> Arrays:
    """An element's slope is in proportion to its deviation: a map, where the recipe's is a scan.

    The notes have cotangents only in higher derivatives.
    """
    options = point.call.options
    formula = _formula(point.call.function is STD, options.correction, options.skipna)
    return spread(point, formula, *point.results[1:], g, dmean, dslope)


VAR, STD = (
    _Spread(
        name=name,
        recipe=_spread(root, _fixed(0, "float64"), False),
        tuned=partial(_spread, root),
        dtype=inexact,
        computes_in=dtypes.FLOATS,
        has_own_call=False,
        gradient=_gradient,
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
