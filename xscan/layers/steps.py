"""What makes a step of any layer: a sequence of one token, and a pool of states."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from xscan.arrayapi.space import Space
from xscan.contract import Array, LayerProblem
from xscan.frontend.function import Arrays, Function, Point


def pooled(
    form: Callable[..., Any], space: Space, problem: LayerProblem, operands: Sequence[Any]
) -> Sequence[Array]:
    """Return `y` and the next state, or the whole next pool."""
    xp, (*floats, pool, indices) = space.xp, operands
    batch, slots = problem.results[0].shape[0], pool.shape[0]
    if not batch or not slots:
        return space.full(problem.results[0].shape, 0.0, problem.real), pool
    if indices is None:
        return tuple(form(space, problem, operands))
    indices = space.cast(indices, "int64")
    inside = space.clamp(indices, 0, slots - 1)
    y, state = form(space, problem, (*floats, xp.take(pool, inside, axis=0), None))

    def where_rows(chosen: Array, x: Array, otherwise: Any) -> Array:
        return xp.where(xp.reshape(chosen, (-1, *(1,) * (x.ndim - 1))), x, otherwise)

    # The standard cannot scatter, so each slot looks for the row that names it.
    order, every = xp.argsort(indices), space.arange(slots)
    found = space.clamp(xp.searchsorted(xp.take(indices, order), every), 0, batch - 1)
    rows = xp.take(order, found)
    updated = xp.take(xp.astype(state, pool.dtype), rows, axis=0)
    named = xp.take(indices, rows) == every
    return where_rows(inside == indices, y, 0.0), where_rows(named, updated, pool)


def as_sequence(
    form: Callable[..., Any],
    per_token: Sequence[bool],
    space: Space,
    problem: LayerProblem,
    operands: Sequence[Any],
) -> Sequence[Array]:
    """Take a step with the form of a sequence."""
    (y, state), rows = problem.results, operands[-2].shape
    results = y._replace(shape=(y.shape[0], 1, *y.shape[1:])), state._replace(shape=rows)
    axes = tuple((dict(problem.axes) | {"L": 1, "rows": rows[0]}).items())
    sequence = replace(problem, results=results, axes=axes, step=False)
    outputs, final = form(space, sequence, _indexed(operands, per_token))
    return outputs[:, 0, ...], final


def gradient(
    sequence: Function, per_token: Sequence[bool], point: Point, dy: Array, dstate: Array
) -> Arrays:
    """Differentiate a step by the rule of a sequence."""
    assert sequence.gradient is not None
    call, operands = point.call._replace(function=sequence), _indexed(point.operands, per_token)
    point = point._replace(call=call, operands=operands)
    return _indexed(sequence.gradient(point, *_indexed([dy], [True]), dstate), per_token, 0)


def _indexed(arrays: Arrays, per_token: Sequence[bool], index: int | None = None) -> Arrays:
    """Give the arrays that have a length in a sequence one of one, or with index 0 take it away."""
    pairs = zip(arrays, per_token, strict=False)
    return [x[:, index, ...] if x is not None and has_length else x for x, has_length in pairs]
