"""An operator inside a kernel: its states, and the totals that long runs are folded into.

Short runs are combined in the operator's own precision. A *total* is a state in the precision of
`operator.wide`, so its error does not grow with the length.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from xscan.operators import DType, Graph, Operator
from xscan.operators.dtypes import ITEMSIZE
from xscan.operators.lowering import lower, real_parts
from xscan_numpy.fold.products import multiplies, times
from xscan_numpy.fold.tiles import Cursor, Span, Tile
from xscan_numpy.ir import BYTE, Type, Value, access, printer, stages
from xscan_numpy.ir.casts import cast
from xscan_numpy.ir.rows import Row

State: TypeAlias = list[Value]

_BUFFER_BYTES = 1 << 14
_MOST_NODES = 512
"""Of a graph that is one function."""


def buffered_lines(operator: Operator, lanes: int) -> int:
    """Return how many lines' totals fit half a `StateBuffer`: a multiple of the lanes."""
    size = sum(ITEMSIZE[dtype] for dtype in (operator.wide or operator).state)
    return max(_BUFFER_BYTES // (size * lanes), 1) * lanes


def choose(mask: Value, chosen: State, otherwise: State) -> State:
    """Choose between states, lane by lane."""
    return [mask.where(a, b) for a, b in zip(chosen, otherwise, strict=True)]


def lane_of(state: State, number: Value | int) -> State:
    """Return one lane, as scalars."""
    return [member.lane(number) for member in state]


def shuffled(shuffle: Callable[[list[Value]], list[Value]], vectors: list[State]) -> list[State]:
    """Shuffle some vectors of states, member by member."""
    members = [shuffle(list(member)) for member in zip(*vectors, strict=True)]
    return [[member[number] for member in members] for number in range(len(vectors))]


class Fold:
    """Writes an operator's graphs into a function."""

    def __init__(self, tile: Tile) -> None:
        f, variant = tile.axis.size.function, tile.corner.variant
        operator = variant.operator
        self.f, self.variant, self.operator, self.lanes = f, variant, operator, variant.lanes
        self._words = tile.parameters
        offsets = stages.parameter_offsets(operator.parameters)
        self._parameters = [
            part
            for dtype, offset in zip(operator.parameters, offsets, strict=False)
            for part in access.load_one(self._words.offset(offset, BYTE), dtype)
        ]
        self._wide = operator.wide or operator
        self.total_dtypes = real_parts(self._wide.state)
        self.inputs = range(len(operator.inputs))
        self.outputs = range(self.inputs.stop, self.inputs.stop + len(operator.outputs))
        accessors = len(variant.dtypes)
        self.carries = range(accessors - len(operator.state) * variant.carried, accessors)
        self.seeds = range(self.outputs.stop, self.carries.start)

    def apply(self, name: str, arguments: Sequence[Value], lanes: int) -> list[Value]:
        """Evaluate the operator's graph of that name."""
        return self._evaluate(name, getattr(self.operator, name), arguments, lanes)

    def read(self, here: Cursor, span: Span, count: Value, number: int = 0) -> list[Value]:
        """Read `count` elements of the inputs along a loop. `number` is as for `prefetch`."""
        here.prefetch(number)
        return here.read(self.inputs, span, count, self.lanes)

    def lifted(self, here: Cursor, span: Span, count: Value, number: int = 0) -> State:
        """Read `count` elements along a loop, as a vector of states."""
        return self.apply("lift", self.read(here, span, count, number), self.lanes)

    def combine(self, earlier: State, later: State) -> State:
        """Join two states."""
        return self.apply("combine", earlier + later, later[0].lanes)

    def appended(self, earlier: State, element: State) -> State:
        """Join the state of one element to those before it."""
        if multiplies(self.operator):  # Four instructions, where `lift` and `combine` take seven.
            (product, error, zero), factor = earlier, element[0]
            return [*times(product, error, factor), zero * factor]
        return self.combine(earlier, element)

    def output(self, state: State, inputs: list[Value]) -> list[Value]:
        """Return a scan's outputs at some elements, given the state that they show."""
        if self.variant.exclusive and self.operator.emit:
            return self.apply("emit", state + inputs, self.lanes)
        return self.apply("finish", state, self.lanes)

    def blank_total(self, lanes: int) -> State:
        """Return a total that stands for nothing, and that nothing may be joined to."""
        return [self.f.constant(Type(dtype, lanes), 0) for dtype in self.total_dtypes]

    def widened(self, state: State) -> State:
        """Return a state as a total."""
        return list(map(cast, state, self.total_dtypes))

    def narrowed(self, total: State) -> State:
        """Return a total as a state."""
        return list(map(cast, total, real_parts(self.operator.state)))

    def extended(self, total: State, started: Value, later: State) -> State:
        """Add a state to a total, or start one unless it has `started`."""
        later, name = self.widened(later), "combine.wide" if self.operator.wide else "combine"

        def joined() -> State:
            return self._evaluate(name, self._wide.combine, total + later, later[0].lanes)

        return self.f.either(started, joined, lambda: later)

    def _evaluate(
        self, name: str, graph: Graph, arguments: Sequence[Value], lanes: int
    ) -> list[Value]:
        lowered = lower(graph, self.operator.parameters)
        if len(lowered.nodes) <= _MOST_NODES or not lanes:
            return printer.apply(self.f, name, lowered, arguments, self._parameters, lanes)
        given, out = (
            Row.on_stack(self.f, x, lanes) for x in (lowered.arguments, lowered.result_dtypes)
        )
        for member, value in enumerate(arguments):
            given[member].store(cast(value, access.stored(value.dtype).dtype))
        stages.apply(name, graph, self.operator.parameters, self._words, [given], out)
        return [cast(out[at].load(access.stored(x, lanes)), x) for at, x in enumerate(out.dtypes)]


class StateBuffer:
    """A row of states or totals on the stack."""

    def __init__(
        self, fold: Fold, dtypes: Sequence[DType], places: int, kept: Iterable[int]
    ) -> None:
        self._f, self._lanes, self._dtypes = fold.f, fold.lanes, dtypes
        self._rows: dict[int, tuple[Value, DType]] = {}
        for member in sorted(kept):
            kind = access.stored(dtypes[member], fold.lanes)
            self._rows[member] = fold.f.stack(kind, places // fold.lanes), kind.dtype

    @classmethod
    def of_totals(cls, fold: Fold) -> "StateBuffer":
        """Return room for the total of each line of a tile.

        Members that no output can depend on are not kept, so they are not computed either: the
        product of a recurrence's factors, say, which would linger among the slow subnormals.
        """
        lines = 2 * buffered_lines(fold.operator, fold.lanes)
        return cls(fold, fold.total_dtypes, lines, needed_members(fold.operator))

    @classmethod
    def of_states(cls, fold: Fold, vectors: int) -> "StateBuffer":
        """Return room for some vectors of states."""
        dtypes = real_parts(fold.operator.state)
        return cls(fold, dtypes, vectors * fold.lanes, range(len(dtypes)))

    def get(self, place: Value) -> State:
        """Return a vector's worth."""
        state = [self._f.constant(Type(dtype, self._lanes), 0) for dtype in self._dtypes]
        for member, (row, dtype) in self._rows.items():
            raw = row.offset(place, Type(dtype)).load(Type(dtype, self._lanes))
            state[member] = cast(raw, state[member].dtype)
        return state

    def put(self, place: Value, state: State) -> None:
        """Replace a vector's worth."""
        for member, (row, dtype) in self._rows.items():
            row.offset(place, Type(dtype)).store(cast(state[member], dtype))


def needed_members(operator: Operator) -> frozenset[int]:
    """Return the real members of an earlier state that can reach an output."""
    members = len(real_parts(operator.state))

    def sources(graph: Graph, results: Iterable[int] | None = None) -> set[int]:
        graph = lower(graph, operator.parameters)
        ends = graph.results if results is None else [graph.results[at] for at in results]
        nodes = (graph.nodes[at] for at in printer.reaching(graph, ends))
        return {int(node.payload) for node in nodes if node.op == "argument"} & {*range(members)}

    needed = sources(operator.emit or operator.finish)
    while more := sources((operator.wide or operator).combine, needed) - needed:
        needed |= more
    return frozenset(needed)
