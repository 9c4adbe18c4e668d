"""SSD's backward pass made of forward calls: for any device and type, and differentiable.

The gradient of the state obeys the layer's own recurrence backwards in time, fed by `outer(dy, C)`.
Contracting either state with another operand is a matter of swapping roles.

The inputs of both recurrences come one token late, so that no token reads what it has written
itself. Those large terms would cancel in the gradient of the decay, and are added to the others
apart.
"""

from collections.abc import Callable, Sequence
from typing import Any

import xscan
from xscan.contract import Array
from xscan.frontend.framework import Framework
from xscan.functions.lines import Line
from xscan.functions.sums import sum
from xscan.layers.ssd.pieces import Pieces, owners, sequence_offsets
from xscan.layers.ssd.problem import BackwardOperands


def composed(on: Framework, options: Any, operands: Sequence[Any]) -> Sequence[Array]:
    """Compute the backward pass, in memory linear in the length."""
    xp, given = on.xp, BackwardOperands[Any]._make(operands)
    *floats, dstate = (
        None if each is None else on.cast(each, on.dtype(given.step))
        for each in (*given[:8], given.dstate)
    )
    wide = BackwardOperands[Any]._make([*floats, given.indices, dstate])
    x, step, _, B, C, dy, D, *_ = wide
    heads, groups, step = x.shape[2], B.shape[2], step[..., None]

    def by_group(each: Array) -> Array:
        shape = (*each.shape[:2], groups, heads // groups, each.shape[3])
        return sum(xp.reshape(each, shape), axis=3)

    def dot(a: Array, b: Array) -> Array:
        return sum(a * b, axis=3, keepdims=True)

    pieces = Pieces(on, wide)
    ends, dinitial = pieces.find_ends()
    overlap, score = dot(x, dy), _by_head(on, dot(B, C), heads)
    dscore = by_group(step * overlap)

    dC = _from_earlier(on, wide)
    read, dC = dot(dC, _by_head(on, C, heads)), by_group(dC)
    dinput, dB = _from_later(on, wide)
    written, dB = dot(dinput, x), by_group(step * dB)

    gradients = {
        "x": step * (dinput + score * dy),
        "step": (written + score * overlap)[..., 0],
        "log_decay": pieces.crossing(ends, (read - step * written)[..., 0]),
        "B": dB + dscore * C,
        "C": dC + dscore * B,
    }
    if D is not None:
        gradients["x"] = gradients["x"] + dy * on.pad_rank(D, 2, at=1)
        gradients["D"] = sum(dy * x if D.ndim == 2 else overlap[..., 0], axis=(0, 1))
    if given.state is not None:
        gradients["state"] = dinitial
    return [on.cast(value, on.dtype(getattr(given, name))) for name, value in gradients.items()]


def _from_earlier(on: Framework, layer: BackwardOperands[Any]) -> Array:
    """Return the state's product with `dy`, for each head."""
    offsets = None if layer.indices is None else sequence_offsets(on, layer)
    x, step, B = map(_delay(on, offsets, layer.x.shape[1]), (layer.x, layer.step, layer.B))
    step, B = on.xp.exp(layer.log_decay) * step, _by_head(on, B, x.shape[2])
    options = {"log_decay": layer.log_decay, "cu_seqlens": offsets}
    initial = _transposed(on, layer.state)
    return xscan.ssd(B, step, None, x, layer.dy, initial_state=initial, **options).y


def _from_later(on: Framework, layer: BackwardOperands[Any]) -> tuple[Array, Array]:
    """Return the products of the state's gradient with `B` and with `x`, for each head."""
    xp, (_, length, heads, _), offsets, final = on.xp, layer.x.shape, None, layer.dstate
    if layer.indices is not None:
        offsets = length - xp.flip(sequence_offsets(on, layer), axis=0)
        final = None if final is None else xp.flip(final, axis=0)
    flipped = (xp.flip(each, axis=1) for each in (layer.dy, layer.C, layer.log_decay))
    dy, C, log_decay = map(_delay(on, offsets, length), flipped)
    decay = xp.exp(log_decay)

    def run(x: Array, B: Array, C: Array, initial: Array | None) -> Array:
        options = {"log_decay": log_decay, "cu_seqlens": offsets, "initial_state": initial}
        y, _ = xscan.ssd(x, decay, None, B, xp.flip(C, axis=1), **options)
        return xp.flip(y, axis=1)

    with_x = run(_by_head(on, C, heads), dy, layer.x, _transposed(on, final))
    return run(dy, C, layer.B, final), with_x


def _delay(on: Framework, offsets: Array | None, length: int) -> Callable[[Array], Array]:
    """Return a function that moves each sequence one token on, and starts it with zero."""
    ids = None if offsets is None else owners(on, offsets, length)[None]

    def delayed(x: Array) -> Array:
        segments = None if ids is None else on.pad_rank(ids, x.ndim, at=2)
        return Line(on, 1, ids=segments).previous(x, 0)

    return delayed


def _by_head(on: Framework, x: Array, heads: int) -> Array:
    """Repeat each group for its heads. With one group, that takes no memory."""
    *tokens, groups, size = x.shape
    spread = on.xp.broadcast_to(x[:, :, :, None], (*tokens, groups, heads // groups, size))
    return on.xp.reshape(spread, (*tokens, heads, size))


def _transposed(on: Framework, state: Array | None) -> Array | None:
    return None if state is None else on.move(state, -1, -2)
