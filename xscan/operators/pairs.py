"""Complex arithmetic on pairs of reals. But for products, only a result may overflow."""

import operator
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, NamedTuple

from xscan.operators.tracer import Traced, apply, primitive, where

_fma, _copysign, _hypot, _atan2 = (
    partial(primitive, op) for op in ("fma", "copysign", "hypot", "atan2")
)
_exp, _expm1, _log, _log1p, _sin, _cos, _sqrt = (
    partial(primitive, op) for op in ("exp", "expm1", "log", "log1p", "sin", "cos", "sqrt")
)

_EXTREME = {"float32": 2.0**100, "float64": 2.0**960}
"""Beyond this, or its reciprocal, a number is scaled before its parts are added."""
_LARGE_EXPONENT = {"float32": 88.0, "float64": 709.0}


class Pair(NamedTuple):
    """A complex number."""

    re: Traced
    im: Traced


def _scaled(a: Pair) -> tuple[Pair, Traced]:
    """Return the number times a power of four that keeps it clear of both ends, and that power."""
    size, extreme = abs(a.re) + abs(a.im), _EXTREME[a.re.dtype]
    one = size.trace.value(1, size.dtype)
    scale = where(size > extreme, 0.25, where(size < 1 / extreme, 2.0**60, one))
    return Pair(a.re * scale, a.im * scale), scale


def _times_exp(factor: Traced, x: Traced) -> Traced:
    """Return `factor * exp(x)`, which may be finite where `exp(x)` is not."""
    large = x > _LARGE_EXPONENT[x.dtype]
    size = _exp(where(large, x * 0.25, x))
    product = where(large, factor * size * size * size, factor) * size
    return where(factor == 0, factor, product)


def _multiply(a: Pair, b: Pair) -> Pair:
    return Pair(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


def _dot_and_add(a: Traced, b: Traced, c: Traced, d: Traced, addend: Traced) -> Traced:
    """Return `a * b + c * d + addend`, accurate even if the addend cancels the rest."""
    first, second = a * b, c * d
    total = first + second
    share = total - first
    lost = (first - (total - share)) + (second - share)
    return (total + addend) + (lost + _fma(a, b, -first) + _fma(c, d, -second))


def _multiply_add(a: Pair, b: Pair, c: Pair) -> Pair:
    return Pair(
        _dot_and_add(a.re, b.re, -a.im, b.im, c.re), _dot_and_add(a.re, b.im, a.im, b.re, c.im)
    )


def _chain(a: Pair, b: Pair, *total: Pair) -> Pair:
    zero = ((a.re == 0) & (a.im == 0)) | ((b.re == 0) & (b.im == 0))
    product = Pair(*(where(zero, 0, part) for part in _multiply(a, b)))
    return _by_part(operator.add)(product, *total) if total else product


def _divide(a: Pair, b: Pair) -> Pair:
    """Divide by Smith's method, which never squares the divisor."""
    (a, a_scale), (b, b_scale) = _scaled(a), _scaled(b)
    flat = abs(b.re) >= abs(b.im)
    large, small = where(flat, b.re, b.im), where(flat, b.im, b.re)
    ratio = where(large == 0, 0, small / large)
    divisor = where(large == 0, 0, large + small * ratio)
    re = where(flat, a.re + a.im * ratio, a.re * ratio + a.im)
    im = where(flat, a.im - a.re * ratio, a.im * ratio - a.re)
    scale = b_scale / a_scale
    return Pair(re / divisor * scale, im / divisor * scale)


def _exponential(a: Pair) -> Pair:
    return Pair(_times_exp(_cos(a.im), a.re), _times_exp(_sin(a.im), a.re))


def _exponential_less_one(a: Pair) -> Pair:
    whole, half_sine = _exponential(a), _sin(a.im / 2)
    re = _expm1(a.re) * _cos(a.im) - 2 * half_sine * half_sine
    return Pair(where(a.re > 1, whole.re - 1, re), whole.im)


def _logarithm_from(a: Pair, excess: Traced) -> Pair:
    """Take a logarithm, given the square of the number's size less one."""
    scaled, scale = _scaled(a)
    far = _log(_hypot(*scaled)) - _log(scale)
    return Pair(where(abs(excess) < 0.5, _log1p(excess) / 2, far), _atan2(a.im, a.re))


def _logarithm(a: Pair) -> Pair:
    large, small = (apply(op, abs(a.re), abs(a.im)) for op in ("maximum", "minimum"))
    return _logarithm_from(a, (large - 1) * (large + 1) + small * small)


def _logarithm_of_one_more(a: Pair) -> Pair:
    return _logarithm_from(Pair(a.re + 1, a.im), a.re * (a.re + 2) + a.im * a.im)


def _root(a: Pair) -> Pair:
    scaled, scale = _scaled(a)
    large = _sqrt((abs(scaled.re) + _hypot(*scaled)) / 2) / _sqrt(scale)
    small = where(large == 0, 0, abs(a.im) / (2 * large))
    large, small = (where(abs(a.im) == inf, inf, part) for part in (large, small))
    right = a.re >= 0
    return Pair(where(right, large, small), _copysign(where(right, small, large), a.im))


def _power(a: Pair, b: Pair) -> Pair:
    power = _exponential(_multiply(b, _logarithm(a)))
    one, zero = (b.re == 0) & (b.im == 0), (a.re == 0) & (a.im == 0) & (b.re > 0)
    return Pair(where(one, 1, where(zero, 0, power.re)), where(one | zero, 0, power.im))


def _hyperbolic(even: Traced, odd: Traced, x: Traced) -> Pair:
    """Return `even * cosh(x)` and `odd * sinh(x)`."""
    half = _expm1(-2 * abs(x)) / 2
    return Pair(_times_exp(even * (1 + half), abs(x)), _times_exp(odd * _copysign(half, x), abs(x)))


def _hyperbolic_tangent(a: Pair) -> Pair:
    """Divide `sinh x cosh x + i sin y cos y` by `sinh(x)^2 + cos(y)^2`, with both scaled down."""
    less_one, cosine = _expm1(-2 * abs(a.re)), _cos(a.im)
    faded = 4 * _exp(-2 * abs(a.re)) * cosine
    divisor = less_one * less_one + faded * cosine
    return Pair(_copysign(less_one * (less_one + 2), a.re) / divisor, faded * _sin(a.im) / divisor)


def _sign(a: Pair) -> Pair:
    scaled, _ = _scaled(a)
    size = _hypot(*scaled)

    def part(own: Traced, other: Traced) -> Traced:
        alone = (abs(own) == inf) & (abs(other) != inf)
        return where(size == 0, 0, where(alone, _copysign(1, own), own / size))

    return Pair(part(*scaled), part(*reversed(scaled)))


def _by_part(function: Callable[..., Traced]) -> Callable[..., Pair]:
    return lambda *operands: Pair(*map(function, *operands))


RULES: dict[str, Callable[..., Any]] = {
    "add": _by_part(operator.add),
    "subtract": _by_part(operator.sub),
    "negative": _by_part(operator.neg),
    "where": lambda condition, a, b: _by_part(partial(where, condition))(a, b),
    "multiply": _multiply,
    "fma": _multiply_add,
    "chain": _chain,
    "divide": _divide,
    "pow": _power,
    "abs": lambda a: _hypot(*a),
    "exp": _exponential,
    "expm1": _exponential_less_one,
    "log": _logarithm,
    "log1p": _logarithm_of_one_more,
    "sqrt": _root,
    "sin": lambda a: _hyperbolic(_sin(a.re), _cos(a.re), a.im),
    "cos": lambda a: _hyperbolic(_cos(a.re), -_sin(a.re), a.im),
    "tanh": _hyperbolic_tangent,
    "sign": _sign,
    "conj": lambda a: Pair(a.re, -a.im),
    "imag": lambda a: a.im,
    "equal": lambda a, b: (a.re == b.re) & (a.im == b.im),
    "not_equal": lambda a, b: (a.re != b.re) | (a.im != b.im),
    "isnan": lambda a: (a.re != a.re) | (a.im != a.im),
    "isinf": lambda a: (abs(a.re) == inf) | (abs(a.im) == inf),
}
"""Each operation that takes complex numbers."""
