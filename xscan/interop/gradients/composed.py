"""SSD's backward pass made of forward calls: for any device and type, and differentiable.

The gradient of the state obeys the layer's own recurrence backwards in time, fed by `outer(dy, C)`.
Contracting either state with another operand is a matter of swapping roles.

The gradient of a token's log decay is the sum of the terms that *cross* it: they are written at an
earlier token, and read at this one or later. From token to token that changes by what is read less
what is written, so it is a running sum that cancels. Two things keep it accurate: the large terms
that a token reads from itself are never in it, and it restarts from an exact value in each *piece*.
"""

from collections.abc import Callable, Sequence
from typing import Any

import xscan
from xscan.contract import Array, BackwardOperands
from xscan.contract.rounding import ceil_div
from xscan.interop.framework import Framework
from xscan.interop.gradients.scans import Line

_PIECE = 128
"""In tokens. The error grows with it, and the memory for the pieces' states shrinks."""


def composed(on: Framework, operands: Sequence[Any]) -> Sequence[Array]:
    """Compute `SSD_BACKWARD`, in memory linear in the length."""
    xp, given = on.xp, BackwardOperands[Any]._make(operands)
    *floats, dstate = (
        None if each is None else on.cast(each, on.dtype(given.step))
        for each in (*given[:8], given.dstate)
    )
    wide = BackwardOperands[Any]._make([*floats, given.indices, dstate])
    x, step, _, B, C, dy, D, *_ = wide
    heads, groups = x.shape[2], B.shape[2]

    def by_group(each: Array) -> Array:
        shape = (*each.shape[:2], groups, heads // groups, each.shape[3])
        return xscan.sum(xp.reshape(each, shape), axis=3)

    def dot(a: Array, b: Array) -> Array:
        return xscan.sum(a * b, axis=3, keepdims=True)

    def transposed(state: Array | None) -> Array | None:
        return None if state is None else on.move(state, -1, -2)

    pieces, others, step = _Pieces(on, wide), _OtherTokens(on, wide), step[..., None]
    leaving, dinitial = pieces.find_ends()
    overlap, score = dot(x, dy), _by_head(on, dot(B, C), heads)
    dscore = by_group(step * overlap)

    dC = others.earlier(B, x, dy, transposed(wide.state))
    read, dC = dot(dC, _by_head(on, C, heads)), by_group(dC) + dscore * B
    dB = by_group(step * others.later(C, dy, x, transposed(dstate))) + dscore * C
    dinput = others.later(dy, C, B, dstate)
    written = dot(dinput, x)

    gradients = {
        "x": step * (dinput + score * dy),
        "step": (written + score * overlap)[..., 0],
        "log_decay": pieces.crossing(leaving, (read - step * written)[..., 0]),
        "B": dB,
        "C": dC,
    }
    if D is not None:
        gradients["x"] = gradients["x"] + dy * on.pad_rank(D, 2, at=1)
        gradients["D"] = xscan.sum(dy * x, axis=(0, 1) if D.ndim == 2 else (0, 1, 3))
    if given.state is not None:
        gradients["state"] = dinitial
    return [on.cast(value, on.dtype(getattr(given, name))) for name, value in gradients.items()]


def _by_head(on: Framework, x: Array, heads: int) -> Array:
    """Repeat each group for its heads. With one group, that takes no memory."""
    *tokens, groups, size = x.shape
    spread = on.xp.broadcast_to(x[:, :, :, None], (*tokens, groups, heads // max(groups, 1), size))
    return on.xp.reshape(spread, (*tokens, heads, size))


def _offsets(on: Framework, layer: BackwardOperands[Any]) -> Array:
    """Return where the sequences start and end, with the rows of a batch laid end to end."""
    batch, length = layer.x.shape[:2]
    rows = on.arange(batch + 1, layer.x)
    if layer.indices is None:
        return rows * length
    return on.xp.clip(on.cast(layer.indices, on.dtype(rows)), 0, length)


def _owners(on: Framework, offsets: Array, tokens: int) -> Array:
    """Return the number of the span that holds each token."""
    return on.xp.searchsorted(offsets[1:-1], on.arange(tokens, offsets), side="right")


class _OtherTokens:
    """Runs the layer, either way in time, so that no token reads what it has written itself.

    In the place of `x` may stand an array of groups.
    """

    def __init__(self, on: Framework, layer: BackwardOperands[Any]) -> None:
        self._on, self._layer = on, layer
        self._offsets = None if layer.indices is None else _offsets(on, layer)

    def earlier(self, x: Array, B: Array, C: Array, initial: Array | None) -> Array:
        """Return the product of `C` with the state, once decayed but not yet written."""
        layer, delayed = self._layer, self._delay(self._offsets)
        step = self._on.xp.exp(layer.log_decay) * delayed(layer.step)
        return self._run(delayed(x), step, layer.log_decay, delayed(B), C, initial, self._offsets)

    def later(self, x: Array, B: Array, C: Array, final: Array | None) -> Array:
        """Return the same for a state that runs backwards, from `final`, with steps of one."""
        xp, offsets = self._on.xp, self._offsets
        if offsets is not None:
            offsets = x.shape[1] - xp.flip(offsets, axis=0)
            final = None if final is None else xp.flip(final, axis=0)
        delayed = self._delay(offsets)
        x, B, log_decay = (delayed(xp.flip(each, axis=1)) for each in (x, B, self._layer.log_decay))
        y = self._run(x, xp.exp(log_decay), log_decay, B, xp.flip(C, axis=1), final, offsets)
        return xp.flip(y, axis=1)

    def _run(
        self, x: Array, step: Array, log_decay: Array, B: Array, C: Array, state: Any, offsets: Any
    ) -> Array:
        options = {"log_decay": log_decay, "initial_state": state, "cu_seqlens": offsets}
        return xscan.ssd(_by_head(self._on, x, step.shape[2]), step, None, B, C, **options).y

    def _delay(self, offsets: Array | None) -> Callable[[Array], Array]:
        """Return a function that moves each sequence one token on, and starts it with zero."""
        on = self._on
        owners = None if offsets is None else _owners(on, offsets, self._layer.x.shape[1])[None]

        def delayed(x: Array) -> Array:
            ids = None if owners is None else on.pad_rank(owners, x.ndim, at=2)
            return Line(on, 1, ids=ids).previous(x, 0)

        return delayed


class _Pieces:
    """The sequences laid end to end, and cut again every `_PIECE` tokens. Some may be empty."""

    def __init__(self, on: Framework, layer: BackwardOperands[Any]) -> None:
        self._on, self._layer, xp = on, layer, on.xp
        offsets, self._tokens = _offsets(on, layer), layer.x.shape[0] * layer.x.shape[1]
        self._sequences = offsets.shape[0] - 1
        grid = _PIECE * on.arange(ceil_div(self._tokens, _PIECE), offsets)[1:]
        cuts = xp.concat([offsets[:-1], grid])
        order = xp.argsort(cuts, stable=True)
        self._offsets = xp.concat([cuts[order], offsets[-1:]])
        self._sequence = xscan.cumulative_sum(order < self._sequences) - 1
        self._of_token = _owners(on, self._offsets, self._tokens)

    def find_ends(self) -> tuple[Array, Array]:
        """Return what crosses the end of each piece, and the gradient of each initial state."""
        on, xp, layer = self._on, self._on.xp, self._layer
        x, step, log_decay, B, C, dy = map(self._joined, layer[:6])
        level = xscan.cumulative_sum(log_decay, axis=1, segment_ids=self._of_token)
        starts, ends = self._offsets[:-1], self._offsets[1:]
        totals = xp.where((starts < ends)[:, None], Line(on, 1).prepend(0, level)[0][ends], 0)
        kept = xp.exp(totals)[..., None, None]

        def gain(x: Array, step: Array, B: Array, log_decay: Array) -> Array:
            return xscan.ssd(x, step, None, B, B, log_decay=log_decay, cu_seqlens=self._offsets)[1]

        line = Line(on, 0, ids=self._sequence[:, None, None, None])
        _, state = self._carry(line, kept, gain(x, step, B, log_decay), layer.state)
        read = gain(dy, xp.exp(level), C, xp.zeros_like(level))
        dafter, dbefore = self._carry(line.back, kept, read, layer.dstate)
        firsts = xp.searchsorted(self._sequence, on.arange(self._sequences, x))
        return xscan.sum(state * dafter, axis=(2, 3)), dbefore[firsts]

    def crossing(self, leaving: Array, changes: Array) -> Array:
        """Return what crosses each token, from what crosses the ends and each token's change."""
        on, xp, piece = self._on, self._on.xp, self._of_token
        is_last = on.arange(self._tokens, piece) + 1 == self._offsets[1:][piece]
        terms = self._joined(changes) + xp.where(is_last[:, None], leaving[piece], 0)
        # Nothing crosses a decay of zero, which is another exact value to restart from.
        forgets = xp.exp(self._joined(self._layer.log_decay)) == 0
        runs = xscan.cumulative_sum(forgets, axis=1) + piece[:, None]
        sums = xscan.cumulative_sum(terms, axis=1, reverse=True, segment_ids=runs)
        return xp.reshape(xp.where(forgets, 0, sums), changes.shape)

    def _joined(self, x: Array) -> Array:
        return self._on.xp.reshape(x, (1, self._tokens, *x.shape[2:]))

    def _carry(
        self, line: Line, kept: Array, gains: Array, initial: Array | None
    ) -> tuple[Array, Array]:
        """Return the state before and after each piece, along a line."""
        xp = self._on.xp
        if initial is None:
            after = xscan.linear_recurrence(kept, gains, **line.options)
            return line.previous(after, 0), after
        opens = line.previous(xp.ones_like(kept), 0) == 0
        initial = xp.where(opens, initial[self._sequence], 0)
        after = xscan.linear_recurrence(kept, gains + kept * initial, **line.options)
        return line.previous(after, 0) + initial, after
