"""The gradients of SSD's log decays and initial states, from the states at the ends of pieces.

The gradient of a token's log decay is the sum of the terms that *cross* it: they are written at an
earlier token, and read at this one or later. From token to token that changes by what is read less
what is written. A running sum of those changes drifts, so it restarts from an exact value at the
end of each *piece*: the dot product of the state with its gradient.
"""

from typing import Any

import xscan
from xscan.contract import Array
from xscan.contract.rounding import ceil_div
from xscan.frontend.framework import Framework
from xscan.functions.lines import Line
from xscan.functions.recurrence import linear_recurrence
from xscan.functions.sums import cumulative_sum, sum
from xscan.layers.ssd.problem import BackwardOperands

_LONGEST = 128
"""In tokens. The drift grows with it, and the memory for the pieces' states shrinks."""


def sequence_offsets(on: Framework, layer: BackwardOperands[Any]) -> Array:
    """Return where the sequences start and end, with the rows of a batch laid end to end."""
    batch, length = layer.x.shape[:2]
    rows = on.arange(batch + 1, layer.x)
    if layer.indices is None:
        return rows * length
    return on.xp.clip(on.cast(layer.indices, on.dtype(rows)), 0, length)


def owners(on: Framework, offsets: Array, tokens: int) -> Array:
    """Return the number of the span that holds each token."""
    return on.xp.searchsorted(offsets[1:-1], on.arange(tokens, offsets), side="right")


class Pieces:
    """The sequences laid end to end, and cut again at regular steps. A piece may be empty."""

    def __init__(self, on: Framework, layer: BackwardOperands[Any]) -> None:
        self._on, self._layer, xp = on, layer, on.xp
        offsets, self._tokens = sequence_offsets(on, layer), layer.x.shape[0] * layer.x.shape[1]
        self._sequences = offsets.shape[0] - 1
        grid = _LONGEST * on.arange(ceil_div(self._tokens, _LONGEST), offsets)[1:]
        cuts = xp.concat([offsets[:-1], grid])
        order = xp.argsort(cuts, stable=True)
        self._offsets = xp.concat([cuts[order], offsets[-1:]])
        self._sequence = cumulative_sum(order < self._sequences) - 1
        self._of_token = owners(on, self._offsets, self._tokens)

    def find_ends(self) -> tuple[Array, Array]:
        """Return what crosses the end of each piece, and the gradient of each initial state."""
        on, xp, layer, sequence = self._on, self._on.xp, self._layer, self._sequence
        x, step, log_decay, B, C, dy = map(self._joined, layer[:6])
        level = cumulative_sum(log_decay, axis=1, segment_ids=self._of_token)
        starts, stops = self._offsets[:-1], self._offsets[1:]
        totals = xp.where((starts < stops)[:, None], Line(on, 1).prepend(0, level)[0][stops], 0)
        kept = xp.exp(totals)[..., None, None]

        rows, numbers = on.arange(self._sequences, x), on.arange(starts.shape[0], x)
        firsts = xp.searchsorted(sequence, rows)
        lasts = xp.searchsorted(sequence, rows, side="right") - 1
        opens, closes = numbers == firsts[sequence], numbers == lasts[sequence]

        def carried(gains: Array, given: Array | None, at: Array, reverse: bool) -> Array:
            if given is not None:
                gains = gains + xp.where(at[:, None, None, None], kept * given[sequence], 0)
            options = {"axis": 0, "reverse": reverse, "segment_ids": sequence}
            return linear_recurrence(kept, gains, **options)

        # The state after each piece, and its gradient before each.
        state = carried(self._gains(x, step, B, log_decay), layer.state, opens, False)
        read = self._gains(dy, xp.exp(level), C, xp.zeros_like(level))
        dstate = carried(read, layer.dstate, closes, True)

        onward = Line(on, 0, True).prepend(0, sum(state[:-1] * dstate[1:], axis=(2, 3)))
        final = 0
        if layer.dstate is not None:
            final = sum(state[lasts] * layer.dstate, axis=(2, 3))[sequence]
        return xp.where(closes[:, None], final, onward), dstate[firsts]

    def crossing(self, ends: Array, changes: Array) -> Array:
        """Return what crosses each token, from what crosses the ends and each token's change."""
        on, xp, piece = self._on, self._on.xp, self._of_token
        is_last = on.arange(self._tokens, piece) + 1 == self._offsets[1:][piece]
        terms = self._joined(changes) + xp.where(is_last[:, None], ends[piece], 0)
        # Nothing crosses a decay of zero, which is another exact value to restart from.
        forgets = xp.exp(self._joined(self._layer.log_decay)) == 0
        runs = cumulative_sum(forgets, axis=1) + piece[:, None]
        sums = cumulative_sum(terms, axis=1, reverse=True, segment_ids=runs)
        return xp.reshape(xp.where(forgets, 0, sums), changes.shape)

    def _joined(self, x: Array) -> Array:
        return self._on.xp.reshape(x, (1, self._tokens, *x.shape[2:]))

    def _gains(self, x: Array, step: Array, B: Array, log_decay: Array) -> Array:
        """Return what each piece adds to a state of zero."""
        return xscan.ssd(x, step, None, B, B, log_decay=log_decay, cu_seqlens=self._offsets).state
