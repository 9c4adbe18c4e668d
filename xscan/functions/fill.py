"""Filling gaps with the last number seen."""

from functools import lru_cache

from xscan.frontend.annotations import ArrayT, Operand, Plain
from xscan.frontend.arguments import plain_axis
from xscan.frontend.groups import Groups, whole_number
from xscan.functions import refined
from xscan.functions.families import Scan
from xscan.operators import dtypes
from xscan.operators.missing import not_a_number, one_like
from xscan.operators.recipe import Feed, Recipe, Values, constant
from xscan.operators.tracer import Traced, apply, where

_LAST = Recipe(lambda a, b: (where(apply("isnan", b[0]), a[0], b[0]),))


@lru_cache(maxsize=64)
def _within(limit: Feed, exact: bool) -> Recipe:
    """Return the recipe whose state is the last number, and how many NaNs have come since."""

    def combine(a: Values, b: Values) -> Values:
        gap = apply("isnan", b[0])
        return where(gap, a[0], b[0]), where(gap, a[1] + b[1], b[1])

    def finish(last: Traced, since: Traced) -> Values:
        if last.dtype not in dtypes.INEXACT:
            return (last,)
        near = since <= limit.value(since.trace).astype(since.dtype)
        return (where(near, last, constant(not_a_number(last.dtype), last)),)

    return Recipe(
        combine,
        lift=lambda x: (x, apply("isnan", x).astype(one_like(x, exact).dtype)),
        finish=finish,
    )


FILL_FORWARD = Scan(name="fill_forward", recipe=_LAST, tuned=_within, has_own_call=False)


def fill_forward(
    x: ArrayT | Plain,
    /,
    *,
    axis: int | None = None,
    limit: int | None = None,
    reverse: bool = False,
    initial: Operand = None,
    segment_ids: Operand = None,
    by: Groups | None = None,
    reset: Operand = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Replace each NaN by the last number before it, with the arguments of `cumulative_sum`.

    A NaN stays if there is no such number, or if that is more than `limit` places back. `initial`
    stands one place before the start. With `reverse` this fills backward.

    Examples:
        >>> xscan.fill_forward([1, np.nan, np.nan, 4], limit=1)
        array([ 1.,  1., nan,  4.])
    """
    options = plain_axis(axis), None, False, False, reverse
    limit = None if limit is None else whole_number(limit, "limit", 0)
    operands = x, initial, segment_ids
    return refined.scan(FILL_FORWARD, operands, options, out, by, reset, setting=limit)
