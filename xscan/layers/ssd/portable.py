"""SSD: matrix products within chunks, and a scan of the states between them."""

from collections.abc import Sequence
from functools import partial
from operator import add
from typing import Any

from xscan.arrayapi.space import Space
from xscan.arrayapi.tree import State
from xscan.contract import Array
from xscan.layers.chunks import Chunks
from xscan.layers.chunkwise import Carry, chunkwise, grouped
from xscan.layers.elementwise import decay, output, softplus
from xscan.layers.ssd.problem import SSDOperands, SSDProblem


def forward(space: Space, problem: SSDProblem, operands: Sequence[Any]) -> State:
    """Return `y` and the final states."""
    xp, given = space.xp, SSDOperands[Array]._make(operands)
    _, length, heads, head_size, groups, state_size, _ = problem.sizes
    chunks, by_group = Chunks(space, length, given.indices), partial(grouped, xp, groups)
    D = given.D if given.D is None else by_group(_skip(space, problem, given.D), 0)[:, :, None, :]

    def compute(
        carry: Carry, x: Array, B: Array, C: Array, z: Array, step: Array, log_decay: Array
    ) -> State:
        drive, since_start = step * x, xp.cumulative_sum(log_decay, axis=-2)

        # Each span is summed by itself: a difference of running sums would cancel, or be inf - inf.
        later, earlier = space.arange(chunks.size)[:, None], space.arange(chunks.size)
        decays = xp.cumulative_sum(xp.where(later > earlier, log_decay, 0.0), axis=-2)
        silent = xp.all(drive == 0, axis=-1) | xp.all(B == 0, axis=-1)
        decays = xp.where(later >= earlier, decay(xp, decays, silent[..., None, :]), 0.0)
        added = (drive.mT * decays[..., -1:, :]) @ B
        y = (C @ B.mT * decays) @ drive
        del decays

        total = since_start[..., -1:, :]
        entering, leaving = carry.through(total, added, add, partial(_decayed, xp))
        y = y + decay(xp, since_start, _is_zero(xp, entering)) * (C @ entering.mT)
        return output(xp, y, x, D, z), leaving

    rates = (each[..., None] for each in steps(space, problem, given))
    tokens = list(map(by_group, (given.x, given.B, given.C, given.z, *rates)))
    numbers = heads * (chunks.size + head_size) * (chunks.size + state_size)
    return chunkwise(space, problem, chunks, compute, tokens, by_group(given.state, 1), numbers)


def step(space: Space, problem: SSDProblem, operands: Sequence[Any]) -> State:
    """Return `y` and the next state."""
    xp, sizes = space.xp, problem.sizes
    given = SSDOperands[Array]._make(space.cast_given(operands, problem.real))
    step, log_decay = steps(space, problem, given)
    group = space.arange(sizes.heads) // max(sizes.heads // sizes.groups, 1)
    B, C = (xp.take(each, group, axis=1)[..., None, :] for each in (given.B, given.C))
    drive = step[..., None] * given.x
    state = _decayed(xp, log_decay[..., None, None], given.state) + drive[..., None] * B
    D = given.D if given.D is None else _skip(space, problem, given.D)
    return output(xp, xp.sum(state * C, axis=-1), given.x, D, given.z), state


def steps(space: Space, problem: SSDProblem, given: SSDOperands[Array]) -> State:
    """Return each token's step and log decay."""
    step = space.cast(given.dt, problem.real)
    step = step if given.dt_bias is None else step + space.cast(given.dt_bias, problem.real)
    step = softplus(space.xp, step) if problem.softplus else step
    step = step if problem.limit is None else space.clamp(step, *problem.limit)
    if given.log_decay is None:
        return step, step * space.cast(given.A, problem.real)
    return step, space.cast(given.log_decay, problem.real)


def total_log_decay(space: Space, problem: SSDProblem, operands: Sequence[Any]) -> Array:
    """Return the log of what all the tokens leave of a state."""
    _, log_decay = steps(space, problem, SSDOperands._make(operands))
    return space.xp.sum(log_decay, axis=1, dtype=space.dtype("float64"))[..., None, None]


def _decayed(xp: Any, log_decay: Array, state: Array) -> Array:
    return decay(xp, log_decay, _is_zero(xp, state)) * state


def _is_zero(xp: Any, state: Array) -> Array:
    return xp.all(state == 0, axis=(-2, -1), keepdims=True)


def _skip(space: Space, problem: SSDProblem, D: Array) -> Array:
    return space.cast(D if D.ndim == 2 else D[:, None], problem.real)
