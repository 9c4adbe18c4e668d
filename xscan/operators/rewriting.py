"""Makes graphs and operators out of others: smaller, wider, or in another role."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from xscan.operators import dtypes
from xscan.operators.dtypes import HALVES, DType, computed_as, widened
from xscan.operators.graph import Graph, Node
from xscan.operators.operator import Operator
from xscan.operators.recipe import Values
from xscan.operators.tracer import Trace, Traced, replay


class Dependence:
    """For each result of a graph, the arguments that it is computed from."""

    def __init__(self, graph: Graph, *, smooth: bool = False) -> None:
        """If `smooth`, only paths that a derivative can take count."""
        masks: list[int] = []
        for op, dtype, operands, payload in graph.nodes:
            mask = 1 << int(payload) if op == "argument" else 0
            for used in operands:
                mask |= masks[used]
            masks.append(0 if smooth and dtype not in dtypes.INEXACT else mask)
        self._masks = [masks[position] for position in graph.results]

    def sources(self, results: Iterable[int] | None = None) -> set[int]:
        """Return the arguments that reach any of these results, or any result at all."""
        mask = 0
        for number in range(len(self._masks)) if results is None else results:
            mask |= self._masks[number]
        return {number for number in range(mask.bit_length()) if mask >> number & 1}

    def reached(self, arguments: Iterable[int]) -> set[int]:
        """Return the results that any of these arguments reaches."""
        given = sum(1 << number for number in set(arguments))
        return {number for number, mask in enumerate(self._masks) if mask & given}


def closure(start: Iterable[int], step: Callable[[set[int]], Iterable[int]]) -> set[int]:
    """Grow a set until `step` adds nothing to it."""
    found = set(start)
    while more := set(step(found)) - found:
        found |= more
    return found


def narrowed(graph: Graph, arguments: Sequence[int], results: Iterable[int] | None = None) -> Graph:
    """Keep these arguments, in this order, and these results, which need no other argument."""
    trace = Trace()
    kept = {number: trace.argument(graph.arguments[number]) for number in arguments}
    values: list[Traced] = []
    for op, dtype, operands, payload in graph.nodes:
        if op == "argument":
            values.append(kept.get(int(payload), trace.node("unused", dtype)))
        else:
            values.append(trace.node(op, dtype, [values[used] for used in operands], payload))
    numbers = range(len(graph.results)) if results is None else results
    return trace.graph([values[graph.results[number]] for number in numbers])


def live_members(operator: Operator, read: Collection[int]) -> list[int]:
    """Return the members of the state that those in `read` are computed from, at any remove."""
    size, combine = len(operator.state), Dependence(operator.combine)
    return sorted(closure(read, lambda live: (number % size for number in combine.sources(live))))


def merged(operator: Operator) -> Operator:
    """Have `combine` and `emit` read just the first of any members that are always equal."""
    assert operator.seed and operator.emit
    size = len(operator.state)

    def firsts(keys: Sequence[object]) -> list[int]:
        seen: dict[object, int] = {}
        return [seen.setdefault(key, member) for member, key in enumerate(keys)]

    def reading(graph: Graph, members: list[int]) -> Graph:
        def read(values: Values) -> Values:
            return replay(graph, [*(values[member] for member in members), *values[len(members) :]])

        return traced(graph.arguments, read)

    same = firsts(list(zip(operator.lift.results, operator.seed.results, strict=True)))
    while True:
        combine = reading(operator.combine, same + [size + member for member in same])
        if (finer := firsts(list(zip(same, combine.results, strict=True)))) == same:
            return replace(operator, combine=combine, emit=reading(operator.emit, same))
        same = finer


def pruned(operator: Operator) -> tuple[Operator, list[int], list[int]]:
    """Drop the members, inputs and seeds that no output needs. One member and one input stay.

    Returns:
        The operator, and the numbers of the inputs and of the seeds that it has kept.
    """
    size, emit, seed = len(operator.state), operator.emit, operator.seed
    read = Dependence(emit or operator.finish).sources()
    members = live_members(operator, [number for number in read if number < size] or [0])
    own = {number - size for number in read if number >= size}
    inputs = sorted(Dependence(operator.lift).sources(members) | own) or [0]
    seeds = sorted(Dependence(seed).sources(members)) if seed else []
    smaller = replace(
        operator,
        lift=narrowed(operator.lift, inputs, members),
        combine=narrowed(operator.combine, members + [size + m for m in members], members),
        finish=narrowed(operator.finish, members),
        seed=seed and narrowed(seed, seeds, members),
        emit=emit and narrowed(emit, members + [size + number for number in inputs]),
        finds=None,
        wide=None,
    )
    return with_wide(smaller) if operator.wide else smaller, inputs, seeds


def with_wide(operator: Operator) -> Operator:
    """Give an operator its `wide` form, if that is any wider."""
    state = tuple(map(widened, operator.state))
    if state == operator.state:
        return operator

    def combine(both: Values) -> Values:
        def visit(node: Node, operands: list[Traced]) -> Traced:
            dtype, trace = widened(node.dtype), both[0].trace
            if node.op == "cast":
                return operands[0].astype(dtype)
            if operands:
                return trace.node(node.op, dtype, operands)
            return trace.node(node.op, node.dtype, (), node.payload).astype(dtype)

        return operator.combine.evaluate(both, visit)

    def giving(graph: Graph) -> Graph:
        trace = Trace()
        results = replay(graph, tuple(map(trace.argument, graph.arguments)), trace)
        return trace.graph(list(map(Traced.astype, results, state)))

    def taking(graph: Graph) -> Graph:
        types = state + graph.arguments[len(state) :]
        return traced(
            types, lambda each: replay(graph, [*map(Traced.astype, each, graph.arguments)])
        )

    wide = replace(
        operator,
        lift=giving(operator.lift),
        combine=traced(state * 2, combine),
        finish=taking(operator.finish),
        seed=operator.seed and giving(operator.seed),
        emit=operator.emit and taking(operator.emit),
    )
    return replace(operator, wide=wide)


def mapping(function: Graph, parameters: tuple[DType, ...] = ()) -> tuple[Operator, list[int]]:
    """Return the operator whose map is a graph, and the graph's arguments that it reads."""
    used = sorted(Dependence(function).sources()) or [0]
    function = narrowed(function, used)

    def unrounded(position: int) -> int:
        op, dtype, operands, _ = function.nodes[position]
        return operands[0] if op == "cast" and dtype in HALVES else position

    exact = function._replace(results=tuple(map(unrounded, function.results)))
    lift = traced(function.arguments, lambda inputs: map(computed, replay(exact, inputs)))
    state = lift.result_dtypes
    finish = traced(state, lambda values: map(Traced.astype, values, function.result_dtypes))
    later = traced(state * 2, lambda both: both[len(state) :])
    return Operator(parameters, lift, later, finish), used


def computed(x: Traced) -> Traced:
    """Read a half type as float32."""
    return x.astype(computed_as(x.dtype))


def traced(arguments: Iterable[DType], function: Callable[[Values], Iterable[Traced]]) -> Graph:
    """Return the graph of a function of a tuple."""
    trace = Trace()
    return trace.graph(list(function(tuple(map(trace.argument, arguments)))))


def zeros(arguments: Iterable[DType], results: Iterable[DType]) -> Graph:
    """Return a graph that ignores its arguments."""
    trace = Trace()
    for dtype in arguments:
        trace.argument(dtype)
    return trace.graph([trace.value(0, dtype) for dtype in results])
