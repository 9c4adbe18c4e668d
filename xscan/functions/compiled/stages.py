"""An operator taken apart into calls that pass its states to one another in arrays."""

from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from xscan.contract import MapProblem, ScanProblem
from xscan.functions.compiled.passes import numbers
from xscan.functions.compiled.wiring import Layout, Read, Wiring
from xscan.operators import Graph, Operator
from xscan.operators.recipe import Values
from xscan.operators.rewriting import Dependence, mapping, narrowed, traced, with_wide, zeros
from xscan.operators.tracer import replay, where


class Stages(NamedTuple):
    """Each takes the slots of the whole call, for its parameters, and then its own arrays."""

    lift: Wiring
    scan: Wiring
    """Takes a state, and a 1-D mask of where to restart."""
    swapped: Wiring
    """The same, with the arguments of `combine` exchanged."""
    combine: Wiring
    finish: Wiring
    varies: tuple[bool, ...]
    """For each array of a state, whether it is a smooth function of the inputs."""


@lru_cache(maxsize=256)
def stages_of(whole: Wiring, axis: int) -> Stages:
    """Take apart the map `whole`, whose operator also combines along an axis."""
    operator, first = whole.operator, len(whole.layouts)
    state, size = operator.state, len(operator.state)
    smooth = Dependence(operator.lift, smooth=True).reached(range(len(operator.inputs)))

    def array_of(member: int) -> tuple[bool, str]:
        return member in smooth, state[member]

    order = sorted(range(size), key=array_of)
    arrays = [(key, len(list(members))) for key, members in groupby(order, array_of)]
    results = tuple(((count,), dtype) for (_, dtype), count in arrays)
    layouts = tuple(Layout(tuple(range(whole.rank)), element) for element, _ in results)
    stored = traced(state, lambda members: [members[member] for member in order])

    def reads(slot: int) -> list[Read]:
        return [numbers(results, slot)[order.index(member)] for member in range(size)]

    def stage(kind: Any, own: Operator, inputs: list[Read], given: tuple[Layout, ...]) -> Wiring:
        slots = (Layout(),) * first + given
        return Wiring(kind, own, whole.rank, slots, tuple(inputs), results, whole.parameters)

    def mapped(graph: Graph, states: int) -> Wiring:
        own, used = mapping(graph, operator.parameters)
        inputs = [read for n in range(states) for read in reads(first + n * len(results))]
        return stage(MapProblem, own, [inputs[number] for number in used], layouts * states)

    def scan(swap: bool) -> Wiring:
        inputs = [*reads(first), Read(first + len(results))]
        own = _restarting(operator, order, swap)
        return stage(ScanProblem, own, inputs, (*layouts, Layout((axis,))))._replace(axes=(axis,))

    empty = zeros((), stored.result_dtypes)
    states = replace(operator, finish=stored, empty=empty, finds=None, wide=None)
    states = with_wide(states) if operator.wide else states
    return Stages(
        whole._replace(operator=states, results=results),
        scan(False),
        scan(True),
        mapped(narrowed(operator.combine, range(2 * size), order), 2),
        mapped(operator.finish, 1)._replace(results=whole.results),
        tuple(varies for (varies, _), _ in arrays),
    )


def _restarting(operator: Operator, order: list[int], swap: bool) -> Operator:
    """Return the operator of states and a last member, which is true where a run starts afresh."""
    state = (*operator.state, "bool")

    def combine(both: Values) -> Values:
        (*earlier, restarted), (*later, cut) = both[: len(state)], both[len(state) :]
        joined = replay(operator.combine, later + earlier if swap else earlier + later)
        return *(where(cut, *pair) for pair in zip(later, joined, strict=True)), restarted | cut

    finish = traced(state, lambda members: [members[member] for member in order])
    plain = Operator(operator.parameters, traced(state, tuple), traced(state * 2, combine), finish)
    return with_wide(plain) if operator.wide else plain
