"""The delta rule: matrix products within chunks, and a scan of `K x K` transitions between them.

Token `i` writes `outer(k[i], u[i])`, where `u[i] = beta[i] * (v[i] - k[i] @ S)` and `S` holds what
the earlier tokens wrote. Within a chunk that is a triangular system in the `u`, whose inverse does
not depend on the state.
"""

from collections.abc import Sequence
from functools import partial
from operator import matmul
from typing import Any, NamedTuple

from xscan.arrayapi.space import Space
from xscan.arrayapi.tree import State
from xscan.contract import Array
from xscan.layers.chunks import Chunks
from xscan.layers.chunkwise import Carry, chunkwise, grouped
from xscan.layers.delta_rule.problem import NORM_FLOOR, DeltaRuleProblem

_CHUNKS = (1, 2, 4, 8, 16, 32, 64)


class _Blocks(NamedTuple):
    """Runs of tokens of one size. The axes end with (block, token, column)."""

    since: Array
    """The log decay from the block's start through each token."""
    until: Array
    """That from after each token to the block's end."""
    scores: Array
    """What each token's `q` reads of each token's `u`."""
    inverse: Array
    """From the `v`, less what the entering state recalls, to the `u`."""


def forward(space: Space, problem: DeltaRuleProblem, operands: Sequence[Any]) -> State:
    """Return `y` and the final states."""
    xp, sizes, (q, k, v, beta, log_decay, state, offsets) = space.xp, dict(problem.axes), operands
    chunks = Chunks(space, sizes["L"], offsets, _CHUNKS)
    diagonal = space.arange(sizes["K"])[:, None] == space.arange(sizes["K"])

    def compute(carry: Carry, q: Array, k: Array, v: Array, beta: Array, log_decay: Array) -> State:
        q, k = _scaled(xp, problem, q, k)
        since, until, scores, inverse = _within(xp, q, k, beta, log_decay)
        kept, writers = xp.exp(since), (k * xp.exp(until)).mT
        written, erased = inverse @ v, inverse @ (k * kept)
        transition = xp.where(diagonal, kept[..., -1:, :], 0.0) - writers @ erased
        entering, leaving = carry.through(transition, writers @ written, composed, matmul)
        return (q * kept) @ entering + scores @ (written - erased @ entering), leaving

    by_group = partial(grouped, xp, sizes["G"])
    tokens = list(map(by_group, (q, k, v, beta[..., None], _by_channel(xp, beta, log_decay))))
    numbers = sizes["H"] * (chunks.size + sizes["K"]) * (chunks.size + sizes["K"] + sizes["V"])
    return chunkwise(space, problem, chunks, compute, tokens, by_group(state, 1), numbers)


def composed(earlier: Array, later: Array) -> Array:
    """Return the transition of two runs of tokens."""
    return later @ earlier


def _within(xp: Any, q: Array, k: Array, beta: Array, log_decay: Array) -> _Blocks:
    """Join single tokens, two blocks at a time, into whole chunks.

    That is elimination by blocks, which stays stable when the keys are alike. What passes from one
    block to the next decays up to their boundary and then on from it, so no factor overflows.
    """
    scores = xp.broadcast_to(xp.sum(q * k, axis=-1, keepdims=True), beta.shape)
    single = log_decay, xp.zeros_like(log_decay), scores, beta
    blocks = _Blocks._make(each[..., None, :] for each in single)
    while (count := blocks.since.shape[-3]) > 1:
        first, second = (_Blocks._make(x[..., at::2, :, :] for x in blocks) for at in (0, 1))
        shape = (*k.shape[:-2], count, k.shape[-2] // count, k.shape[-1])
        queries, keys = xp.reshape(q, shape), xp.reshape(k, shape)
        kept, writers = xp.exp(second.since), (keys[..., ::2, :, :] * xp.exp(first.until)).mT
        read, recalled = ((x[..., 1::2, :, :] * kept) @ writers for x in (queries, keys))
        crossing = -(second.inverse @ recalled @ first.inverse)
        blocks = _Blocks(
            xp.concat([first.since, first.since[..., -1:, :] + second.since], axis=-2),
            xp.concat([first.until + second.since[..., -1:, :], second.until], axis=-2),
            _lower(xp, first.scores, read, second.scores),
            _lower(xp, first.inverse, crossing, second.inverse),
        )
    return _Blocks._make(each[..., 0, :, :] for each in blocks)


def _lower(xp: Any, first: Array, below: Array, second: Array) -> Array:
    rows = [first, xp.zeros_like(below)], [below, second]
    return xp.concat([xp.concat(row, axis=-1) for row in rows], axis=-2)


def step(space: Space, problem: DeltaRuleProblem, operands: Sequence[Any]) -> State:
    """Return `y` and the next state."""
    xp, groups = space.xp, dict(problem.axes)["G"]
    q, k, v, beta, log_decay, before, _ = operands
    given = q, k, v, beta[..., None], _by_channel(xp, beta, log_decay), before
    q, k, v, beta, log_decay, state = (
        grouped(xp, groups, space.cast(each, problem.real), 1) for each in given
    )
    q, k = (each[..., None] for each in _scaled(xp, problem, q, k))
    state = xp.exp(log_decay)[..., None] * state
    state = state + k * (beta * (v - xp.sum(k * state, axis=-2)))[..., None, :]
    y = xp.sum(q * state, axis=-2)
    return xp.reshape(y, problem.results[0].shape), xp.reshape(state, before.shape)


def _scaled(xp: Any, problem: DeltaRuleProblem, q: Array, k: Array) -> State:
    if problem.normalize:
        q, k = (x / xp.sqrt(xp.sum(x * x, axis=-1, keepdims=True) + NORM_FLOOR) for x in (q, k))
    return q * problem.scale, k


def _by_channel(xp: Any, beta: Array, log_decay: Array | None) -> Array:
    """Give the log decay a last axis that broadcasts to `K`."""
    log_decay = xp.zeros_like(beta) if log_decay is None else log_decay
    return log_decay[..., None] if log_decay.ndim == beta.ndim else log_decay
