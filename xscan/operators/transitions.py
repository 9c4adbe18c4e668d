"""Ways to hold the linear map that carries a cotangent back over a run of elements.

A cotangent has one number for each of the `carried` members of the operator's state.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from xscan.operators import dtypes
from xscan.operators.compensated import compensated_product, multiply_add
from xscan.operators.derivatives import CONJUGATE_SLOPES, Cotangent, Tape, chain
from xscan.operators.graph import Graph
from xscan.operators.operator import Operator
from xscan.operators.recipe import Values
from xscan.operators.rewriting import Dependence, closure, live_members
from xscan.operators.tracer import Trace, Traced, replay, where

Compensation: TypeAlias = Callable[[Values], Traced]
"""From an element's own state to what rounding took from its one slope, in the slope's type."""

_SMALL = 3
"""Up to this many members, a Jacobian is kept even if it is larger than the run's total."""


class Transition(Protocol):
    """A run's map is a tuple of scalars."""

    def of_element(self, before: Values, own: Values) -> Values:
        """Return the map of one element, from the state before it and its own."""

    def of_both(self, earlier: Values, later: Values) -> Values:
        """Return the map of two neighbouring runs."""

    def applied(self, run: Values, cotangent: Values, offset: Values) -> Values:
        """Take the cotangent of the state after a run to the state before it, and add an offset."""


def choose(operator: Operator, carried: Sequence[int], exact: Compensation | None) -> Transition:
    """Return the transition that suits an operator."""
    if exact and len(carried) == 1:
        return Compensated(operator, carried, exact)
    total = Total(operator, carried)
    if not _complex_linear(operator, carried):
        return total
    combine = Dependence(operator.combine, smooth=True)
    steps = {j: combine.sources([j]) & {*carried} for j in carried}
    entries = [
        (i, j)
        for j in carried
        for i in sorted(closure(steps[j], lambda found: (i for k in found for i in steps[k])))
    ]
    small = len(carried) <= _SMALL or len(entries) <= total.size()
    return Jacobian(operator, carried, entries) if small else total


def spread(size: int, members: Sequence[int], values: Sequence[Traced]) -> list[Cotangent]:
    """Return the cotangent of a whole state, from that of some members."""
    known = dict(zip(members, values, strict=True))
    return [known.get(member) for member in range(size)]


class Total:
    """The state before the run, and the run's total: never more than two states.

    By associativity the run does to a state what one `combine` with its total does, so the two have
    the same Jacobian.
    """

    def __init__(self, operator: Operator, carried: Sequence[int]) -> None:
        self._operator, self._carried, self._size = operator, carried, len(operator.state)

    def size(self) -> int:
        """Count the scalars that are left once those that nothing reads are dropped."""
        trace, state = Trace(), self._operator.state
        run = tuple(map(trace.argument, state * 2))
        cotangent = tuple(trace.argument(state[member]) for member in self._carried)
        read = Dependence(trace.graph(self.applied(run, cotangent, cotangent))).sources()
        totals = [number - self._size for number in read if self._size <= number < len(run)]
        return sum(n < self._size for n in read) + len(live_members(self._operator, totals))

    def of_element(self, before: Values, own: Values) -> Values:
        """Return the map of one element."""
        return before + own

    def of_both(self, earlier: Values, later: Values) -> Values:
        """Return the map of two runs."""
        size = self._size
        return earlier[:size] + replay(self._operator.combine, earlier[size:] + later[size:])

    def applied(self, run: Values, cotangent: Values, offset: Values) -> Values:
        """Apply a map."""
        tape = Tape(run[0].trace, self._operator.combine, run)
        found = tape.pull_back(spread(self._size, self._carried, cotangent))
        terms = (found[member] for member in self._carried)
        return tuple(c if g is None else c + g for c, g in zip(offset, terms, strict=True))


class Jacobian:
    """The entries that can differ from the identity's, and from zero.

    Every grouping multiplies the same slopes, so weights that sum to one go on doing so, and a tie
    is settled once.
    """

    def __init__(
        self, operator: Operator, carried: Sequence[int], entries: Sequence[tuple[int, int]]
    ) -> None:
        """The entry `(i, j)` is the slope of member `j` after the run by member `i` before it."""
        self._operator, self._carried = operator, carried
        trace = Trace()
        slopes = self._slopes(tuple(map(trace.argument, operator.combine.arguments)))
        self._ones = [
            (i, j)
            for (i, j), slope in slopes.items()
            if i == j
            and slope.position == trace.value(1, slope.dtype).position
            and not any(k != i and (i, k) in entries and (k, i) in entries for k in carried)
        ]
        self._entries = [entry for entry in entries if entry not in self._ones]

    def of_element(self, before: Values, own: Values) -> Values:
        """Return the map of one element."""
        slopes = self._slopes(before + own)
        return tuple(
            slopes.get((i, j), own[0].trace.value(0, own[i].dtype)) for i, j in self._entries
        )

    def of_both(self, earlier: Values, later: Values) -> Values:
        """Return the map of two runs."""
        if not later:
            return ()
        rows, columns = self._rows(later[0].trace, earlier), self._rows(later[0].trace, later)

        def entry(i: int, j: int) -> Traced:
            total = None
            for k, slope in rows[i].items():
                if j in columns[k]:
                    total = chain(slope, columns[k][j], total)
            return later[0].trace.value(0 if total is None else total, self._operator.state[i])

        return tuple(entry(i, j) for i, j in self._entries)

    def applied(self, run: Values, cotangent: Values, offset: Values) -> Values:
        """Apply a map."""
        if not cotangent:
            return ()
        given = dict(zip(self._carried, cotangent, strict=True))
        totals = dict(zip(self._carried, offset, strict=True))
        for i, row in self._rows(cotangent[0].trace, run).items():
            for j, slope in row.items():
                totals[i] = chain(slope, given[j], totals[i])
        return tuple(totals.values())

    def _slopes(self, states: Values) -> dict[tuple[int, int], Traced]:
        trace, state = states[0].trace, self._operator.state
        tape = Tape(trace, self._operator.combine, states)
        slopes: dict[tuple[int, int], Traced] = {}
        for j in self._carried:
            column = tape.pull_back(spread(len(state), [j], [trace.value(1, state[j])]))
            slopes |= {(i, j): slope for i in self._carried if (slope := column[i]) is not None}
        return slopes

    def _rows(self, trace: Trace, run: Values) -> dict[int, dict[int, Traced]]:
        rows: dict[int, dict[int, Traced]] = {i: {} for i in self._carried}
        ones = (trace.value(1, self._operator.state[i]) for i, _ in self._ones)
        for (i, j), slope in zip(self._entries + self._ones, (*run, *ones), strict=True):
            rows[i][j] = slope
        return rows


class Compensated:
    """One slope and its rounding error, so that a long run of like slopes stays accurate."""

    def __init__(self, operator: Operator, carried: Sequence[int], error: Compensation) -> None:
        self._plain, self._error = Jacobian(operator, carried, [(carried[0], carried[0])]), error

    def of_element(self, before: Values, own: Values) -> Values:
        """Return the map of one element."""
        (slope,), error = self._plain.of_element(before, own), self._error(own)
        return slope.astype(error.dtype), where(slope == 0, 0, error)

    def of_both(self, earlier: Values, later: Values) -> Values:
        """Return the map of two runs."""
        cut = (earlier[0] == 0) | (later[0] == 0)
        return tuple(where(cut, 0, part) for part in compensated_product(*earlier, *later))

    def applied(self, run: Values, cotangent: Values, offset: Values) -> Values:
        """Apply a map."""
        (slope, error), (g,), (c,) = run, cotangent, offset
        nudged = multiply_add(error, g, c)
        return (chain(g, slope, where(nudged - nudged == 0, nudged, c)),)


def _complex_linear(operator: Operator, carried: Sequence[int]) -> bool:
    """Return whether the slopes among these members are numbers, and conjugate nothing."""
    graph = operator.combine

    def conjugates(op: str, dtype: str, operands: tuple[int, ...]) -> bool:
        leaves_the_plane = op in CONJUGATE_SLOPES or dtype in dtypes.FLOATS
        return leaves_the_plane and any(graph.nodes[at].dtype in dtypes.COMPLEX for at in operands)

    suspects = tuple(at for at, node in enumerate(graph.nodes) if conjugates(*node[:3]))
    if len({operator.state[member] in dtypes.COMPLEX for member in carried}) > 1:
        return False
    return not Dependence(Graph(graph.arguments, graph.nodes, suspects), smooth=True).reached(
        carried
    )
