"""Elementwise functions for the operators of `associative_scan` and `associative_reduce`.

Each means what NumPy's function of the same name does. They take ordinary arrays and numbers too,
so an operator can be tried out by calling it.
"""

from typing import Any

import numpy as np

from xscan.operators import tracer

__all__ = [
    "exp",
    "expm1",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "logaddexp",
    "maximum",
    "minimum",
    "sqrt",
    "where",
]


def where(condition: Any, x: Any, y: Any, /) -> Any:
    """Return `x` where `condition` holds and `y` elsewhere. This is an operator's `if`."""
    return _call("where", condition, x, y)


def maximum(x: Any, y: Any, /) -> Any:
    """Return the larger operand, or NaN if either is NaN."""
    return _call("maximum", x, y)


def minimum(x: Any, y: Any, /) -> Any:
    """Return the smaller operand, or NaN if either is NaN."""
    return _call("minimum", x, y)


def exp(x: Any, /) -> Any:
    """Return e to the power `x`."""
    return _call("exp", x)


def expm1(x: Any, /) -> Any:
    """Return `exp(x) - 1`, accurately for small `x`."""
    return _call("expm1", x)


def log(x: Any, /) -> Any:
    """Return the natural logarithm."""
    return _call("log", x)


def log1p(x: Any, /) -> Any:
    """Return `log(1 + x)`, accurately for small `x`."""
    return _call("log1p", x)


def logaddexp(x: Any, y: Any, /) -> Any:
    """Return `log(exp(x) + exp(y))` without overflow."""
    return _call("logaddexp", x, y)


def sqrt(x: Any, /) -> Any:
    """Return the square root."""
    return _call("sqrt", x)


def isnan(x: Any, /) -> Any:
    """Return whether `x` is NaN."""
    return _call("isnan", x)


def isinf(x: Any, /) -> Any:
    """Return whether `x` is infinite."""
    return _call("isinf", x)


def _call(name: str, *operands: Any) -> Any:
    if any(isinstance(operand, tracer.Traced) for operand in operands):
        return tracer.where(*operands) if name == "where" else tracer.apply(name, *operands)
    import array_api_compat

    arrays = [operand for operand in operands if array_api_compat.is_array_api_obj(operand)]
    namespace = array_api_compat.array_namespace(*arrays) if arrays else np
    return getattr(namespace, name)(*operands)
