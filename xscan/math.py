"""Functions for the operators of `associative_scan`, `associative_reduce` and `map`.

Each means what NumPy's function of the same name does. They take ordinary arrays and numbers too,
so an operator can be tried out by calling it. On PyOpenCL arrays the elementwise ones run through
`map`.
"""

from collections.abc import Sequence
from typing import Any

from xscan.functions.anywhere import call as _call

__all__ = [
    "astype",
    "ceil",
    "clip",
    "conj",
    "cos",
    "exp",
    "expm1",
    "floor",
    "fmax",
    "fmin",
    "imag",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "logaddexp",
    "logsumexp",
    "max",
    "maximum",
    "min",
    "minimum",
    "real",
    "sign",
    "sin",
    "solve",
    "sqrt",
    "stack",
    "sum",
    "tanh",
    "where",
]

_Axes = int | tuple[int, ...] | None


def where(condition: Any, x: Any, y: Any, /) -> Any:
    """Return `x` where `condition` holds and `y` elsewhere. This is an operator's `if`.

    Examples:
        >>> xscan.math.where(np.array([True, False]), 1, 2)
        array([1, 2])
    """
    return _call("where", condition, x, y)


def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    """Return `x`, raised to at least `min` and then lowered to at most `max`.

    Examples:
        >>> xscan.math.clip(np.array([-2, 1, 5]), 0, 3)
        array([0, 1, 3])
    """
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def astype(x: Any, dtype: Any, /) -> Any:
    """Cast to a dtype of any library, or to the one of that name.

    Examples:
        >>> xscan.math.astype(np.array([1.9]), "int8")
        array([1], dtype=int8)
    """
    return _call("astype", x, dtype=dtype)


def maximum(x: Any, y: Any, /) -> Any:
    """Return the larger operand, or NaN if either is NaN.

    Examples:
        >>> xscan.math.maximum(np.array([1, np.nan]), 2)
        array([ 2., nan])
    """
    return _call("maximum", x, y)


def minimum(x: Any, y: Any, /) -> Any:
    """Return the smaller operand, or NaN if either is NaN.

    Examples:
        >>> xscan.math.minimum(np.array([1, np.nan]), 2)
        array([ 1., nan])
    """
    return _call("minimum", x, y)


def fmax(x: Any, y: Any, /) -> Any:
    """Return the larger operand, or the other if one is NaN.

    Examples:
        >>> xscan.math.fmax(np.array([1, np.nan]), 2)
        array([2., 2.])
    """
    return _call("fmax", x, y)


def fmin(x: Any, y: Any, /) -> Any:
    """Return the smaller operand, or the other if one is NaN.

    Examples:
        >>> xscan.math.fmin(np.array([1, np.nan]), 2)
        array([1., 2.])
    """
    return _call("fmin", x, y)


def exp(x: Any, /) -> Any:
    """Return e to the power `x`.

    Examples:
        >>> xscan.math.exp(np.array([0, -np.inf]))
        array([1., 0.])
    """
    return _call("exp", x)


def expm1(x: Any, /) -> Any:
    """Return `exp(x) - 1`, accurately for small `x`.

    Examples:
        >>> xscan.math.expm1(np.array([1e-20]))
        array([1.e-20])
    """
    return _call("expm1", x)


def log(x: Any, /) -> Any:
    """Return the natural logarithm.

    Examples:
        >>> xscan.math.log(np.array([1, np.e]))
        array([0., 1.])
    """
    return _call("log", x)


def log1p(x: Any, /) -> Any:
    """Return `log(1 + x)`, accurately for small `x`.

    Examples:
        >>> xscan.math.log1p(np.array([1e-20]))
        array([1.e-20])
    """
    return _call("log1p", x)


def logaddexp(x: Any, y: Any, /) -> Any:
    """Return `log(exp(x) + exp(y))` without overflow.

    Examples:
        >>> xscan.math.logaddexp(np.array([1000.0]), 0)
        array([1000.])
    """
    return _call("logaddexp", x, y)


def sqrt(x: Any, /) -> Any:
    """Return the square root.

    Examples:
        >>> xscan.math.sqrt(np.array([4, 9]))
        array([2., 3.])
    """
    return _call("sqrt", x)


def sin(x: Any, /) -> Any:
    """Return the sine.

    Examples:
        >>> xscan.math.sin(np.array([0, np.pi / 2]))
        array([0., 1.])
    """
    return _call("sin", x)


def cos(x: Any, /) -> Any:
    """Return the cosine.

    Examples:
        >>> xscan.math.cos(np.array([0, np.pi]))
        array([ 1., -1.])
    """
    return _call("cos", x)


def tanh(x: Any, /) -> Any:
    """Return the hyperbolic tangent.

    Examples:
        >>> xscan.math.tanh(np.array([0, np.inf]))
        array([0., 1.])
    """
    return _call("tanh", x)


def sign(x: Any, /) -> Any:
    """Return -1, 0 or 1, or NaN for NaN. For a complex number it is `x / abs(x)`.

    Examples:
        >>> xscan.math.sign(np.array([-3, 0, 2]))
        array([-1,  0,  1])
    """
    return _call("sign", x)


def floor(x: Any, /) -> Any:
    """Round down.

    Examples:
        >>> xscan.math.floor(np.array([-1.5, 1.5]))
        array([-2.,  1.])
    """
    return _call("floor", x)


def ceil(x: Any, /) -> Any:
    """Round up.

    Examples:
        >>> xscan.math.ceil(np.array([-1.5, 1.5]))
        array([-1.,  2.])
    """
    return _call("ceil", x)


def conj(x: Any, /) -> Any:
    """Return the complex conjugate.

    Examples:
        >>> xscan.math.conj(np.array([1 + 2j]))
        array([1.-2.j])
    """
    return _call("conj", x)


def real(x: Any, /) -> Any:
    """Return the real part.

    Examples:
        >>> xscan.math.real(np.array([1 + 2j]))
        array([1.])
    """
    return _call("real", x)


def imag(x: Any, /) -> Any:
    """Return the imaginary part.

    Examples:
        >>> xscan.math.imag(np.array([1 + 2j]))
        array([2.])
    """
    return _call("imag", x)


def isnan(x: Any, /) -> Any:
    """Return whether `x` is NaN.

    Examples:
        >>> xscan.math.isnan(np.array([1, np.inf, np.nan]))
        array([False, False,  True])
    """
    return _call("isnan", x)


def isinf(x: Any, /) -> Any:
    """Return whether `x` is infinite.

    Examples:
        >>> xscan.math.isinf(np.array([1, np.inf, np.nan]))
        array([False,  True, False])
    """
    return _call("isinf", x)


def isfinite(x: Any, /) -> Any:
    """Return whether `x` is neither infinite nor NaN.

    Examples:
        >>> xscan.math.isfinite(np.array([1, np.inf, np.nan]))
        array([ True, False, False])
    """
    return _call("isfinite", x)


def sum(x: Any, /, axis: _Axes = None, *, keepdims: bool = False) -> Any:
    """Add up an element's numbers over some of its axes, by default all.

    Examples:
        >>> xscan.math.sum(np.array([[1, 2], [3, 4]]), axis=-1)
        array([3, 7])
    """
    return _call("sum", x, axis=axis, keepdims=keepdims)


def max(x: Any, /, axis: _Axes = None, *, keepdims: bool = False) -> Any:
    """Return the largest number over some axes, or NaN if there is one.

    Examples:
        >>> xscan.math.max(np.array([[1, 2], [3, 4]]), axis=-1)
        array([2, 4])
    """
    return _call("max", x, axis=axis, keepdims=keepdims)


def min(x: Any, /, axis: _Axes = None, *, keepdims: bool = False) -> Any:
    """Return the smallest number over some axes, or NaN if there is one.

    Examples:
        >>> xscan.math.min(np.array([[1, 2], [3, 4]]), axis=-1)
        array([1, 3])
    """
    return _call("min", x, axis=axis, keepdims=keepdims)


def logsumexp(x: Any, /, axis: _Axes = None, *, keepdims: bool = False) -> Any:
    """Return `log(sum(exp(x)))` over some axes, without overflow.

    Examples:
        The product of matrices of log probabilities:

        >>> def log_matmul(a, b):
        ...     return xscan.math.logsumexp(a[..., :, :, None] + b[..., None, :, :], axis=-2)
        >>> np.exp(log_matmul(np.zeros((2, 2)), np.zeros((2, 2))))
        array([[2., 2.],
               [2., 2.]])
    """
    x = _call("inexact", x)
    peak = max(x, axis, keepdims=True)
    # An infinite peak is the result. Keeping it out of the rest leaves every gradient finite.
    stuck = isinf(peak)
    total = sum(exp(where(stuck, 0, x) - where(stuck, 0, peak)), axis, keepdims=True)
    return sum(peak + log(total), axis, keepdims=keepdims)


def stack(elements: Sequence[Any], /, axis: int = 0) -> Any:
    """Join elements of one shape along a new axis. A number is repeated to fit.

    Examples:
        >>> xscan.math.stack([np.array(3), 1])
        array([3, 1])
    """
    if not elements:
        raise ValueError("stack got no elements, but needs at least one")
    return _call("stack", *elements, axis=axis)


def solve(a: Any, b: Any, /) -> Any:
    """Return `x` such that `a @ x` is `b`, by elimination with partial pivoting.

    `b` is a vector if it has one axis, and a matrix otherwise. In a kernel, a singular `a` gives
    infinities or NaNs.

    Examples:
        >>> xscan.math.solve(np.array([[0, 2], [1, 0]]), np.array([4, 3]))
        array([3., 2.])
    """
    return _call("solve", a, b)
