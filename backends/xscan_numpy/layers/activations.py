"""The elementwise functions around the recurrences, and their slopes."""

import math

from xscan_numpy.ir import Value, elementary, mad

LOG2_E = 1 / math.log(2)


def softplus(x: Value) -> Value:
    """Return `log(1 + exp(x))`."""
    return x.at_least(0) + elementary.log1p(elementary.exp(-x.intrinsic("fabs")))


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
