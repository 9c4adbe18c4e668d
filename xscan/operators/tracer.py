"""Turns plain Python arithmetic into a `Graph`, with the type rules of NumPy 2."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn

import numpy as np

from xscan.operators import dtypes
from xscan.operators.dtypes import DType, computed_as
from xscan.operators.graph import COMPARISONS, Graph, Node


class Trace:
    """A graph under construction."""

    def __init__(self, *, doubles: bool = True) -> None:
        """`doubles` is whether promotion may reach double precision, which some devices lack."""
        self._narrowed = {} if doubles else {"float64": "float32", "complex128": "complex64"}
        self._arguments: list[DType] = []
        self._positions: dict[Node, int] = {}

    def node(
        self, op: str, dtype: DType, operands: Sequence["Traced"] = (), payload: int | bytes = 0
    ) -> "Traced":
        """Add a node as it is, with no promotion."""
        assert all(operand.trace is self for operand in operands)
        node = Node(op, dtype, tuple(operand.position for operand in operands), payload)
        return Traced(self, self._positions.setdefault(node, len(self._positions)), dtype)

    def argument(self, dtype: DType) -> "Traced":
        """Add the next argument."""
        self._arguments.append(dtype)
        return self.node("argument", dtype, payload=len(self._arguments) - 1)

    def value(self, value: Any, dtype: DType) -> "Traced":
        """Convert a traced value or a number to `dtype`."""
        if isinstance(value, Traced):
            return value.astype(dtype)
        if dtype in dtypes.HALVES:
            return self.value(value, "float32").astype(dtype)
        with np.errstate(over="ignore"):
            scalar = np.dtype(dtype).type(value)
        return self.node("constant", dtype, payload=scalar.tobytes())

    def available(self, dtype: DType) -> DType:
        """Return the type to use where NumPy would use `dtype`."""
        return self._narrowed.get(dtype, dtype)

    def graph(self, results: Sequence["Traced"]) -> Graph:
        """Return the graph that computes `results`, less the nodes that it does not need."""
        assert all(result.trace is self for result in results)
        nodes = list(self._positions)
        needed = {result.position for result in results}
        for position in reversed(range(len(nodes))):
            if position in needed:
                needed.update(nodes[position].operands)
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        kept = (nodes[old] for old in renumbered)
        return Graph(
            tuple(self._arguments),
            tuple(
                Node(op, dtype, tuple(renumbered[used] for used in operands), payload)
                for op, dtype, operands, payload in kept
            ),
            tuple(renumbered[result.position] for result in results),
        )


def _forward(op: str) -> Callable[["Traced", Any], "Traced"]:
    return lambda self, other: apply(op, self, other)


def _both_ways(op: str) -> tuple[Callable[["Traced", Any], "Traced"], ...]:
    return _forward(op), lambda self, other: apply(op, other, self)


class Traced:
    """Stands for one element while an operator is traced."""

    __slots__ = ("dtype", "position", "trace")

    def __init__(self, trace: Trace, position: int, dtype: DType) -> None:
        self.trace, self.position, self.dtype = trace, position, dtype

    def __repr__(self) -> str:
        return f"<traced {self.dtype}>"

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("pow")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("bitwise_left_shift")
    __rshift__, __rrshift__ = _both_ways("bitwise_right_shift")
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")
    __eq__: Any = _forward("equal")
    __ne__: Any = _forward("not_equal")

    def __neg__(self) -> "Traced":
        return apply("negative", self)

    def __pos__(self) -> "Traced":
        return self

    def __abs__(self) -> "Traced":
        return apply("abs", self)

    def __invert__(self) -> "Traced":
        return apply("bitwise_invert", self)

    def __bool__(self) -> NoReturn:
        raise TypeError("a traced value is not known yet: use `where`")

    __array_ufunc__ = None  # A NumPy scalar on the left then leaves the operation to this class.

    def astype(self, dtype: DType) -> "Traced":
        """Cast. A half type is read as float32, which is exact."""
        if dtype == self.dtype:
            return self
        if self.dtype in dtypes.HALVES and dtype != "float32":
            return self.astype("float32").astype(dtype)
        return self.trace.node("cast", dtype, (self,))


def apply(op: str, *operands: Any) -> Traced:
    """Trace the Array API function `op`. At least one operand is traced, and the rest numbers."""
    trace = _trace_of(operands)
    if op in ("real", "imag"):
        return _part(op, *operands)
    *taken, given = map(trace.available, _signature(op, tuple(map(_type_of, operands))))
    if op == "pow" and type(exponent := operands[1]) is int:
        if exponent < 0 and given in dtypes.INTEGERS:
            raise ValueError(f"an integer is raised to the negative power {exponent}")
        if abs(exponent) <= _MULTIPLIED_OUT and (exponent >= 0 or given in dtypes.COMPLEX):
            return _power(trace.value(operands[0], given), exponent)
    if op in COMPARISONS and taken[0] in dtypes.INTEGERS:
        return _compare_integers(trace, op, operands, taken)
    values = [trace.value(operand, dtype) for operand, dtype in zip(operands, taken, strict=True)]
    if taken[0] in dtypes.COMPLEX and op in _ORDERED:
        raise TypeError(f"{op} got complex numbers, which have no order")
    if taken[0] == "bool" and op in _ON_BOOLS:
        return _ON_BOOLS[op](*values)
    if taken[0] not in dtypes.COMPLEX and op in _ON_REALS:
        return _ON_REALS[op](*values)
    if op == "isfinite":
        return ~(apply("isnan", *values) | apply("isinf", *values))
    return trace.node(op, given, values)


def where(condition: Any, chosen: Any, otherwise: Any) -> Traced:
    """Trace a selection."""
    trace = _trace_of((condition, chosen, otherwise))
    kinds = (_type_of(chosen), _type_of(otherwise))
    dtype = np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds)).name
    dtype = trace.available(dtype)
    _type_of(condition)
    values = (
        trace.value(condition, "bool"),
        trace.value(chosen, dtype),
        trace.value(otherwise, dtype),
    )
    return trace.node("where", dtype, values)


def primitive(op: str, *operands: Any) -> Traced:
    """Add a node whose operands and result all take the type of the first traced operand."""
    first = next(operand for operand in operands if isinstance(operand, Traced))
    return first.trace.node(op, first.dtype, [first.trace.value(x, first.dtype) for x in operands])


def replay(
    graph: Graph, arguments: Sequence[Traced], into: Trace | None = None
) -> tuple[Traced, ...]:
    """Copy a finished graph into a trace, by default that of `arguments`."""
    trace = into or arguments[0].trace
    return graph.evaluate(
        arguments, lambda node, operands: trace.node(node.op, node.dtype, operands, node.payload)
    )


def _trace_of(operands: Sequence[Any]) -> Trace:
    return next(operand.trace for operand in operands if isinstance(operand, Traced))


def _type_of(value: Any) -> DType | type:
    """Return a dtype, or the Python type of a weak scalar."""
    if isinstance(value, Traced):
        return value.dtype
    if isinstance(value, np.generic | np.ndarray) and not value.ndim:
        if value.dtype.name in dtypes.ALL:
            return computed_as(value.dtype.name)
    elif isinstance(value, bool):
        return "bool"
    elif weak := [kind for kind in (int, float, complex) if isinstance(value, kind)]:
        return weak[0]
    raise TypeError(f"a {type(value).__name__} cannot be traced")


@cache
def _signature(op: str, operands: tuple[DType | type, ...]) -> tuple[DType, ...]:
    """Return the types that NumPy casts the operands to, and then the result's."""
    given = tuple(kind if isinstance(kind, type) else np.dtype(kind) for kind in operands)
    try:
        resolved = getattr(np, op).resolve_dtypes((*given, None))
    except TypeError:
        names = " and ".join(getattr(kind, "__name__", str(kind)) for kind in operands)
        raise TypeError(f"{op} is applied to {names}, which NumPy does not allow") from None
    return tuple(computed_as(dtype.name) for dtype in resolved)


_MULTIPLIED_OUT = 64


def _power(base: Traced, exponent: int) -> Traced:
    if exponent < 0:
        return _power(primitive("divide", 1, base), -exponent)
    if exponent <= 1:
        return base if exponent else base.trace.value(1, base.dtype)
    half = _power(base, exponent // 2)
    square = primitive("multiply", half, half)
    return primitive("multiply", square, base) if exponent % 2 else square


def _compare_integers(
    trace: Trace, op: str, operands: Sequence[Any], taken: Sequence[DType]
) -> Traced:
    """Compare exactly, even where no integer type holds both sides."""
    lowest, highest = dtypes.extremes(taken[0])
    if any(isinstance(x, int) and not lowest <= x <= highest for x in operands):
        stand_ins = (0 if isinstance(x, Traced) else max(-1, min(x, 1)) for x in operands)
        return trace.value(getattr(np, op)(*stand_ins), "bool")
    values = [trace.value(operand, dtype) for operand, dtype in zip(operands, taken, strict=True)]
    if taken[0] == taken[1]:
        return trace.node(op, "bool", values)
    negative = values[taken.index("int64")] < 0
    if_negative = bool(getattr(np, op)(*(-1 if dtype == "int64" else 0 for dtype in taken)))
    return where(negative, if_negative, apply(op, *(x.astype("uint64") for x in values)))


def _part(op: str, x: Traced) -> Traced:
    if x.dtype not in dtypes.COMPLEX:
        return x if op == "real" else x.trace.value(0, x.dtype)
    part = dtypes.PART[x.dtype]
    return x.astype(part) if op == "real" else x.trace.node(op, part, (x,))


def _sign(x: Traced) -> Traced:
    sign = (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    return where(x != x, x, sign) if x.dtype in dtypes.FLOATS else sign


_ON_BOOLS: dict[str, Callable[..., Traced]] = {
    "add": lambda a, b: a | b,
    "maximum": lambda a, b: a | b,
    "multiply": lambda a, b: a & b,
    "minimum": lambda a, b: a & b,
    "less": lambda a, b: ~a & b,
    "less_equal": lambda a, b: ~a | b,
    "abs": lambda a: a,
}

_ON_REALS: dict[str, Callable[..., Traced]] = {
    "fmax": lambda a, b: where(a != a, b, where(b > a, b, a)),
    "fmin": lambda a, b: where(a != a, b, where(b < a, b, a)),
    "floor": lambda a: primitive("floor", a) if a.dtype in dtypes.FLOATS else a,
    "ceil": lambda a: -primitive("floor", -a) if a.dtype in dtypes.FLOATS else a,
    "sign": _sign,
    "conj": lambda a: a,
}

_ORDERED = frozenset({"less", "less_equal", "maximum", "minimum", "fmax", "fmin"})
