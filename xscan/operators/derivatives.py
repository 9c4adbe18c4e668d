"""The derivative of each operation, and the vector-Jacobian product of a graph.

Nothing is conjugated: a cotangent `g` of `y` stands for the change `real(g * dy)`.

A cotangent never meets a slope in a plain product. A mask selects, and anything else goes through
`chain`, in which a zero wins against an infinity or a NaN. So nothing leaks from a branch that was
not taken, or from a result that nobody asked about.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from xscan.operators import dtypes
from xscan.operators.dtypes import DType, computed_as
from xscan.operators.graph import Graph
from xscan.operators.tracer import Trace, Traced, apply, primitive, where

Cotangent: TypeAlias = Traced | None
"""`None` is a zero that takes no work."""

Slope: TypeAlias = Traced | int
"""A number, a mask, or one of the integers 0, 1 and -1."""


def chain(a: Traced, b: Traced, total: Cotangent = None) -> Traced:
    """Return `total + a * b`, where a product with zero is zero, whatever the other factor."""
    one = a.trace.value(1, a.dtype).position
    if one in (a.position, b.position):
        return plus(total, b.astype(a.dtype) if a.position == one else a)
    return primitive("chain", a, b, *(() if total is None else (total,)))


def plus(total: Cotangent, term: Traced) -> Traced:
    """Add a term to a cotangent."""
    return term if total is None else total + term


def shares(gap: Traced) -> tuple[Traced, Traced]:
    """Return `exp(gap)` and 1 as fractions of their sum. Their derivatives are finite too."""
    ahead = gap >= 0
    ratio = apply("exp", where(ahead, -gap, gap))
    large = 1 / (1 + ratio)
    return where(ahead, large, ratio * large), where(ahead, ratio * large, large)


def difference(a: Traced, b: Traced) -> Traced:
    """Return `a - b`, which is zero for equal infinities."""
    return where((a == b) & apply("isinf", a), 0, a - b)


def _either(mask: Traced) -> tuple[Traced, Traced]:
    return mask, ~mask


def _unit(a: Traced) -> Traced:
    """Return the slope of `abs`. At a real zero it is 1, as a tie goes to the first operand."""
    if a.dtype in dtypes.COMPLEX:
        return _conj(apply("sign", a))
    return where(a < 0, -1, a.trace.value(1, a.dtype))


def _half_per_size(a: Traced) -> Traced:
    return where(a == 0, 0, 0.5 / abs(a))


_conj, _exp, _log, _sin, _cos = (partial(apply, op) for op in ("conj", "exp", "log", "sin", "cos"))

SLOPES: dict[str, Callable[..., Sequence[Slope]]] = {
    "cast": lambda y, a: [1],
    "negative": lambda y, a: [-1],
    "add": lambda y, a, b: [1, 1],
    "subtract": lambda y, a, b: [1, -1],
    "multiply": lambda y, a, b: [b, a],
    "fma": lambda y, a, b, c: [b, a, 1],
    "chain": lambda y, a, b, *total: [b, a, 1],
    "divide": lambda y, a, b: [1 / b, -y / b],
    "remainder": lambda y, a, b: [1, -(a // b)],
    "floor_divide": lambda y, a, b: [0, 0],
    "floor": lambda y, a: [0],
    "pow": lambda y, a, b: [chain(b, a ** (b - 1)), chain(y, _log(where(a == 0, 1, a)))],
    "sqrt": lambda y, a: [0.5 / y],
    "exp": lambda y, a: [y],
    "decay": lambda y, a: [y],
    "expm1": lambda y, a: [_exp(a)],
    "log": lambda y, a: [1 / a],
    "log1p": lambda y, a: [1 / (1 + a)],
    "logaddexp": lambda y, a, b: shares(difference(a, b)),
    "sin": lambda y, a: [_cos(a)],
    "cos": lambda y, a: [-_sin(a)],
    "tanh": lambda y, a: [(1 - y) * (1 + y)],
    "where": lambda y, condition, a, b: [0, *_either(condition)],
    "maximum": lambda y, a, b: _either((a >= b) | (a != a)),
    "minimum": lambda y, a, b: _either((a <= b) | (a != a)),
    "abs": lambda y, a: [_unit(a)],
    "copysign": lambda y, a, b: [primitive("copysign", 1, b) * _unit(a), 0],
    "imag": lambda y, a: [a.trace.value(-1j, a.dtype)],
    "conj": lambda y, a: [0],
    "sign": lambda y, a: [_half_per_size(a)],
}
"""From an inexact result and its operands to the partial derivative by each operand."""

CONJUGATE_SLOPES: dict[str, Callable[..., Slope]] = {
    "conj": lambda y, a: 1,
    "sign": lambda y, a: -y * y * _half_per_size(a),
}
"""The derivative by the operand's conjugate, for the complex functions that have one."""


class Tape:
    """A graph that has been copied into a trace, and can be walked back any number of times."""

    def __init__(self, trace: Trace, graph: Graph, arguments: Sequence[Traced]) -> None:
        self._graph = graph
        self._values: list[Traced] = []
        for op, dtype, operands, payload in graph.nodes:
            self._values.append(
                arguments[int(payload)]
                if op == "argument"
                else trace.node(op, dtype, [self._values[used] for used in operands], payload)
            )
        self.results = tuple(self._values[position] for position in graph.results)

    def pull_back(self, cotangents: Sequence[Cotangent]) -> list[Cotangent]:
        """Return the cotangent of each argument, from that of each result. None is a half type."""
        graph, values = self._graph, self._values
        totals: dict[int, Traced] = {}
        for position, g in zip(graph.results, cotangents, strict=True):
            if g is not None and values[position].dtype in dtypes.INEXACT:
                totals[position] = plus(totals.get(position), g.astype(computed_as(g.dtype)))
        found: list[Cotangent] = [None] * len(graph.arguments)
        for position in reversed(range(len(values))):
            if (g := totals.pop(position, None)) is None:
                continue
            op, _, used, payload = graph.nodes[position]
            if op == "argument":
                found[int(payload)] = g
            if not used:
                continue
            point = values[position], *(values[at] for at in used)
            for at, slope in zip(used, SLOPES[op](*point), strict=False):
                if values[at].dtype in dtypes.INEXACT and (isinstance(slope, Traced) or slope):
                    totals[at] = _through(slope, g, computed_as(values[at].dtype), totals.get(at))
            if op in CONJUGATE_SLOPES:
                term = _conj(_through(CONJUGATE_SLOPES[op](*point), g, g.dtype, None))
                totals[used[0]] = plus(totals.get(used[0]), term)
        return found


def _through(slope: Slope, g: Traced, dtype: DType, total: Cotangent) -> Traced:
    """Add what a cotangent contributes to an operand of `dtype`."""
    g = g.astype(dtype)
    if not isinstance(slope, Traced):
        return plus(total, g if slope > 0 else -g)
    return plus(total, where(slope, g, 0)) if slope.dtype == "bool" else chain(g, slope, total)
