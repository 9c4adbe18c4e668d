"""SSD: matrix products within chunks, and a scan of the states between them."""

from collections.abc import Sequence
from math import log
from typing import Any

from xscan.arrayapi import tree
from xscan.arrayapi.space import Space
from xscan.arrayapi.tree import State
from xscan.contract import Array
from xscan.layers.chunks import Chunks
from xscan.layers.ssd.problem import PER_TOKEN, SSDOperands, SSDProblem


def forward(space: Space, problem: SSDProblem, operands: Sequence[Any]) -> State:
    """Return `y` and the final states."""
    given = SSDOperands[Array]._make(operands)
    batch, length, heads, head_size, _, state_size, _ = problem.sizes
    chunks = Chunks(space, length, given.indices)
    numbers = heads * (chunks.size + head_size) * (chunks.size + state_size)
    groups_of_rows, runs = chunks.pieces(batch, numbers)
    if len(groups_of_rows) == 1:
        return _rows(space, problem, given, chunks, runs)
    by_row = {name: x for name in (*PER_TOKEN, "state") if (x := getattr(given, name)) is not None}
    parts = ({name: x[rows, ...] for name, x in by_row.items()} for rows in groups_of_rows)
    results = (_rows(space, problem, given._replace(**own), chunks, runs) for own in parts)
    return tree.joined(space.xp, *results)


def _rows(
    space: Space, problem: SSDProblem, given: SSDOperands[Array], chunks: Chunks, runs: list[slice]
) -> State:
    """Take some rows of the batch through each run of chunks in turn."""
    xp, batch, groups = space.xp, given.x.shape[0], problem.sizes.groups
    step, log_decays = steps(space, problem, given)

    def grouped(x: Array, axis: int) -> Array:
        """Make heads (group, head in the group). B and C have one of the latter."""
        shape = (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
        return xp.reshape(x, shape)

    def read(x: Array | None, run: slice) -> Array:
        return x if x is None else space.cast(chunks.split(grouped(x, 2), run), problem.real)

    def piece(run: slice, carry: Array) -> State:
        x, B, C = (read(each, run) for each in (given.x, given.B, given.C))
        drive, log_decay = read(step[..., None], run) * x, read(log_decays[..., None], run)
        since_start = xp.cumulative_sum(log_decay, axis=-2)

        # Each span is summed by itself: a difference of running sums would cancel, or be inf - inf.
        later, earlier = space.arange(chunks.size)[:, None], space.arange(chunks.size)
        decays = xp.cumulative_sum(xp.where(later > earlier, log_decay, 0.0), axis=-2)
        silent = xp.all(drive == 0, axis=-1) | xp.all(B == 0, axis=-1)
        decays = xp.where(later >= earlier, _exp(xp, decays, silent[..., None, :]), 0.0)
        added = (drive.mT * decays[..., -1:, :]) @ B
        y = (C @ B.mT * decays) @ drive
        del decays

        shape = (-1, *(1,) * (added.ndim - 1))
        opens = xp.reshape(chunks.opens[run], shape)
        before = xp.where(opens, xp.take(initial, chunks.sequence[run], axis=0), carry)
        opens = opens | xp.reshape(space.arange(opens.shape[0]) == 0, shape)
        entering, leaving = _pass_states(xp, opens, before, since_start[..., -1:, :], added)
        y = y + _exp(xp, since_start, _is_zero(xp, entering)) * (C @ entering.mT)
        y = _output(xp, y, x, D, read(given.z, run))
        return space.cast(y, problem.results[0].dtype), leaving

    D = given.D if given.D is None else grouped(_skip(space, problem, given.D), 0)[:, :, None, :]
    initial = grouped(space.cast(given.state, problem.real), 1)
    initial = xp.reshape(initial, (initial.shape[0] // batch, batch, *initial.shape[1:]))
    ys, carry, final = [], initial[:1, ...], initial
    for run in runs:
        y, leaving = piece(run, carry)
        last = space.clamp(chunks.last - run.start, 0, run.stop - run.start - 1)
        ended = xp.reshape(last + run.start == chunks.last, (-1, *(1,) * (final.ndim - 1)))
        carry, final = leaving[-1:, ...], xp.where(ended, xp.take(leaving, last, axis=0), final)
        ys.append(y)
    return xp.reshape(chunks.merge(ys), given.x.shape), xp.reshape(final, given.state.shape)


def _pass_states(xp: Any, opens: Array, before: Array, log_decay: Array, added: Array) -> State:
    """Return the state before and after each chunk. `before` is read where a chunk `opens`."""

    def combine(earlier: State, later: State) -> State:
        opens, log_decay, added = later
        carried = _decayed(xp, log_decay, xp.where(opens, 0.0, earlier[2]))
        opens = earlier[0] | opens
        return opens, xp.where(opens, 0.0, earlier[1] + log_decay), carried + added

    added = added + _decayed(xp, log_decay, xp.where(opens, before, 0.0))
    *_, leaving = tree.scan(xp, combine, (opens, xp.where(opens, 0.0, log_decay), added))
    return xp.where(opens, before, xp.roll(leaving, 1, axis=0)), leaving


def step(space: Space, problem: SSDProblem, operands: Sequence[Any]) -> State:
    """Return `y` and the next state."""
    xp, sizes = space.xp, problem.sizes
    given = SSDOperands[Array]._make(
        each if each is None else space.cast(each, problem.real) for each in operands
    )
    step, log_decay = steps(space, problem, given)
    group = space.arange(sizes.heads) // max(sizes.heads // sizes.groups, 1)
    B, C = (xp.take(each, group, axis=1)[..., None, :] for each in (given.B, given.C))
    drive = step[..., None] * given.x
    state = _decayed(xp, log_decay[..., None, None], given.state) + drive[..., None] * B
    D = given.D if given.D is None else _skip(space, problem, given.D)
    return _output(xp, xp.sum(state * C, axis=-1), given.x, D, given.z), state


def steps(space: Space, problem: SSDProblem, given: SSDOperands[Array]) -> State:
    """Return each token's step and log decay."""
    step = space.cast(given.dt, problem.real)
    step = step if given.dt_bias is None else step + space.cast(given.dt_bias, problem.real)
    step = _softplus(space.xp, step) if problem.softplus else step
    step = step if problem.limit is None else space.clamp(step, *problem.limit)
    if given.log_decay is None:
        return step, step * space.cast(given.A, problem.real)
    return step, space.cast(given.log_decay, problem.real)


def _exp(xp: Any, log_decay: Array, idle: Array) -> Array:
    """Return a decay. Where `idle` says that it scales only zeros, it stops short of overflow."""
    limit = log(float(xp.finfo(log_decay.dtype).max) / 2**32)
    return xp.exp(xp.where(idle & (log_decay > limit), limit, log_decay))


def _decayed(xp: Any, log_decay: Array, state: Array) -> Array:
    return _exp(xp, log_decay, _is_zero(xp, state)) * state


def _is_zero(xp: Any, state: Array) -> Array:
    return xp.all(state == 0, axis=(-2, -1), keepdims=True)


def _skip(space: Space, problem: SSDProblem, D: Array) -> Array:
    return space.cast(D if D.ndim == 2 else D[:, None], problem.real)


def _output(xp: Any, y: Array, x: Array, D: Array | None, z: Array | None) -> Array:
    """Add the skip connection, and apply the gate."""
    y = y if D is None else y + x * D
    return y if z is None else y * z * xp.exp(-_softplus(xp, -z))


def _softplus(xp: Any, x: Array) -> Array:
    return xp.logaddexp(x, xp.zeros_like(x))
