"""The selective scan: a loop over the tokens of all chunks at once, and a scan between chunks.

The loop runs twice, first to find what each chunk adds. It holds one state for each chunk.
"""

from collections.abc import Sequence
from functools import partial, reduce
from operator import add
from typing import Any

from xscan.arrayapi.space import Space
from xscan.arrayapi.tree import State
from xscan.contract import Array
from xscan.layers.chunks import Chunks
from xscan.layers.chunkwise import Carry, chunkwise, grouped
from xscan.layers.elementwise import decay, output, softplus
from xscan.layers.selective_scan.problem import SelectiveScanProblem

_CHUNKS = range(1, 17)
"""Longer ones would take less memory, and more calls."""


def forward(space: Space, problem: SelectiveScanProblem, operands: Sequence[Any]) -> State:
    """Return `y` and the final states."""
    xp, sizes, (x, dt, A, B, C, D, z, bias, state, offsets) = space.xp, dict(problem.axes), operands
    chunks, by_group = Chunks(space, sizes["L"], offsets, _CHUNKS), partial(grouped, xp, sizes["G"])
    # The padding has steps of zero, which an infinite rate would make NaN.
    largest = float(xp.finfo(space.dtype(problem.real)).max)
    A = by_group(space.clamp(space.cast(A, problem.real), -largest, largest), 0)
    D = D if D is None else by_group(space.cast(D, problem.real), 0)[:, None, :]

    def compute(carry: Carry, x: Array, step: Array, z: Array, B: Array, C: Array) -> State:
        def advanced(state: Array, t: int) -> Array:
            return _advanced(xp, state, x[..., t, :], step[..., t, :], A, B[..., t, :])

        added = reduce(advanced, range(chunks.size), xp.zeros_like(carry.before))
        total = xp.sum(step, axis=-2)[..., None] * A
        state, leaving = carry.through(total, added, add, partial(_decayed, xp))
        ys = []
        for t in range(chunks.size):
            state = advanced(state, t)
            ys.append(xp.sum(state * C[..., t, None, :], axis=-1))
        return output(xp, xp.stack(ys, axis=-2), x, D, z), leaving

    tokens = [*map(by_group, (x, _steps(space, problem, dt, bias), z)), B, C]
    numbers = sizes["E"] * (chunks.size + sizes["N"])
    return chunkwise(space, problem, chunks, compute, tokens, by_group(state, 1), numbers)


def step(space: Space, problem: SelectiveScanProblem, operands: Sequence[Any]) -> State:
    """Return `y` and the next state."""
    xp, by_group = space.xp, partial(grouped, space.xp, dict(problem.axes)["G"])
    x, dt, A, B, C, D, z, bias, before = space.cast_given(operands[:-1], problem.real)
    steps = by_group(_steps(space, problem, dt, bias), 1)
    state = _advanced(xp, by_group(before, 1), by_group(x, 1), steps, by_group(A, 0), B)
    y = xp.reshape(xp.sum(state * C[..., None, :], axis=-1), x.shape)
    return output(xp, y, x, D, z), xp.reshape(state, before.shape)


def total_log_decay(space: Space, problem: SelectiveScanProblem, operands: Sequence[Any]) -> Array:
    """Return the log of what all the tokens leave of a state."""
    _, dt, A, *_, bias, _, _ = operands
    total = space.xp.sum(_steps(space, problem, dt, bias), axis=1, dtype=space.dtype("float64"))
    return total[..., None] * space.cast(A, "float64")


def _steps(space: Space, problem: SelectiveScanProblem, dt: Array, bias: Array | None) -> Array:
    step = space.cast(dt, problem.real)
    step = step if bias is None else step + space.cast(bias, problem.real)
    return softplus(space.xp, step) if problem.softplus else step


def _advanced(xp: Any, state: Array, x: Array, step: Array, A: Array, B: Array) -> Array:
    return _decayed(xp, step[..., None] * A, state) + (step * x)[..., None] * B[..., None, :]


def _decayed(xp: Any, log_decay: Array, state: Array) -> Array:
    return decay(xp, log_decay, state == 0) * state
