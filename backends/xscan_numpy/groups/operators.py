"""Operators whose inputs and state have one more member, a flag."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from xscan.operators import DType, Graph, Operator
from xscan.operators.tracer import Trace, Traced, replay, where


@lru_cache(maxsize=256)
def restarting(operator: Operator) -> Operator:
    """Return the scan in which a flagged element takes nothing from those before it."""
    size, state, inputs = len(operator.state), (*operator.state, "bool"), (*operator.inputs, "bool")

    def combine(*both: Traced) -> Sequence[Traced]:
        earlier, later = both[: size + 1], both[size + 1 :]
        joined = replay(operator.combine, earlier[:-1] + later[:-1])
        return *_chosen(later[-1], later[:-1], joined), earlier[-1] | later[-1]

    def emit(*both: Traced) -> Sequence[Traced]:
        assert operator.empty
        empty = replay(operator.empty, (), both[0].trace)
        return _chosen(both[-1], empty, replay(operator.finish, both[:size]))

    return Operator(
        parameters=operator.parameters,
        lift=_graph(lambda *x: (*replay(operator.lift, x[:-1], x[-1].trace), x[-1]), inputs),
        combine=_graph(combine, state * 2),
        finish=_graph(lambda *x: replay(operator.finish, x[:-1]), state),
        empty=operator.empty,
        emit=operator.empty and _graph(emit, state + inputs),
        wide=operator.wide and restarting(operator.wide),
    )


@lru_cache(maxsize=256)
def flagging(operator: Operator) -> Operator:
    """Return the reduction whose outputs are a group's state, and whether it has one."""
    trace = Trace()
    return replace(
        operator,
        finish=_graph(lambda *x: (*x, x[0].trace.value(True, "bool")), operator.state),
        empty=trace.graph([trace.value(0, dtype) for dtype in (*operator.state, "bool")]),
    )


@lru_cache(maxsize=256)
def of_flagged(operator: Operator) -> Operator:
    """Return the reduction of the outputs of `flagging`."""
    size, state = len(operator.state), (*operator.state, "bool")

    def combine(*both: Traced) -> Sequence[Traced]:
        earlier, later = both[: size + 1], both[size + 1 :]
        joined = _chosen(later[-1], replay(operator.combine, earlier[:-1] + later[:-1]), earlier)
        return *_chosen(earlier[-1], joined, later), earlier[-1] | later[-1]

    def finish(*members: Traced) -> Sequence[Traced]:
        outputs = replay(operator.finish, members[:-1])
        if operator.empty is None:
            return outputs
        return _chosen(members[-1], outputs, replay(operator.empty, (), members[0].trace))

    return Operator(
        parameters=operator.parameters,
        lift=_graph(lambda *x: x, state),
        combine=_graph(combine, state * 2),
        finish=_graph(finish, state),
        commutes=operator.commutes,
    )


@lru_cache(maxsize=256)
def in_totals(operator: Operator) -> Operator:
    """Return the operator that combines in the wide precision, and finishes in its own."""
    if operator.wide is None:
        return operator

    def finish(*total: Traced) -> Sequence[Traced]:
        return replay(operator.finish, list(map(Traced.astype, total, operator.state)))

    return replace(operator.wide, finish=_graph(finish, operator.wide.state))


def _chosen(flag: Traced, chosen: Sequence[Traced], otherwise: Sequence[Traced]) -> list[Traced]:
    pairs = zip(chosen, otherwise, strict=False)
    return [where(flag, a, b).astype(a.dtype) for a, b in pairs]


def _graph(function: Callable[..., Sequence[Traced]], arguments: Sequence[DType]) -> Graph:
    trace = Trace()
    return trace.graph(function(*map(trace.argument, arguments)))
