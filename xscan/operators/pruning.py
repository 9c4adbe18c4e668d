"""Finds what depends on what, and drops the parts of an operator that nothing needs."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from xscan.operators import dtypes
from xscan.operators.graph import Graph
from xscan.operators.operator import Operator
from xscan.operators.tracer import Trace, Traced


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
        wide=None,
    )
    return smaller, inputs, seeds
