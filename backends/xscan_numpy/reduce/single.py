"""Reducing lines of one element: a map, and often just a copy or a fill."""

from functools import lru_cache

from xscan.contract import Geometry, Loop, ReduceGeometry
from xscan.operators import Graph, Operator
from xscan.operators.dtypes import HALVES
from xscan.operators.recipe import Values
from xscan.operators.rewriting import Dependence, narrowed, traced
from xscan.operators.tracer import replay


def as_a_map(geometry: ReduceGeometry) -> Geometry:
    """Return the map, without the inputs that no output depends on."""
    accessors, batch, inputs = geometry.accessors, geometry.batch, len(geometry.operator.inputs)
    zeros = tuple(
        each.slot is None and not (each.offset or any(loop.strides[at] for loop in batch))
        for at, each in enumerate(accessors[:inputs])
    )
    operator, read = _of_one(geometry.operator, zeros)
    kept = [*read, *range(inputs, len(accessors))]
    return Geometry(
        operator=operator,
        accessors=tuple(accessors[at] for at in kept),
        parameters=geometry.parameters,
        batch=tuple(Loop(size, tuple(strides[at] for at in kept)) for size, strides in batch),
    )


@lru_cache(maxsize=256)
def _of_one(operator: Operator, zeros: tuple[bool, ...]) -> tuple[Operator, list[int]]:
    """Return the map's operator and the inputs that it reads, given those that are always zero."""

    def outputs(inputs: Values) -> Values:
        pairs = zip(inputs, zeros, strict=True)
        known = [x.trace.value(0, x.dtype) if is_zero else x for x, is_zero in pairs]
        return replay(operator.finish, replay(operator.lift, known))

    graph = traced(operator.inputs, outputs)
    graph = graph._replace(results=tuple(_origin(graph, at) for at in graph.results))
    # An operator has at least one input, and a position costs no memory.
    read = sorted(Dependence(graph).sources()) or [zeros.index(True) if any(zeros) else 0]
    state = graph.result_dtypes
    later = traced(state * 2, lambda both: both[len(state) :])
    return Operator(operator.parameters, narrowed(graph, read), later, traced(state, tuple)), read


def _origin(graph: Graph, result: int) -> int:
    """Skip a half type's trip to float32 and back."""
    node = graph.nodes[result]
    if node.op == "cast" and node.dtype in HALVES:
        wide = graph.nodes[node.operands[0]]
        if wide[:2] == ("cast", "float32") and graph.nodes[wide.operands[0]].dtype == node.dtype:
            return wide.operands[0]
    return result
