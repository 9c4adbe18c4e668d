"""The forms of an operator whose state leaves one task and enters another."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from xscan.operators import DType, Graph, Operator
from xscan.operators.dtypes import computed_as
from xscan.operators.tracer import Trace, Traced, replay, where


def precise(operator: Operator) -> Operator:
    """Return the form of an operator whose state travels between blocks."""
    return operator.wide or operator


def totalling(operator: Operator) -> Operator:
    """Return the operator that reduces a block's elements to the state that travels."""
    unseeded = replace(operator.unfinished(), seed=None)
    if operator.wide is None:
        return unseeded
    finish = _casts(operator.state, operator.wide.state)
    return replace(unseeded, finish=finish, wide=totalling(operator.wide))


def continuing(operator: Operator) -> Operator:
    """Return the operator that scans a block from the state that travelled to it."""
    if operator.wide is None:
        return operator.carried()
    seed = _casts(operator.wide.state, operator.state)
    return replace(operator, seed=seed, wide=operator.wide.carried())


def optional(operator: Operator) -> Operator:
    """Return the operator whose state starts with whether it holds anything.

    A state of zeros is then an identity, and finishes as `empty`.
    """
    inner = precise(operator)
    state = ("bool", *inner.state)

    def lift(trace: Trace, *inputs: Traced) -> Sequence[Traced]:
        return trace.value(True, "bool"), *replay(inner.lift, inputs, trace)

    def combine(trace: Trace, *both: Traced) -> Sequence[Traced]:
        (has_a, *a), (has_b, *b) = both[: len(state)], both[len(state) :]
        choices = zip(a, b, replay(inner.combine, a + b), strict=True)
        return has_a | has_b, *(where(has_b, where(has_a, xy, y), x) for x, y, xy in choices)

    def finish(trace: Trace, has: Traced, *members: Traced) -> Sequence[Traced]:
        outputs = replay(inner.finish, members)
        if inner.empty is None:
            return outputs
        pairs = zip(outputs, replay(inner.empty, (), trace), strict=True)
        wide = ([y.astype(computed_as(y.dtype)) for y in pair] for pair in pairs)
        return list(map(trace.value, (where(has, *pair) for pair in wide), inner.outputs))

    return Operator(
        parameters=inner.parameters,
        lift=_traced(lift, inner.inputs),
        combine=_traced(combine, state + state),
        finish=_traced(finish, state),
        commutes=inner.commutes,
        empty=inner.empty,
    )


def unfinished(operator: Operator) -> Operator:
    """Return the `optional` operator whose outputs are its state."""
    zeros = _traced(lambda trace: [trace.value(0, dtype) for dtype in operator.state], ())
    return replace(operator.unfinished(), empty=zeros)


def _casts(sources: Sequence[DType], targets: Sequence[DType]) -> Graph:
    return _traced(lambda trace, *members: list(map(trace.value, members, targets)), sources)


def _traced(function: Callable[..., Sequence[Traced]], arguments: Sequence[DType]) -> Graph:
    trace = Trace()
    return trace.graph(function(trace, *map(trace.argument, arguments)))
