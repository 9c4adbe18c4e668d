"""Wraps any recipe so that it skips NaNs, or needs a number of elements."""

from dataclasses import replace
from functools import lru_cache
from math import nan

from xscan.operators import dtypes
from xscan.operators.dtypes import DType
from xscan.operators.recipe import Feed, Recipe, Values, constant
from xscan.operators.tracer import Traced, apply, where

EXACT_COUNT = 2**24
"""A count in any float type is exact up to here, and never falls back below it."""


def not_a_number(dtype: DType) -> complex:
    """Return NaN, in both parts of a complex number."""
    return complex(nan, nan) if dtype in dtypes.COMPLEX else nan


def one_like(x: Traced, exact: bool) -> Traced:
    """Return the 1 that counts `x`: of its real type, which vectorises best, unless `exact`."""
    return x.trace.value(1, "int64" if exact else dtypes.PART.get(x.dtype, x.dtype))


@lru_cache(maxsize=256)
def skipping(recipe: Recipe, *, witnessed: bool = False) -> Recipe:
    """Lift a NaN to the recipe's neutral state.

    With `witnessed`, a last input is the element before a cast that loses its NaN.
    """
    recipe = recipe.without_nan or recipe

    def lift(*inputs: Traced) -> Values:
        has_witness = witnessed and len(inputs) > 1  # `initial` has none.
        missing = apply("isnan", inputs[-1 if has_witness else 0])
        state = recipe.lift(*(inputs[:-1] if has_witness else inputs))
        # A recipe may use fewer members for some types.
        pairs = zip(recipe.neutral, state, strict=False)
        return tuple(where(missing, constant(none, own), own) for none, own in pairs)

    return replace(recipe, lift=lift, finds=None)


@lru_cache(maxsize=256)
def at_least(recipe: Recipe, least: Feed, *, skips: bool, exact: bool) -> Recipe:
    """Give NaN where fewer than `least` elements counted. `exact` is for a large `least`."""
    if exact or not recipe.counts:
        recipe = _counting(recipe, skips, exact)

    def finish(*state: Traced) -> Values:
        (y,), count = recipe.finish(*state), state[-1]
        enough = count >= least.value(count.trace).astype(count.dtype)
        return (where(enough, y, constant(not_a_number(y.dtype), y)),)

    return replace(recipe, finish=finish, identity=not_a_number)


def _counting(recipe: Recipe, skips: bool, exact: bool) -> Recipe:
    def lift(x: Traced) -> Values:
        one = one_like(x, exact)
        return (*recipe.lift(x), where(apply("isnan", x), 0, one) if skips else one)

    return replace(
        recipe,
        combine=lambda a, b: (*recipe.combine(a[:-1], b[:-1]), a[-1] + b[-1]),
        lift=lift,
        finish=lambda *state: recipe.finish(*state[:-1]),
    )
