"""The first-order linear recurrence."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from xscan.contract import Array, Described, Traits
from xscan.frontend.annotations import ArrayT, Operand, Plain
from xscan.frontend.arguments import broadcast, given, inexact_dtype, shape_of
from xscan.frontend.folds import Fold
from xscan.frontend.function import Arrays, Point
from xscan.frontend.groups import Groups
from xscan.functions import refined
from xscan.functions.backward import derived
from xscan.functions.compiled import Hints
from xscan.functions.families import Scan
from xscan.operators import DType, dtypes
from xscan.operators.compensated import compensated_product, multiply_add
from xscan.operators.recipe import Recipe, Values, constant
from xscan.operators.tracer import Traced, apply, where


def _compose(earlier: Values, later: Values) -> Values:
    """Compose two maps `h -> a * h + b`, each held as (a, the error of a, b)."""
    a, error = compensated_product(*earlier[:2], *later[:2])
    slope, carry = later[0], earlier[2]
    # A slope that was rounded first would err the same way at every step of a chain.
    nudged = multiply_add(later[1], carry, later[2])
    finite = abs(nudged) < float("inf") if a.dtype in dtypes.FLOATS else nudged - nudged == 0
    b = multiply_add(slope, carry, where(finite, nudged, later[2]))
    a, b = _guarded(a, b, earlier, later)
    return a, error, b


def _guarded(a: Traced, b: Traced, earlier: Values, later: Values) -> Values:
    """Let a zero win against a slope that overflowed. A NaN in `later` has reached b already."""
    if a.dtype not in dtypes.FLOATS:
        return a, b
    a = where(apply("isnan", a) & ~apply("isnan", earlier[0]), 0, a)
    return a, where(apply("isinf", later[0]) & (earlier[-1] == 0), later[-1], b)


_AFFINE = Recipe(
    _compose,
    lift=lambda a, b: (a, constant(0, a), b),
    finish=lambda a, error, b: (b,),
    seed=lambda a, b, initial: (constant(1, a), constant(0, a), initial),
)

_COARSE = Recipe(
    lambda one, other: _guarded(
        one[0] * other[0], multiply_add(other[0], one[1], other[1]), one, other
    ),
    finish=lambda a, b: (b,),
    seed=lambda a, b, initial: (constant(1, a), initial),
)
"""For bfloat16, whose powers leave the range of floats before they drift by a tenth of its ulp."""

UNROUNDED = replace(
    _AFFINE,
    combine=lambda a, b: (a[0] * b[0], b[1], multiply_add(b[0], a[2], b[2])),
    identity=lambda _: 0,
)
"""What is differentiated. It passes the error of each `a` along, and does not use it."""

COMPENSATED = Hints(compensation=lambda own: own[-2], saves_state=True)


def _gradient(point: Point, g: Array) -> Arrays:
    """The gradient of `b` obeys the same recurrence backwards, with each `a` one place on."""
    # A half type is too coarse for its powers to drift before they have faded.
    coarse = point.on.dtype(point.operands[0]) in dtypes.HALVES
    return derived(point, g, UNROUNDED, Hints(saves_state=True) if coarse else COMPENSATED)


class _Recurrence(Scan):
    """A scan of two inputs, which are promoted together. A real `a` stays real."""

    inputs = 2

    def start(self, traits: Traits, operands: Sequence[Described], asked: Any) -> tuple[Fold, Any]:
        a, b = given(operands[0], "a"), given(operands[1], "b")
        dtype = asked or inexact_dtype(traits, (a, b))
        computed = dtypes.computed_as(dtype)
        fold = Fold(self.name, operands, broadcast((shape_of(a), shape_of(b)), "a and b"))
        fold.read(0, computed if a.dtype in dtypes.COMPLEX else dtypes.PART.get(computed, computed))
        fold.read(1, computed)
        return fold, dtype

    def recipe_for(self, operands: Sequence[Described], dtype: DType) -> Recipe:
        return _COARSE if given(operands[0], "a").dtype == dtype == "bfloat16" else self.recipe


RECURRENCE = _Recurrence(
    name="linear_recurrence", recipe=_AFFINE, gradient=_gradient, unread=(1,), reads_results=True
)


def linear_recurrence(
    a: ArrayT | Plain,
    b: ArrayT | Plain,
    /,
    *,
    axis: int | None = None,
    reverse: bool = False,
    initial: Operand = None,
    segment_ids: Operand = None,
    by: Groups | None = None,
    reset: Operand = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return `h` with `h[t] = a[t] * h[t - 1] + b[t]` along an axis.

    Args:
        a: Real or complex factors. A scalar gives an exponential moving average.
        b: Terms. `a` and `b` broadcast against each other without being expanded in memory.
            Integers give the library's default float.
        axis: An axis of the broadcast shape. May be left out only if that is 1-D.
        reverse: Use `h[t + 1]` in place of `h[t - 1]`.
        initial: The `h` before the first step. Without it the first `h` is its `b`.
        segment_ids: As for `cumulative_sum`.
        by: As for `cumulative_sum`.
        reset: As for `cumulative_sum`. With `reverse`, it is the `done` flags of episodes.
        out: As for `cumulative_sum`.

    Examples:
        >>> xscan.linear_recurrence(0.5, [4.0, 0.0, 1.0])
        array([4., 2., 2.])
    """
    options = axis, None, False, False, reverse
    return refined.scan(RECURRENCE, (a, b, initial, segment_ids), options, out, by, reset)
