"""Operator graphs as LLVM IR, on scalars or on vectors."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

from xscan.operators import Graph, Node, dtypes
from xscan_numpy.ir import Function, Type, Value, Variable, elementary
from xscan_numpy.ir.casts import cast

_INLINE_COST = 160
"""A graph that costs more is compiled once and called, which bounds the time to compile it."""
_STAGE_NODES = 400
"""The most nodes in one function. LLVM's time grows faster than a function's length."""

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
    last_use = {used: at for at, node in enumerate(graph.nodes) for used in node.operands}
    last_use.update(dict.fromkeys(graph.results, len(graph.nodes)))

    def body(callee: Function, *values: Value) -> list[Value]:
        known = {
            at: values[int(node.payload) + len(arguments) * (node.op == "parameter")].spread(lanes)
            for at, node in enumerate(graph.nodes)
            if node.op in ("argument", "parameter")
        }
        work = [at for at, node in enumerate(graph.nodes) if node.operands]
        for first in range(0, len(work), _STAGE_NODES):
            places = work[first : first + _STAGE_NODES]
            needs = sorted({used for at in places for used in graph.nodes[at].operands} & {*known})
            gives = [at for at in places if last_use.get(at, 0) > places[-1]]
            stage = functools.partial(_stage, graph, lanes, inline, needs, places, gives)
            given = (known[at] for at in needs)
            alone = len(places) == len(work)
            results = callee.call(f"{name}.{lanes}.{first}", stage, *given, inline=alone)
            known.update(zip(gives, results, strict=True))
        return [_value(callee, graph, lanes, known, at) for at in graph.results]

    return f.call(f"{name}.{lanes}", body, *arguments, *parameters, inline=inline)


def _stage(
    graph: Graph,
    lanes: int,
    inline: bool,
    needs: list[int],
    places: list[int],
    gives: list[int],
    f: Function,
    *given: Value,
) -> list[Value]:
    """Evaluate the nodes at `places`, from the values at `needs`, and return those at `gives`."""
    known = dict(zip(needs, given, strict=True))
    for at in places:
        operands = [_value(f, graph, lanes, known, used) for used in graph.nodes[at].operands]
        known[at] = _operation(graph.nodes[at], operands, inline)
    return [known[at] for at in gives]


def _value(f: Function, graph: Graph, lanes: int, known: dict[int, Value], at: int) -> Value:
    node = graph.nodes[at]
    if node.op != "constant":
        return known[at]
    if node.dtype != "float32":
        return f.constant(Type(node.dtype, lanes), node.value)
    # By its bits: a thread that flushes subnormals would lose one on the way to a Python float.
    bits = Type("uint32", lanes)
    return f.constant(bits, node._replace(dtype=bits.dtype).value).view("float32")


def _operation(node: Node, operands: list[Value], inline: bool) -> Value:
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
