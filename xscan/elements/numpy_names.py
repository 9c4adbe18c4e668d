"""NumPy's functions that mean the same on elements, by the names that NumPy dispatches under."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xscan.elements import errors
from xscan.elements.element import Element, apply

OPERATORS = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow", "negative"),
    *("abs", "equal", "not_equal", "less", "less_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_invert"),
    *("bitwise_left_shift", "bitwise_right_shift"),
)


def call(name: str, operands: Sequence[Any], options: dict[str, Any]) -> Any:
    """Stand in for NumPy's function of that name."""
    if name in _STEPS and not options and (name != "where" or len(operands) == 3):
        return apply(_STEPS[name], operands)
    try:
        function = _COMPOSED[name]
        if options:
            inspect.signature(function).bind(*operands, **options)
    except (KeyError, TypeError):
        given = f" with {', '.join(options)}" if options else ""
        raise errors.foreign_function("numpy", name + given) from None
    return function(*operands, **options)


def _truth(x: Any) -> Any:
    return x.astype(bool) if isinstance(x, Element) else np.asarray(x, bool)


def _clip(a: Any, min: Any = None, max: Any = None) -> Any:
    a = a if min is None else np.maximum(a, min)
    return a if max is None else np.minimum(a, max)


_STEPS = {
    getattr(np, op).__name__: op
    for op in (*OPERATORS, *errors.ELEMENTWISE, "real", "imag", "matmul")
} | {"solve": "solve"}

_COMPOSED: dict[str, Callable[..., Any]] = {
    "greater": lambda a, b: apply("less", (b, a)),
    "greater_equal": lambda a, b: apply("less_equal", (b, a)),
    "positive": lambda a: a,
    "square": lambda a: a * a,
    "fabs": lambda a: abs(a / 1),
    "logical_and": lambda a, b: _truth(a) & _truth(b),
    "logical_or": lambda a, b: _truth(a) | _truth(b),
    "logical_xor": lambda a, b: _truth(a) ^ _truth(b),
    "logical_not": lambda a: ~_truth(a),
    "clip": _clip,
    "astype": Element.astype,
    "sum": Element.sum,
    "max": Element.max,
    "min": Element.min,
    "matrix_transpose": lambda a: a.mT,
    "stack": lambda arrays, axis=0: apply("stack", list(arrays), axis),
}

UFUNCS = tuple(name for name in (*_STEPS, *_COMPOSED) if isinstance(vars(np).get(name), np.ufunc))
