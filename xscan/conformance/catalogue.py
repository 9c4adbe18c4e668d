"""The reference of each public function. The suite fails on a function that has none."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from xscan.conformance import reference
from xscan.conformance.reference import Host


class Reference(NamedTuple):
    """What a built-in scan or reduction of one array must give."""

    compute: Callable[..., Host]
    """Takes the input in a wide type, the result's type, and the function's options."""
    integers_give: Literal["own", "default int", "default float", "positions"]
    """The type of the result for bool and integers. `positions` holds for floats too."""
    error: Literal["none", "of magnitudes", "of the result", "of a loop"]
    """What the bound on the error of floats is relative to."""
    takes_complex: bool = False


def _walked(
    walk: Callable[..., list[Host]],
    ufunc: np.ufunc,
    identity: Any,
    x: Host,
    dtype: np.dtype[Any],
    **options: Any,
) -> Host:
    accumulate = reference.accumulator(ufunc)
    if ufunc is np.add and dtype.name in ("float64", "complex128"):
        accumulate = reference.compensated_sum
    if dtype.kind == "b":
        identity = identity > 0
    elif dtype.kind in "iu":
        identity = min(max(identity, np.iinfo(dtype).min), np.iinfo(dtype).max)
    return walk(accumulate, [x], [identity], **options)[0]


def _both(name: str, ufunc: np.ufunc, identity: float, *rest: Any) -> dict[str, Reference]:
    walks: Any = {name: reference.reduce, f"cumulative_{name}": reference.scan}
    return {own: Reference(partial(_walked, walks[own], ufunc, identity), *rest) for own in walks}


def _mean(x: Host, dtype: np.dtype[Any], **options: Any) -> Host:
    total = partial(_walked, reference.reduce, np.add, 0)
    return total(x, dtype, **options) / total(np.ones_like(x), dtype, **options)


BUILT_IN = {
    **_both("sum", np.add, 0, "default int", "of magnitudes", True),
    **_both("prod", np.multiply, 1, "default int", "of a loop", True),
    **_both("max", np.maximum, -np.inf, "own", "none"),
    **_both("min", np.minimum, np.inf, "own", "none"),
    **_both("logsumexp", np.logaddexp, -np.inf, "default float", "of the result"),
    "mean": Reference(_mean, "default float", "of magnitudes", True),
    "argmax": Reference(lambda x, _, **options: np.argmax(x, **options), "positions", "none"),
    "argmin": Reference(lambda x, _, **options: np.argmin(x, **options), "positions", "none"),
}
"""The tests of options, types, layouts and special values walk this table."""

OTHERS = {
    "linear_recurrence": "checks.check_recurrence",
    "segsum": "checks.check_segsum",
    "associative_scan": "checks.check_order",
    "associative_reduce": "checks.check_order",
    **dict.fromkeys(("var", "std", "count_nonzero", "any", "all"), "groups.reduce"),
    **dict.fromkeys(("cumulative_argmax", "cumulative_argmin", "fill_forward"), "groups.scan"),
    "map": "reference.mapped",
}
"""The functions that have tests of their own, and where in this package each reference is.

The layers are in `layers.LAYERS`.
"""
