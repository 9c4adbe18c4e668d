"""An operator's graphs as functions from rows to rows.

Each is a module of its own, so that all the passes of a problem share one compile of `combine`.
It is cut into stages, because LLVM's time grows faster than a function's length.
"""

import functools
from collections.abc import Sequence
from itertools import accumulate

from xscan.contract.rounding import round_up
from xscan.operators import DType, Graph
from xscan.operators.dtypes import ITEMSIZE
from xscan.operators.lowering import lower, real_parts
from xscan_numpy.ir import BYTE, POINTER, Function, Module, Type, Value, access, printer
from xscan_numpy.ir.casts import cast
from xscan_numpy.ir.rows import Row, row_offsets

_STAGE = 256
"""The most operations in one function."""
_INLINED = 32
"""The most nodes of a graph that is written where it is used."""


def apply(
    name: str,
    graph: Graph,
    parameters: tuple[DType, ...],
    words: Value,
    arguments: Sequence[Row],
    out: Row,
    wanted: frozenset[int] | None = None,
) -> None:
    """Evaluate a graph.

    Args:
        name: Stands for this graph throughout the kernel.
        graph: Not lowered.
        parameters: The operator's.
        words: Points to their values.
        arguments: Together they hold the graph's.
        out: Overlaps no argument.
        wanted: The real results to compute, if not all.
    """
    f, graph = words.function, lower(graph, parameters)
    wanted = frozenset(range(len(graph.results))) if wanted is None else wanted
    counts = tuple(len(row.dtypes) for row in arguments)
    pointers = words, out.pointer, *(row.pointer for row in arguments)
    if len(graph.nodes) <= _INLINED:
        writer = _Writer(graph, parameters, counts, out.lanes, wanted)
        for stage in writer.stages:
            writer.write(stage, False, f, words, *pointers)
    else:
        f.module.libraries[name] = _library(name, graph, parameters, counts, out.lanes, wanted)
        f.external(name, None, *pointers)


def copies(graph: Graph) -> bool:
    """Return whether a graph's results are its arguments."""
    results = [(graph.nodes[at].op, graph.nodes[at].payload) for at in graph.results]
    return results == [("argument", number) for number in range(len(graph.arguments))]


def parameter_offsets(parameters: Sequence[DType]) -> list[int]:
    """Return where each parameter starts among a kernel's arguments, and where they end."""
    return [0, *accumulate(round_up(ITEMSIZE[dtype], 8) for dtype in parameters)]


@functools.lru_cache(maxsize=16)
def _library(
    name: str,
    graph: Graph,
    parameters: tuple[DType, ...],
    counts: tuple[int, ...],
    lanes: int,
    wanted: frozenset[int],
) -> str:
    writer = _Writer(graph, parameters, counts, lanes, wanted)
    f = Function(Module(), [POINTER] * (2 + len(counts)))
    spills = f.stack(Type("int64", lanes), writer.slots + 1)
    for number, stage in enumerate(writer.stages):
        write = functools.partial(writer.write, stage, True)
        f.call(f"stage{number}", write, spills, *f.parameters, inline=False)
    f.close(name)
    return str(f.module)


class _Writer:
    """Cuts a graph into stages, and keeps what passes between them in as few slots as it can."""

    def __init__(
        self,
        graph: Graph,
        parameters: tuple[DType, ...],
        counts: tuple[int, ...],
        lanes: int,
        wanted: frozenset[int],
    ) -> None:
        self._graph, self._lanes = graph, lanes
        self._parameters = [
            offset + part * ITEMSIZE[real]
            for dtype, offset in zip(parameters, parameter_offsets(parameters), strict=False)
            for part, real in enumerate(real_parts([dtype]))
        ]
        self._arguments = [
            (row, offset)
            for row, (count, stop) in enumerate(zip(counts, accumulate(counts), strict=True))
            for offset in row_offsets(graph.arguments[stop - count : stop], lanes)[:-1]
        ]
        self._results: dict[int, list[int]] = {}
        offsets = row_offsets(graph.result_dtypes, lanes)
        for number in sorted(wanted):
            self._results.setdefault(graph.results[number], []).append(offsets[number])

        live = printer.reaching(graph, self._results)
        order = [at for at in sorted(live) if graph.nodes[at].operands or at in self._results]
        self.stages = [order[first : first + _STAGE] for first in range(0, len(order), _STAGE)]
        self._slots: dict[int, int] = {}
        self.slots = 0
        self._allocate()

    def write(
        self, stage: list[int], alone: bool, f: Function, spills: Value, *pointers: Value
    ) -> None:
        """Write one stage, maybe `alone` in its function. It writes no slot that it reads."""
        words, out, *rows = pointers
        known: dict[int, Value] = {}

        def value(at: int) -> Value:
            if at not in known:
                node = self._graph.nodes[at]
                kind = access.stored(node.dtype, self._lanes)
                if node.op == "constant":
                    return printer.constant(f, node, self._lanes)
                if node.op == "parameter":
                    place = words.offset(self._parameters[int(node.payload)], BYTE)
                    return access.load_one(place, node.dtype)[0].spread(self._lanes)
                if node.op == "argument":
                    row, offset = self._arguments[int(node.payload)]
                    place = rows[row].offset(offset, BYTE)
                else:
                    place = spills.offset(self._slots[at], Type("int64", self._lanes))
                known[at] = cast(place.load(kind, invariant=alone), node.dtype)
            return known[at]

        for at in stage:
            node = self._graph.nodes[at]
            if node.operands:
                known[at] = printer.operation(node, list(map(value, node.operands)), inline=False)
            places = [out.offset(offset, BYTE) for offset in self._results.get(at, ())]
            if at in self._slots:
                places.append(spills.offset(self._slots[at], Type("int64", self._lanes)))
            for place in places:
                place.store(cast(value(at), access.stored(node.dtype).dtype))

    def _allocate(self) -> None:
        nodes = self._graph.nodes
        last_use = {
            used: number
            for number, stage in enumerate(self.stages)
            for at in stage
            for used in nodes[at].operands
        }
        free: list[int] = []
        freed: list[list[int]] = [[] for _ in self.stages]
        for number, stage in enumerate(self.stages):
            for at in stage:
                if nodes[at].operands and last_use.get(at, 0) > number:
                    self._slots[at] = free.pop() if free else self.slots
                    self.slots = max(self.slots, self._slots[at] + 1)
                    freed[last_use[at]].append(self._slots[at])
            free += freed[number]
