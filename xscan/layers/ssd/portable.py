"""SSD: matrix products within chunks, and a scan of the states between them."""

from collections.abc import Sequence
from typing import Any

from xscan.arrayapi import tree
from xscan.arrayapi.space import Space
from xscan.arrayapi.tree import State
from xscan.contract import Array
from xscan.layers.chunks import Chunks
from xscan.layers.ssd.problem import SSDOperands, SSDProblem


def forward(space: Space, problem: SSDProblem, operands: Sequence[Any]) -> State:
    """Return `y` and the final states."""
    xp, layer = space.xp, _Layer(space, problem, operands)
    given, (batch, length, heads, head_size, groups, state_size, _) = layer.given, problem.sizes
    shape = problem.results[1].shape
    initial = space.full(shape, 0.0, problem.real) if given.state is None else given.state
    if not length or not batch:
        return given.x, initial

    # From here on, heads are (group, head in the group), and B and C have one of the latter.
    chunks, grouped = Chunks(space, length, given.indices), (groups, heads // groups)
    x = chunks.split(xp.reshape(layer.drive, (batch, length, *grouped, head_size)))
    log_decay = chunks.split(xp.reshape(layer.log_decay, (batch, length, *grouped, 1)))
    B, C = (chunks.split(xp.expand_dims(matrix, axis=3)) for matrix in (given.B, given.C))
    initial = xp.reshape(initial, (shape[0] // batch, batch, *grouped, head_size, state_size))

    # Each span is summed by itself: a difference of running sums would cancel, or be inf - inf.
    later, earlier = space.arange(chunks.size)[:, None], space.arange(chunks.size)
    spans = xp.cumulative_sum(xp.where(later > earlier, log_decay, 0.0), axis=-2)
    decays = xp.where(later >= earlier, xp.exp(spans), 0.0)
    since_start = xp.cumulative_sum(log_decay, axis=-2)

    added = (x.mT * decays[..., -1:, :]) @ B
    entering, leaving = _pass_states(xp, chunks, initial, since_start[..., -1:, :], added)
    y = chunks.merge((C @ B.mT * decays) @ x + xp.exp(since_start) * (C @ entering.mT))
    final = xp.take(leaving, chunks.last, axis=0)
    return layer.output(xp.reshape(y, given.x.shape)), xp.reshape(final, shape)


def _pass_states(xp: Any, chunks: Chunks, initial: Array, log_decay: Array, added: Array) -> State:
    """Return the state before and after each chunk."""

    def combine(earlier: State, later: State) -> State:
        opens, log_decay, added = later
        carried = xp.exp(log_decay) * xp.where(opens, 0.0, earlier[2])
        opens = earlier[0] | opens
        return opens, xp.where(opens, 0.0, earlier[1] + log_decay), carried + added

    opens = xp.reshape(chunks.opens, (-1, *(1,) * (added.ndim - 1)))
    initial = xp.where(opens, xp.take(initial, chunks.sequence, axis=0), 0.0)
    added = added + xp.exp(log_decay) * initial
    *_, leaving = tree.scan(xp, combine, (opens, xp.where(opens, 0.0, log_decay), added))
    return xp.where(opens, initial, xp.roll(leaving, 1, axis=0)), leaving


def step(space: Space, problem: SSDProblem, operands: Sequence[Any]) -> State:
    """Return `y` and the next state."""
    xp, layer, sizes = space.xp, _Layer(space, problem, operands), problem.sizes
    group = space.arange(sizes.heads) // max(sizes.heads // sizes.groups, 1)
    B, C = (xp.take(each, group, axis=1)[..., None, :] for each in (layer.given.B, layer.given.C))
    state = (
        xp.exp(layer.log_decay)[..., None, None] * layer.given.state + layer.drive[..., None] * B
    )
    return layer.output(xp.sum(state * C, axis=-1)), state


class _Layer:
    """The elementwise work before and after the recurrence, in the state's precision."""

    def __init__(self, space: Space, problem: SSDProblem, operands: Sequence[Any]) -> None:
        xp = self._xp = space.xp
        *floats, indices = operands
        cast = (None if each is None else space.cast(each, problem.real) for each in floats)
        self.given: SSDOperands[Array] = SSDOperands._make([*cast, indices])

        given = self.given
        step = given.dt if given.dt_bias is None else given.dt + given.dt_bias
        step = self._softplus(step) if problem.softplus else step
        step = step if problem.limit is None else space.clamp(step, *problem.limit)
        self.log_decay = step * given.A if given.log_decay is None else given.log_decay
        self.drive = xp.expand_dims(step, axis=-1) * given.x

    def output(self, y: Array) -> Array:
        """Add the skip connection, and apply the gate."""
        x, D, z = self.given.x, self.given.D, self.given.z
        if D is not None:
            y = y + x * (D if D.ndim == 2 else D[:, None])
        return y if z is None else y * z * self._xp.exp(-self._softplus(-z))

    def _softplus(self, x: Array) -> Array:
        return self._xp.logaddexp(x, self._xp.zeros_like(x))
