"""From an operator to the operator of its backward pass.

A scan is a step `(s[t - 1], x[t]) -> (s[t], y[t])`. The cotangent of `s[t - 1]` is an affine
function of that of `s[t]`, and such functions compose. So the backward pass is one exclusive scan
in the other direction, which starts from zero and emits the gradient of `x[t]`. It is an operator
like any other, and has a backward pass in its turn.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Literal, NamedTuple

from xscan.operators import transitions
from xscan.operators.derivatives import Cotangent, Tape, plus
from xscan.operators.dtypes import DType
from xscan.operators.operator import Operator
from xscan.operators.recipe import Values
from xscan.operators.rewriting import (
    Dependence,
    closure,
    computed,
    mapping,
    merged,
    narrowed,
    pruned,
    traced,
    with_wide,
    zeros,
)
from xscan.operators.tracer import Trace, Traced, replay, where
from xscan.operators.transitions import Compensation, spread


class Source(NamedTuple):
    """One input of a backward pass."""

    role: Literal["input", "seed", "cotangent", "output", "state", "first", "last"]
    """A `state` is an output of `states_of`. `first` and `last` are distances from those ends."""
    number: int = 0
    earlier: bool = False
    """Whether it is read at the position that the forward pass scanned before."""


class Target(NamedTuple):
    """One output of a backward pass: the sum of some gradients."""

    dtype: DType
    numbers: tuple[int, ...]
    """Among the operator's inputs and then its seeds. A seed's is at the first position."""


class Request(NamedTuple):
    """What a backward pass is asked for, and what it is given."""

    targets: tuple[Target, ...]
    cotangents: tuple[int, ...]
    """The outputs that have one."""
    exclusive: bool = False
    only_last: bool = False
    """Whether the cotangents are those of the last position alone, as in a reduction."""
    saved: tuple[tuple[int, int], ...] = ()
    """Pairs of a member of the state, and the output of the forward pass that holds it."""
    compensation: Compensation | None = None
    widens: bool = False
    """Whether a long serial run needs double precision."""


class Adjoint(NamedTuple):
    """A backward pass."""

    operator: Operator
    sources: tuple[Source, ...]


def held(operator: Operator, *, exclusive: bool) -> tuple[tuple[int, int], ...]:
    """Return the `Request.saved` of a scan whose outputs are all at hand."""
    if exclusive and operator.emit:
        return ()
    nodes = (operator.finish.nodes[position] for position in operator.finish.results)
    return tuple((int(node.payload), at) for at, node in enumerate(nodes) if node.op == "argument")


def states_of(operator: Operator, members: Sequence[int]) -> tuple[Operator, list[int], list[int]]:
    """Return an operator that outputs these members, as `pruned` does."""
    finish = narrowed(operator.unfinished().finish, range(len(operator.state)), members)
    empty = zeros((), finish.result_dtypes)
    return pruned(replace(operator, finish=finish, empty=empty, emit=None))


def of_map(operator: Operator, request: Request, *, totals: bool = False) -> Adjoint:
    """Return the backward pass of a map, or with `totals` of a reduction that `is_additive`."""
    step = _Step(operator, request)
    trace, read = step.trace, step.read
    lift = Tape(trace, operator.lift, step.inputs())
    state = read("state", len(operator.state)) if totals else lift.results
    found = lift.pull_back(Tape(trace, operator.finish, state).pull_back(step.cotangents()))
    function, used = mapping(trace.graph(step.stored(found)), operator.parameters)
    return Adjoint(function, tuple(step.sources[number] for number in used))


def is_additive(operator: Operator) -> bool:
    """Return whether `combine` just adds the members that matter, so that each has one gradient."""
    size, trace = len(operator.state), Trace()
    members = sorted(Dependence(operator.finish, smooth=True).sources())
    tape = Tape(trace, operator.combine, tuple(map(trace.argument, operator.combine.arguments)))
    given = spread(size, members, [trace.argument(operator.state[member]) for member in members])
    positions = [None if g is None else g.position for g in given + tape.pull_back(given)]
    return positions[:size] * 2 == positions[size:]


def of_scan(operator: Operator, request: Request) -> Adjoint:
    """Return the backward pass of a scan: exclusive, in the other direction, and with no seeds."""
    carried = _carried(operator, request)
    transition = transitions.choose(operator, carried, request.compensation)

    # What the first element would pass back is never used, so `lift` ignores the edge.
    step = _Step(operator, request)
    before = step.state_before()
    own = replay(operator.lift, step.inputs())
    passed, _ = step.pull_back(before, [None] * len(before))
    offset = [step.trace.value(_or_zero(passed[m]), operator.state[m]) for m in carried]
    spare = step.trace.value(False, "bool")  # It is pruned, unless it is the whole state.
    lift = step.trace.graph([spare, *transition.of_element(before, own), *offset])
    state = lift.result_dtypes
    split = len(state) - len(carried)

    def compose(both: Values) -> Values:
        later, earlier = both[: len(state)], both[len(state) :]
        run = transition.of_both(earlier[1:split], later[1:split])
        return later[0], *run, *transition.applied(earlier[1:split], later[split:], earlier[split:])

    combine = traced(state * 2, compose)
    step = _Step(operator, request, state)
    emit = step.trace.graph(step.gradients(spread(len(before), carried, step.carry[split:])))
    finish, seed = zeros(state, emit.result_dtypes), zeros((), state)
    whole = Operator(operator.parameters, lift, combine, finish, seed=seed, emit=emit)
    smaller, used, _ = pruned(merged(whole))
    smaller = with_wide(smaller) if request.widens else smaller
    return Adjoint(smaller, tuple(step.sources[number] for number in used))


class _Step:
    """One position of the forward pass, in a trace whose arguments are all that might be read."""

    def __init__(self, operator: Operator, request: Request, carry: Sequence[DType] = ()) -> None:
        self._operator, self._request, self.trace = operator, request, Trace()
        self._seeds = operator.seed.arguments if operator.seed else ()
        types = {Source("cotangent", at): operator.outputs[at] for at in request.cotangents}
        for earlier in (False, True):
            types |= {Source("input", at, earlier): t for at, t in enumerate(operator.inputs)}
            types |= {Source("output", at, earlier): t for at, t in enumerate(operator.outputs)}
        types |= {Source("state", at): dtype for at, dtype in enumerate(operator.state)}
        types |= {Source("seed", at): dtype for at, dtype in enumerate(self._seeds)}
        types |= {Source("first"): "int64", Source("last"): "int64"}
        self.carry = tuple(map(self.trace.argument, carry))
        self.sources = list(types)
        self._values = {source: self.trace.argument(dtype) for source, dtype in types.items()}

    def read(self, role: Any, count: int, *, earlier: bool = False) -> Values:
        return tuple(self._values[Source(role, number, earlier)] for number in range(count))

    def inputs(self) -> Values:
        return self.read("input", len(self._operator.inputs))

    def cotangents(self) -> list[Cotangent]:
        present = self._request.cotangents
        given = [computed(self._values[Source("cotangent", number)]) for number in present]
        if self._request.only_last:
            given = [where(self._values[Source("last")] == 0, g, 0) for g in given]
        return spread(len(self._operator.outputs), present, given)

    def state_before(self) -> Values:
        """Read each member from wherever is cheapest. At the first position it is made up."""
        operator, size = self._operator, len(self._operator.state)
        state = list(self.read("state", size))
        previous = replay(operator.lift, self.read("input", len(operator.inputs), earlier=True))
        for member, position in enumerate(operator.combine.results):
            op, _, _, number = operator.combine.nodes[position]
            if op == "argument" and number == size + member:  # Such as the last segment id.
                state[member] = previous[member]
        for member, output in self._request.saved:
            source = Source("output", output, not self._request.exclusive)
            state[member] = self._values[source].astype(operator.state[member])
        return tuple(state)

    def pull_back(
        self, before: Values, after: Sequence[Cotangent], alone: Traced | None = None
    ) -> tuple[list[Cotangent], list[Cotangent]]:
        """Return the cotangents of the state before and of the inputs, from that of the one after.

        `alone` says that nothing came before, so that the state is the element's own.
        """
        operator, exclusive, size = self._operator, self._request.exclusive, len(before)

        def step(values: Values) -> Values:
            before, inputs, (*edge,) = values[:size], values[size:count], values[count:]
            own = replay(operator.lift, inputs)
            state = replay(operator.combine, before + own)
            if not exclusive:
                state = _chosen(edge, own, state)
                return state + replay(operator.finish, state)
            emit = operator.emit
            outputs = replay(emit, before + inputs) if emit else replay(operator.finish, before)
            outputs = tuple(map(computed, outputs))
            return _chosen(edge, own, state) + _chosen(edge, [0] * len(outputs), outputs)

        count = size + len(operator.inputs)
        arguments = (*before, *self.inputs(), *(() if alone is None else (alone,)))
        tape = Tape(self.trace, traced([x.dtype for x in arguments], step), arguments)
        found = tape.pull_back([*after, *self.cotangents()])
        return found[:size], found[size:count]

    def gradients(self, after: Sequence[Cotangent]) -> list[Traced]:
        """Return the targets, from the cotangent of the state after the element."""
        first, before = self._values[Source("first")] == 0, self.state_before()
        if self._operator.seed is None:
            return self.stored(self.pull_back(before, after, first)[1])
        seed = Tape(self.trace, self._operator.seed, self.read("seed", len(self._seeds)))
        passed, found = self.pull_back(_chosen([first], seed.results, before), after)
        return self.stored(found + seed.pull_back(passed))

    def stored(self, gradients: Sequence[Cotangent]) -> list[Traced]:
        outputs = []
        for dtype, numbers in self._request.targets:
            terms = (term for number in numbers if (term := gradients[number]) is not None)
            outputs.append(self.trace.value(_or_zero(reduce(plus, terms, None)), dtype))
        return outputs


def _carried(operator: Operator, request: Request) -> list[int]:
    """Return the members on a path from a wanted input, over a step, to a given cotangent."""
    size, inputs = len(operator.state), len(operator.inputs)
    lift, combine = (Dependence(graph, smooth=True) for graph in (operator.lift, operator.combine))
    wanted = [number for target in request.targets for number in target.numbers]
    own = lift.reached(number for number in wanted if number < inputs)
    varied = own | combine.reached(size + member for member in own)
    if operator.seed:
        seeds = [number - inputs for number in wanted if number >= inputs]
        varied |= Dependence(operator.seed, smooth=True).reached(seeds)

    def before(members: set[int]) -> set[int]:
        return {number for number in combine.sources(members) if number < size}

    outputs = (request.exclusive and operator.emit) or operator.finish
    read = {n for n in Dependence(outputs, smooth=True).sources(request.cotangents) if n < size}
    useful = closure(read if request.exclusive else before(read), before)
    return sorted(useful & closure(varied, combine.reached))


def _chosen(edge: Sequence[Traced], there: Sequence[Any], elsewhere: Values) -> Values:
    """Select by the condition in `edge`, if there is one."""
    if not edge:
        return elsewhere
    return tuple(where(edge[0], *pair) for pair in zip(there, elsewhere, strict=True))


def _or_zero(g: Cotangent) -> Traced | int:
    return 0 if g is None else g
