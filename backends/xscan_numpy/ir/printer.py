"""Operator graphs as LLVM IR, on scalars or on vectors."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence

from xscan.operators import Graph, Node, dtypes
from xscan_numpy.ir import Function, Type, Value, Variable, elementary
from xscan_numpy.ir.casts import cast

_INLINE_COST = 160
"""A graph that costs more is compiled once and called, which bounds the time to compile it."""

_POLYNOMIALS: dict[str, Callable[[Value], Value]] = {
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "decay": elementary.decay,
    "log": elementary.log,
    "log1p": elementary.log1p,
}
_LIBRARY = frozenset({"pow", "fmod", "hypot", "sin", "cos", "atan2"})
"""What the C library computes."""
_SERIAL = _LIBRARY | {"c_divide"}
"""What is computed a lane at a time."""

_INTRINSICS = frozenset({"copysign", "sqrt"})


def _maximum(a: Value, b: Value) -> Value:
    return _keeping_nan(b, (b > a).where(b, a))


def _minimum(a: Value, b: Value) -> Value:
    return _keeping_nan(b, (b < a).where(b, a))


def _keeping_nan(x: Value, result: Value) -> Value:
    # Choosing `x` itself would have LLVM merge the two choices, and miss its `max` instruction.
    return x.differs(x).where(math.nan, result) if x.dtype in dtypes.FLOATS else result


def _abs(x: Value) -> Value:
    return x.intrinsic("fabs") if x.dtype in dtypes.FLOATS else (x < 0).where(-x, x)


_SIMPLE: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "abs": _abs,
    "fma": elementary.fma,
    "floor": elementary.floor,
    "maximum": _maximum,
    "minimum": _minimum,
    "where": Value.where,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_invert": operator.invert,
    "c_left_shift": operator.lshift,
    "c_right_shift": operator.rshift,
}


def cost(graph: Graph) -> int:
    """Estimate the instructions that one evaluation takes."""
    return sum(
        200 if node.op in _SERIAL else 20 if node.op in _POLYNOMIALS else bool(node.operands)
        for node in graph.nodes
    )


def apply(
    f: Function,
    name: str,
    graph: Graph,
    arguments: Sequence[Value],
    parameters: Sequence[Value],
    lanes: int,
) -> list[Value]:
    """Evaluate a graph.

    Args:
        f: The function that is being written.
        name: Stands for this graph throughout the module.
        graph: Lowered already.
        arguments: Each has `lanes` lanes.
        parameters: Scalars.
        lanes: Of the results. Zero for scalars.
    """
    inline = cost(graph) <= _INLINE_COST

    def body(callee: Function, *values: Value) -> Sequence[Value]:
        def visit(node: Node, operands: list[Value]) -> Value:
            if node.op == "parameter":
                return values[len(arguments) + int(node.payload)].spread(lanes)
            return operation(node, operands, inline) if operands else constant(callee, node, lanes)

        return graph.evaluate(values, visit)

    return f.call(f"{name}.{lanes}", body, *arguments, *parameters, inline=inline)


def reaching(graph: Graph, nodes: Iterable[int]) -> set[int]:
    """Return some nodes, and all those that they depend on."""
    found = set(nodes)
    for at in reversed(range(len(graph.nodes))):
        if at in found:
            found.update(graph.nodes[at].operands)
    return found


def constant(f: Function, node: Node, lanes: int) -> Value:
    """Return a constant node's value."""
    if node.dtype != "float32":
        return f.constant(Type(node.dtype, lanes), node.value)
    # By its bits: a thread that flushes subnormals would lose one on the way to a Python float.
    bits = Type("uint32", lanes)
    return f.constant(bits, node._replace(dtype=bits.dtype).value).view("float32")


def operation(node: Node, operands: list[Value], inline: bool) -> Value:
    """Evaluate a node that has operands. A polynomial is called, unless `inline`."""
    first, op = operands[0], node.op
    if op == "cast":
        return cast(first, node.dtype)
    if op in _SIMPLE:
        return _SIMPLE[op](*operands)
    if op in _INTRINSICS:
        return first.intrinsic(op, *operands[1:])
    f, name = first.function, f"{op}.{first.dtype}.{first.lanes}"
    if op == "pow" and first.dtype in dtypes.INTEGERS:
        return f.call(name, _integer_power, *operands, inline=False)[0]
    if op in _SERIAL:
        return f.call(name, functools.partial(_lane_by_lane, op), *operands, inline=False)[0]
    return f.call(name, lambda _, x: [_POLYNOMIALS[op](x)], first, inline=inline)[0]


def _integer_power(f: Function, base: Value, exponent: Value) -> list[Value]:
    held = Variable(base.like(1), base, exponent)
    with f.loop(0, 8 * dtypes.ITEMSIZE[base.dtype]):
        result, base, exponent = held.get()
        held.set((exponent & 1).differs(0).where(result * base, result), base * base, exponent >> 1)
    return held.get()[:1]


def _lane_by_lane(name: str, f: Function, *operands: Value) -> list[Value]:
    def call(scalars: Sequence[Value]) -> Value:
        if name == "c_divide":
            return scalars[0] / scalars[1]
        # Not every C library has the single-precision functions.
        doubles = [cast(scalar, "float64") for scalar in scalars]
        return cast(f.external(name, Type("float64"), *doubles), first.dtype)

    first = operands[0]
    if not first.lanes:
        return [call(operands)]
    result = Variable(first)
    with f.loop(0, first.lanes) as lane:
        result.set(result.get()[0].with_lane(lane, call([x.lane(lane) for x in operands])))
    return result.get()
