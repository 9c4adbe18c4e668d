"""Wires an adjoint operator to the arrays of a backward pass."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from xscan.contract import MapProblem, ReduceProblem, ScanProblem
from xscan.functions.compiled.wiring import Index, Layout, Read, Wiring
from xscan.operators import DType, Operator, adjoint
from xscan.operators.adjoint import Request, Source, Target
from xscan.operators.transitions import Compensation


class Hints(NamedTuple):
    """What a built-in function knows of its own scan, and the graphs do not show."""

    compensation: Compensation | None = None
    widens: bool = False
    saves_state: bool = False
    """Whether the one result will do for the state's last member, however it was stored."""
    accurate: Operator | None = None
    """If not, another operator that has that member for its output."""


class Part(NamedTuple):
    """Where a result of a backward pass belongs. An operand's gradient is the sum of its parts."""

    slot: int
    shift: int
    is_seed: bool


class Passes(NamedTuple):
    """The calls that make a gradient."""

    states: Wiring | None
    """Takes the operands, and gives the states that the results do not hold."""
    backward: Wiring
    """Takes the operands, the results, their cotangents, and those states."""
    parts: tuple[Part, ...]
    reads_results: tuple[bool, ...]


def numbers(results: Sequence[tuple[Sequence[int], DType]], first: int = 0) -> list[Read]:
    """Return a read of each number of some arrays' elements, which take the slots from `first`."""
    return [
        Read(slot, at)
        for slot, (element, _) in enumerate(results, start=first)
        for at in product(*map(range, element))
    ]


@lru_cache(maxsize=256)
def plan(
    wiring: Wiring, stored: tuple[DType | None, ...], given: tuple[bool, ...], hints: Hints
) -> Passes | None:
    """Return the passes, or `None` if no operand that is read has its gradient wanted.

    Args:
        wiring: A map, a scan without `include_initial`, or a reduction that is along one axis
            unless it is `additive`.
        stored: For each operand, the type to store its gradient in, if that is wanted.
        given: For each result, whether it has a cotangent.
        hints: For a scan, or a reduction that is taken for one.
    """
    parts, targets = _targets(wiring, stored)
    if not targets:
        return None
    operator, outputs, count = wiring.operator, numbers(wiring.results), len(wiring.results)
    cotangents = tuple(number for number, read in enumerate(outputs) if given[read.slot])
    request = Request(
        targets,
        cotangents,
        wiring.exclusive,
        compensation=hints.compensation,
        widens=hints.widens or operator.wide is not None,
    )
    scans = wiring.kind is ScanProblem or (wiring.kind is ReduceProblem and not additive(wiring))
    if not scans:
        found = adjoint.of_map(operator, request, totals=wiring.kind is ReduceProblem)
    elif wiring.kind is ReduceProblem:
        found = adjoint.of_scan(operator, request._replace(only_last=True))
    else:
        held = adjoint.held(operator, exclusive=wiring.exclusive)
        held = ((len(operator.state) - 1, 0),) if hints.saves_state else held
        found = adjoint.of_scan(operator, request._replace(saved=held))

    members = sorted(
        {source.number for source in found.sources if source.role == "state"},
        key=lambda member: (operator.state[member], member),
    )
    states = _states(wiring, members, scans, hints.accurate) if members else None
    first = len(wiring.layouts)
    arrays = {
        "input": wiring.inputs,
        "seed": wiring.seeds,
        "output": numbers(wiring.results, first),
        "cotangent": numbers(wiring.results, first + count),
    }
    recomputed = numbers(states.results, first + 2 * count) if states else []

    def located(source: Source) -> Read | Index:
        if source.role in ("first", "last"):
            return Index(wiring.axes, from_end=wiring.reverse == (source.role == "first"))
        if source.role == "state":
            return recomputed[members.index(source.number)]
        read = arrays[source.role][source.number]
        # The backward pass runs the other way, so what came earlier is one step ahead.
        return read if isinstance(read, Index) else read._replace(shift=source.earlier - read.shift)

    inputs = tuple(map(located, found.sources))
    layouts = [*wiring.layouts, *_layouts(wiring) * 2, *(_layouts(states) if states else ())]
    backward = Wiring(
        ScanProblem if scans else MapProblem,
        found.operator,
        wiring.rank,
        tuple(layouts),
        inputs,
        tuple((wiring.layouts[part.slot].element, stored[part.slot] or "") for part in parts),
        wiring.parameters,
        wiring.axes if scans else (),
        reverse=scans and not wiring.reverse,
        exclusive=scans,
    )
    read = {each.slot for each in inputs if isinstance(each, Read)}
    return Passes(states, backward, parts, tuple(first + n in read for n in range(count)))


@lru_cache(maxsize=256)
def additive(wiring: Wiring) -> bool:
    """Return whether a reduction's backward pass is a map."""
    return adjoint.is_additive(wiring.operator)


@lru_cache(maxsize=256)
def saved(wiring: Wiring) -> frozenset[int]:
    """Return the results that hold members of a scan's state."""
    held = adjoint.held(wiring.operator, exclusive=wiring.exclusive)
    outputs = numbers(wiring.results)
    return frozenset(outputs[output].slot for _, output in held if wiring.kind is ScanProblem)


def _layouts(wiring: Wiring) -> list[Layout]:
    return [Layout(wiring.result_axes, element) for element, _ in wiring.results]


def _targets(
    wiring: Wiring, stored: Sequence[DType | None]
) -> tuple[tuple[Part, ...], tuple[Target, ...]]:
    """Group the reads of each wanted operand, and give every number of its elements a target."""
    groups: dict[Part, dict[tuple[int, ...], list[int]]] = {}
    for number, read in enumerate((*wiring.inputs, *wiring.seeds)):
        if isinstance(read, Read) and stored[read.slot]:
            part = Part(read.slot, read.shift, number >= len(wiring.inputs))
            groups.setdefault(part, {}).setdefault(read.at, []).append(number)
    return tuple(groups), tuple(
        Target(stored[part.slot] or "", tuple(reads.get(at, ())))
        for part, reads in groups.items()
        for at in product(*map(range, wiring.layouts[part.slot].element))
    )


def _states(wiring: Wiring, members: list[int], scans: bool, accurate: Operator | None) -> Wiring:
    """Return the call that gives these members before each element, or else in total."""
    types = [wiring.operator.state[member] for member in members]
    results = tuple(((types.count(dtype),), dtype) for dtype in dict.fromkeys(types))
    states = wiring._replace(results=results)
    if scans:
        states = states._replace(kind=ScanProblem, exclusive=True, keepdims=False)
    if accurate:
        return states._replace(operator=accurate)
    operator, inputs, seeds = adjoint.states_of(wiring.operator, members)
    return states._replace(
        operator=operator,
        inputs=tuple(wiring.inputs[number] for number in inputs),
        seeds=tuple(wiring.seeds[number] for number in seeds),
    )
