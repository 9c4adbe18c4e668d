"""Reductions of whether elements are zero."""

from xscan.frontend.annotations import ArrayT, Axes, Plain
from xscan.frontend.groups import By
from xscan.functions import refined
from xscan.functions.families import Reduction
from xscan.operators.recipe import Recipe, Values
from xscan.operators.tracer import Traced


def _truth(x: Traced) -> Values:
    return (x.astype("bool"),)


ANY = Reduction(
    name="any",
    recipe=Recipe(lambda a, b: (a[0] | b[0],), _truth, identity=lambda _: False, commutes=True),
    gives=lambda _: "bool",
)
ALL = Reduction(
    name="all",
    recipe=Recipe(lambda a, b: (a[0] & b[0],), _truth, identity=lambda _: True, commutes=True),
    gives=lambda _: "bool",
)
COUNT_NONZERO = Reduction(
    name="count_nonzero",
    recipe=Recipe(
        lambda a, b: (a[0] + b[0],),
        lift=lambda x: (x.astype("bool").astype("int64"),),
        identity=lambda _: 0,
        commutes=True,
    ),
    gives=lambda traits: traits.default_int,
)


def any(
    x: ArrayT | Plain,
    /,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    by: By | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return whether any element is not zero, with the arguments of `sum`. Of none it is false.

    Examples:
        >>> xscan.any([[0, 0], [0, 3], [1, 2]], axis=1)
        array([False,  True,  True])
    """
    return refined.reduce(ANY, x, (axis, None, keepdims), out, by)


def all(
    x: ArrayT | Plain,
    /,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    by: By | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return whether no element is zero, with the arguments of `sum`. Of none it is true.

    Examples:
        >>> xscan.all([[0, 0], [0, 3], [1, 2]], axis=1)
        array([False, False,  True])
    """
    return refined.reduce(ALL, x, (axis, None, keepdims), out, by)


def count_nonzero(
    x: ArrayT | Plain,
    /,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    by: By | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """Return how many elements are not zero, with the arguments of `sum`. A NaN counts.

    Examples:
        >>> xscan.count_nonzero([[0, 0], [0, 3], [1, 2]], axis=1)
        array([0, 1, 2])
    """
    return refined.reduce(COUNT_NONZERO, x, (axis, None, keepdims), out, by)
