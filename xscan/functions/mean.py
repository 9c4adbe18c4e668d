"""The arithmetic mean."""

from math import prod

from xscan.contract import Array
from xscan.frontend.annotations import ArrayT, Axes, Plain
from xscan.frontend.function import Arrays, Point
from xscan.frontend.groups import By
from xscan.functions import refined
from xscan.functions.families import Reduction, inexact
from xscan.functions.lines import with_axes
from xscan.operators.missing import not_a_number, one_like
from xscan.operators.recipe import Recipe

_AVERAGE = Recipe(
    lambda a, b: (a[0] + b[0], a[1] + b[1]),
    lift=lambda x: (x, one_like(x, exact=False)),
    finish=lambda total, count: (total / count,),
    identity=not_a_number,
    neutral=(0, 0),
    counts=True,
    commutes=True,
    widens=True,
)
"""The state counts its elements, so that the kernel depends on no length."""


def _gradient(point: Point, g: Array) -> Arrays:
    """Every element gets an equal part."""
    on, (spec,) = point.on, point.specs
    assert spec is not None
    shape = spec.shape
    count = prod(shape[axis] for axis in point.call.options.axis)
    return (on.xp.broadcast_to(with_axes(point, on.divide(g, count)), shape),)


MEAN = Reduction(name="mean", recipe=_AVERAGE, dtype=inexact, gradient=_gradient, unread=(0,))


def mean(
    x: ArrayT | Plain,
    /,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    by: By | None = None,
    skipna: bool = False,
    min_count: int = 0,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return the mean over some axes, with the arguments of `sum`. That of no elements is NaN.

    Bool and integers give the library's default float.

    Examples:
        >>> xscan.mean([[1, 2], [3, 5]], axis=1)
        array([1.5, 4. ])
    """
    return refined.reduce(MEAN, x, (axis, None, keepdims), out, by, skipna, min_count)
