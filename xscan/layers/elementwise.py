"""The elementwise parts that the Array API forms of several layers share."""

from math import log
from typing import Any

from xscan.contract import Array


def softplus(xp: Any, x: Array) -> Array:
    """Return `log(1 + exp(x))`."""
    return xp.logaddexp(x, xp.zeros_like(x))


def sigmoid(xp: Any, x: Array) -> Array:
    """Return `1 / (1 + exp(-x))`, in a form whose derivative does not overflow."""
    return xp.exp(-softplus(xp, -x))


def output(xp: Any, y: Array, x: Array, D: Array | None, z: Array | None) -> Array:
    """Add the skip connection, and apply the gate."""
    y = y if D is None else y + x * D
    return y if z is None else y * z * sigmoid(xp, z)


def decay(xp: Any, log_decay: Array, idle: Array) -> Array:
    """Return a decay. Where `idle` says that it scales only zeros, it stops short of overflow."""
    limit = log(float(xp.finfo(log_decay.dtype).max) / 2**32)
    return xp.exp(xp.where(idle & (log_decay > limit), limit, log_decay))
