"""Spells composite and complex operations in real primitives, so that printers stay small."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

from xscan.operators import dtypes, halves, pairs
from xscan.operators.dtypes import PART, DType
from xscan.operators.graph import Graph, Node
from xscan.operators.pairs import Pair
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
            return pairs.RULES[node.op](*operands)
        rules = _FLOAT if operands and operands[0].dtype in dtypes.FLOATS else _INTEGER
        if node.op in rules:
            return rules[node.op](*operands)
        return trace.node(node.op, node.dtype, operands, node.payload)

    arguments = [leaf(dtype, lambda part, _: trace.argument(part)) for dtype in graph.arguments]
    return trace.graph(_flattened(graph.evaluate(arguments, visit)))


def _flattened(values: Sequence[Any]) -> list[Traced]:
    return [part for value in values for part in (value if isinstance(value, Pair) else (value,))]


def _cast(value: Any, dtype: DType) -> Any:
    if dtype in PART:
        parts = value if isinstance(value, Pair) else (value, 0)
        return Pair(*(parts[0].trace.value(part, PART[dtype]) for part in parts))
    if isinstance(value, Pair):
        return (value.re != 0) | (value.im != 0) if dtype == "bool" else _cast(value.re, dtype)
    return (halves.toward(value, dtype) if dtype in dtypes.HALVES else value).astype(dtype)


_copysign, _exp, _log1p = (partial(primitive, op) for op in ("copysign", "exp", "log1p"))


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


def _chain(a: Traced, b: Traced, *total: Traced) -> Traced:
    product = primitive("fma", a, b, *total) if total else a * b
    return where((a == 0) | (b == 0), total[0] if total else 0, product)


def _tanh(a: Traced) -> Traced:
    less_one = primitive("expm1", -2 * abs(a))
    return _copysign(less_one / (less_one + 2), a)


_INTEGER: dict[str, Callable[..., Traced]] = {
    "floor_divide": lambda a, b: _integer_divmod(a, b)[0],
    "remainder": lambda a, b: _integer_divmod(a, b)[1],
    "bitwise_left_shift": partial(_shift, "c_left_shift"),
    "bitwise_right_shift": partial(_shift, "c_right_shift"),
    "isnan": lambda a: a.trace.value(False, "bool"),
    "isinf": lambda a: a.trace.value(False, "bool"),
}

_FLOAT: dict[str, Callable[..., Traced]] = {
    "floor_divide": lambda a, b: _float_divmod(a, b)[0],
    "remainder": lambda a, b: _float_divmod(a, b)[1],
    "logaddexp": _logaddexp,
    "tanh": _tanh,
    "chain": _chain,
    "isnan": lambda a: a != a,
    "isinf": lambda a: abs(a) == float("inf"),
}
