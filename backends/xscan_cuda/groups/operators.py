"""The operators that the steps of a grouping run."""

from collections.abc import Iterable
from functools import lru_cache

from xscan.operators import DType, Operator
from xscan.operators.graph import Graph
from xscan.operators.recipe import Values
from xscan.operators.rewriting import computed, traced, zeros
from xscan.operators.tracer import Traced, replay, where


@lru_cache(maxsize=256)
def restarting(operator: Operator, exclusive: bool = False) -> Operator:
    """Return the operator with a last input, a bool, that cuts an element off from those before."""
    inputs, state = (*operator.inputs, "bool"), (*operator.state, "bool")
    size = len(operator.state)

    def lift(values: Values) -> Values:
        return *replay(operator.lift, values[:-1], values[-1].trace), values[-1]

    def combine(both: Values) -> Values:
        (*earlier, cut_earlier), (*later, cut) = both[: size + 1], both[size + 1 :]
        joined = replay(operator.combine, earlier + later)
        return *(where(cut, *pair) for pair in zip(later, joined, strict=True)), cut_earlier | cut

    def emit(values: Values) -> Iterable[Traced]:
        assert operator.empty
        cut = values[-1]
        choices = replay(operator.empty, (), cut.trace), replay(operator.finish, values[:size])
        for empty, full in zip(*choices, strict=True):
            yield where(cut, computed(empty), computed(full)).astype(full.dtype)

    return Operator(
        parameters=operator.parameters,
        lift=traced(inputs, lift),
        combine=traced(state + state, combine),
        finish=traced(state, lambda values: replay(operator.finish, values[:size])),
        empty=operator.empty if exclusive else None,
        emit=traced(state + inputs, emit) if exclusive else None,
    )


@lru_cache(maxsize=256)
def copying(dtypes: tuple[DType, ...], like: Operator | None = None) -> Operator:
    """Return an operator whose outputs are its inputs, with the `empty` of another."""
    same, later = _same(dtypes), traced(dtypes + dtypes, lambda both: both[len(dtypes) :])
    if like is None:
        return Operator((), same, later, same)
    return Operator(like.parameters, same, later, same, empty=like.empty)


@lru_cache
def counting(dtype: DType) -> Operator:
    """Return the sum of integers."""
    same, add = _same((dtype,)), traced((dtype, dtype), lambda both: [both[0] + both[1]])
    return Operator((), same, add, same, empty=zeros((), (dtype,)))


def _same(dtypes: tuple[DType, ...]) -> Graph:
    return traced(dtypes, lambda values: values)
