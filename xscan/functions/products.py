"""Products."""

from typing import Any

from xscan.contract import Array
from xscan.frontend.annotations import ArrayT, Axes, Operand, Plain
from xscan.frontend.function import Arrays, Point
from xscan.frontend.groups import By, Groups
from xscan.functions import refined
from xscan.functions.backward import derived, restated
from xscan.functions.compiled import Hints
from xscan.functions.families import Reduction, Scan, wide_integers
from xscan.operators import dtypes
from xscan.operators.compensated import compensated_product, corrected
from xscan.operators.recipe import Recipe, Values, constant
from xscan.operators.tracer import Traced, apply, where


def _lift_factor(x: Traced) -> Values:
    """A real state is a product, its error, and its signed zero: NaN unless all is finite."""
    if x.dtype in dtypes.FLOATS:
        return x, constant(0, x), x * 0
    return (x, constant(0, x)) if x.dtype in dtypes.COMPLEX else (x,)


def _multiply(earlier: Values, later: Values) -> Values:
    if len(earlier) == 1:
        return (earlier[0] * later[0],)
    zeros = (a * b for a, b in zip(earlier[2:], later[2:], strict=True))
    return (*compensated_product(*earlier[:2], *later[:2]), *zeros)


def _product(*state: Traced) -> Values:
    if len(state) < 3:
        return (corrected(*state),) if len(state) > 1 else state
    # Finite factors give NaN only when a zero meets a group that overflowed.
    product, error, zero = state
    return (where(apply("isnan", product) & (zero == 0), zero, corrected(product, error)),)


_MULTIPLY = Recipe(_multiply, _lift_factor, _product, identity=lambda _: 1, neutral=(1, 0, 0))
"""Not said to commute: of `2, 0.5, 2, ...` no prefix overflows, but every other factor does."""


_PLAIN = Recipe(lambda a, b: (a[0] * b[0],), identity=lambda _: 1)
_FROM_RESULTS = Hints(compensation=lambda own: constant(0, own[-1]), saves_state=True)


def _gradient(point: Point, g: Array) -> Arrays:
    """An element's slope is the product before it times the product after it: no division."""
    hints, dtype = _FROM_RESULTS, point.call.options.dtype
    if point.results[0] is None or dtype in dtypes.HALVES:
        before = restated(point, _MULTIPLY, dtypes.computed_as(dtype)).operator
        hints = hints._replace(saves_state=False, accurate=before)
    return derived(point, g, _PLAIN, hints)


_COMMON: Any = {"recipe": _MULTIPLY, "dtype": wide_integers, "gradient": _gradient}
PROD = Reduction(name="prod", **_COMMON)
CUMULATIVE_PROD = Scan(name="cumulative_prod", reads_results=True, **_COMMON)


def prod(
    x: ArrayT | Plain,
    /,
    *,
    axis: Axes = None,
    dtype: Any = None,
    keepdims: bool = False,
    by: By | None = None,
    skipna: bool = False,
    min_count: int = 0,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the product over some axes, with the arguments of `sum`. That of no elements is 1.

    Examples:
        >>> xscan.prod([[1, 2], [3, 4]], axis=1)
        array([ 2, 12])
    """
    options = axis, dtype, keepdims
    return refined.reduce(PROD, x, options, out, by, skipna, min_count)


def cumulative_prod(
    x: ArrayT | Plain,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    include_initial: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
    initial: Operand = None,
    segment_ids: Operand = None,
    by: Groups | None = None,
    reset: Operand = None,
    skipna: bool = False,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the running product along an axis, with the arguments of `cumulative_sum`.

    Once a product of finite real numbers has met a zero it is zero, whatever overflowed.

    Examples:
        >>> xscan.cumulative_prod([1, 2, 3])
        array([1, 2, 6])
    """
    options = axis, dtype, include_initial, exclusive, reverse
    return refined.scan(CUMULATIVE_PROD, (x, initial, segment_ids), options, out, by, reset, skipna)
