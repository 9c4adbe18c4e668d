"""Spells composite and complex operations in real primitives, so that printers stay small."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

from xscan.operators import dtypes
from xscan.operators.dtypes import PART, DType
from xscan.operators.graph import Graph, Node
from xscan.operators.tracer import Trace, Traced, apply, primitive, where


def real_parts(types: Iterable[DType]) -> tuple[DType, ...]:
    """Replace each complex type with those of its two parts."""
    return tuple(
        part for dtype in types for part in ((PART[dtype],) * 2 if dtype in PART else (dtype,))
    )


@lru_cache(maxsize=1024)
def lower(graph: Graph, parameters: tuple[DType, ...] = ()) -> Graph:
    """Return the same function in `PRIMITIVES` alone.

    Each complex argument, result and parameter becomes two consecutive real ones, as in
    `real_parts`. `parameters` is the operator's, which the new numbering depends on.
    """
    trace = Trace()
    firsts = [0, *accumulate(2 if dtype in PART else 1 for dtype in parameters)]

    def leaf(dtype: DType, make: Callable[[DType, int], Traced]) -> Any:
        return Pair(make(PART[dtype], 0), make(PART[dtype], 1)) if dtype in PART else make(dtype, 0)

    def visit(node: Node, operands: list[Any]) -> Any:
        if node.op == "parameter":
            first = firsts[int(node.payload)]
            return leaf(
                node.dtype, lambda dtype, part: trace.node(node.op, dtype, (), first + part)
            )
        if node.op == "constant" and node.dtype in PART:
            parts = node.value.real, node.value.imag
            return leaf(node.dtype, lambda dtype, part: trace.value(parts[part], dtype))
        if node.op == "cast":
            return _cast(operands[0], node.dtype)
        if any(isinstance(operand, Pair) for operand in operands):
            return _COMPLEX[node.op](*operands)
        rules = _FLOAT if operands and operands[0].dtype in dtypes.FLOATS else _INTEGER
        if node.op in rules:
            return rules[node.op](*operands)
        return trace.node(node.op, node.dtype, operands, node.payload)

    arguments = [leaf(dtype, lambda part, _: trace.argument(part)) for dtype in graph.arguments]
    return trace.graph(_flattened(graph.evaluate(arguments, visit)))


class Pair(NamedTuple):
    """A complex number."""

    re: Traced
    im: Traced


def _flattened(values: Sequence[Any]) -> list[Traced]:
    return [part for value in values for part in (value if isinstance(value, Pair) else (value,))]


def _cast(value: Any, dtype: DType) -> Any:
    if dtype in PART:
        parts = value if isinstance(value, Pair) else (value, 0)
        return Pair(*(parts[0].trace.value(part, PART[dtype]) for part in parts))
    if isinstance(value, Pair):
        return (value.re != 0) | (value.im != 0) if dtype == "bool" else value.re.astype(dtype)
    return value.astype(dtype)


_fma, _copysign, _exp, _log, _log1p, _hypot, _atan2, _sin, _cos = (
    partial(primitive, op)
    for op in ("fma", "copysign", "exp", "log", "log1p", "hypot", "atan2", "sin", "cos")
)


def _integer_divmod(a: Traced, b: Traced) -> tuple[Traced, Traced]:
    signed = a.dtype in dtypes.SIGNED
    traps = (b == 0) | (b == -1) if signed else b == 0
    divisor = where(traps, 1, b)
    quotient = primitive("c_divide", a, divisor)
    rest = a - quotient * divisor
    if signed:
        rounded_up = (rest != 0) & ((rest < 0) != (b < 0))
        quotient = where(rounded_up, quotient - 1, quotient)
        rest = where(rounded_up, rest + b, rest)
    return where(traps, a * b, quotient), rest


def _shift(op: str, a: Traced, b: Traced) -> Traced:
    within = (b >= 0) & (b < 8 * dtypes.ITEMSIZE[a.dtype])
    sign = -(a < 0).astype(a.dtype) if op == "c_right_shift" else 0
    return where(within, primitive(op, a, where(within, b, 0)), sign)


def _integer_power(base: Traced, exponent: Traced) -> Traced:
    result = base.trace.value(1, base.dtype)
    for bit in range(8 * dtypes.ITEMSIZE[base.dtype]):
        result = where((primitive("c_right_shift", exponent, bit) & 1) != 0, result * base, result)
        base = base * base
    return result


def _float_divmod(a: Traced, b: Traced) -> tuple[Traced, Traced]:
    rest = primitive("fmod", a, b)
    rounded_up = (rest != 0) & ((rest < 0) != (b < 0))
    nearly = (a - rest) / b - rounded_up
    whole = primitive("floor", nearly)
    quotient = where(nearly == 0, _copysign(0, a / b), whole + (nearly - whole > 0.5))
    rest = where(rest == 0, _copysign(0, b), where(rounded_up, rest + b, rest))
    return where(b == 0, a / b, quotient), rest


def _logaddexp(a: Traced, b: Traced) -> Traced:
    return apply("maximum", a, b) + _log1p(_exp(where(a == b, 0, -abs(a - b))))


def _isinf(a: Traced) -> Traced:
    return apply("equal", abs(a), float("inf"))


def _multiply(a: Pair, b: Pair) -> Pair:
    return Pair(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


def _dot_and_add(a: Traced, b: Traced, c: Traced, d: Traced, addend: Traced) -> Traced:
    """Return `a * b + c * d + addend`, accurate even if the addend cancels the rest."""
    first, second = a * b, c * d
    total = first + second
    share = total - first
    lost = (first - (total - share)) + (second - share)
    return (total + addend) + (lost + _fma(a, b, -first) + _fma(c, d, -second))


def _complex_fma(a: Pair, b: Pair, c: Pair) -> Pair:
    return Pair(
        _dot_and_add(a.re, b.re, -a.im, b.im, c.re), _dot_and_add(a.re, b.im, a.im, b.re, c.im)
    )


def _divide(a: Pair, b: Pair) -> Pair:
    """Divide by Smith's method, which never squares the divisor."""
    flat = abs(b.re) >= abs(b.im)
    large, small = where(flat, b.re, b.im), where(flat, b.im, b.re)
    ratio = where(large == 0, 0, small / large)
    scale = where(large == 0, 0, large + small * ratio)
    re = where(flat, a.re + a.im * ratio, a.re * ratio + a.im)
    im = where(flat, a.im - a.re * ratio, a.im * ratio - a.re)
    return Pair(re / scale, im / scale)


def _complex_exp(a: Pair) -> Pair:
    size = _exp(a.re)
    return Pair(size * _cos(a.im), where(a.im == 0, a.im, size * _sin(a.im)))


def _complex_expm1(a: Pair) -> Pair:
    half_sine = _sin(a.im / 2)
    re = primitive("expm1", a.re) * _cos(a.im) - 2 * half_sine * half_sine
    return Pair(re, _complex_exp(a).im)


def _complex_log(a: Pair) -> Pair:
    return Pair(_log(_hypot(*a)), _atan2(a.im, a.re))


def _complex_sqrt(a: Pair) -> Pair:
    large = primitive("sqrt", abs(a.re) / 2 + _hypot(*a) / 2)
    small = where(large == 0, 0, abs(a.im) / (2 * large))
    right = a.re >= 0
    return Pair(where(right, large, small), _copysign(where(right, small, large), a.im))


def _complex_power(a: Pair, b: Pair) -> Pair:
    power = _complex_exp(_multiply(b, _complex_log(a)))
    one, zero = (b.re == 0) & (b.im == 0), (a.re == 0) & (a.im == 0) & (b.re > 0)
    return Pair(where(one, 1, where(zero, 0, power.re)), where(one | zero, 0, power.im))


def _by_part(function: Callable[..., Traced]) -> Callable[..., Pair]:
    return lambda *operands: Pair(*map(function, *operands))


_INTEGER: dict[str, Callable[..., Traced]] = {
    "floor_divide": lambda a, b: _integer_divmod(a, b)[0],
    "remainder": lambda a, b: _integer_divmod(a, b)[1],
    "bitwise_left_shift": partial(_shift, "c_left_shift"),
    "bitwise_right_shift": partial(_shift, "c_right_shift"),
    "pow": _integer_power,
    "isnan": lambda a: a.trace.value(False, "bool"),
    "isinf": lambda a: a.trace.value(False, "bool"),
}

_FLOAT: dict[str, Callable[..., Traced]] = {
    "floor_divide": lambda a, b: _float_divmod(a, b)[0],
    "remainder": lambda a, b: _float_divmod(a, b)[1],
    "logaddexp": _logaddexp,
    "isnan": lambda a: a != a,
    "isinf": _isinf,
}

_COMPLEX: dict[str, Callable[..., Any]] = {
    "add": _by_part(operator.add),
    "subtract": _by_part(operator.sub),
    "negative": _by_part(operator.neg),
    "where": lambda condition, a, b: _by_part(partial(where, condition))(a, b),
    "multiply": _multiply,
    "fma": _complex_fma,
    "divide": _divide,
    "pow": _complex_power,
    "abs": lambda a: _hypot(*a),
    "exp": _complex_exp,
    "expm1": _complex_expm1,
    "log": _complex_log,
    "log1p": lambda a: _complex_log(Pair(a.re + 1, a.im)),
    "sqrt": _complex_sqrt,
    "equal": lambda a, b: (a.re == b.re) & (a.im == b.im),
    "not_equal": lambda a, b: (a.re != b.re) | (a.im != b.im),
    "isnan": lambda a: (a.re != a.re) | (a.im != a.im),
    "isinf": lambda a: _isinf(a.re) | _isinf(a.im),
}
