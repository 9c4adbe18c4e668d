"""The elementwise functions around the recurrences, and their slopes."""

import math

from xscan_numpy.ir import Value, elementary, mad

LOG2_E = 1 / math.log(2)
_ATANH_TERMS = {"float32": 7, "float64": 16}


def softplus(x: Value) -> Value:
    """Return `log(1 + exp(x))`, by `log(1 + e) = 2 atanh(e / (2 + e))` for `e <= 1`."""
    power, rest = elementary.exp2_factors(x.intrinsic("fabs") * -LOG2_E, finite=True)
    e = mad(power, rest, power)
    ratio, series = e / (e + 2), x.like(0)
    for n in reversed(range(_ATANH_TERMS[x.dtype])):
        series = mad(series, ratio * ratio, 2 / (2 * n + 1))
    return mad(series, ratio, x.at_least(0))


def sigmoid(x: Value) -> Value:
    """Return `1 / (1 + exp(-x))`, which is the slope of softplus."""
    return x.like(1) / _one_more_than_exp(-x)


def silu(x: Value) -> Value:
    """Return `x * sigmoid(x)`."""
    return x / _one_more_than_exp(-x)


def silu_and_slope(x: Value) -> tuple[Value, Value]:
    """Return `silu(x)` and its derivative."""
    share = sigmoid(x)
    return x * share, mad(x * share, share.like(1) - share, share)


def _one_more_than_exp(x: Value) -> Value:
    power, rest = elementary.exp2_factors(x * LOG2_E, finite=False)
    return mad(power, rest + 1, 1)
