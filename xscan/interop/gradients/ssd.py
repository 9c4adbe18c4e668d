"""Gradients of the SSD layer: its elementwise ends here, and its middle in `SSD_BACKWARD`."""

from collections.abc import Sequence
from math import inf
from typing import Any

import xscan
from xscan.contract import Array, BackwardOperands, SSDOperands
from xscan.contract.problems import PER_TOKEN
from xscan.interop.calls import DIFFERENTIATED, SSD_BACKWARD, Arrays
from xscan.interop.framework import Framework
from xscan.interop.gradients.point import Point
from xscan.interop.gradients.scans import Line
from xscan.operators import dtypes


def sequence(point: Point, dy: Array | None, dstate: Array | None) -> Arrays:
    """Differentiate `ssd`."""
    on, xp, call = point.on, point.on.xp, point.call
    given, wanted = SSDOperands[Any]._make(point.operands), SSDOperands[bool]._make(point.wanted)
    wide = dtypes.computed_as(call.dtype)

    biased = on.cast(given.dt, wide)
    if given.dt_bias is not None:
        biased = biased + on.cast(given.dt_bias, wide)
    unclamped = on.softplus(biased) if call.softplus else biased
    step = unclamped if call.limit is None else xp.clip(unclamped, *call.limit)
    A = None if given.A is None else on.cast(given.A, wide)
    log_decay = on.cast(given.log_decay, wide) if A is None else step * A

    dy, dz = xp.zeros_like(given.x) if dy is None else dy, None
    if given.z is not None:
        if wanted.z:
            dz = on.silu_backward(dy * call(*given._replace(z=None))[0], given.z)
        dy = on.cast(dy * on.silu(given.z), call.dtype)

    middle = given.x, step, log_decay, given.B, given.C, dy, given.D, given.state, given.indices
    dx, ddt, dlog_decay, dB, dC, *optional = SSD_BACKWARD(*middle, dstate)
    dD = optional.pop(0) if given.D is not None else None

    if A is not None:
        ddt = ddt + dlog_decay * A
    if call.limit is not None:
        ddt = xp.where(step == unclamped, ddt, 0)
    if call.softplus:
        ddt = ddt * on.sigmoid(biased)
    dA = dlog_decay * step if wanted.A else None
    return dx, ddt, dA, dB, dC, dD, dz, ddt, dlog_decay, *optional


def step(point: Point, dy: Array | None, dstate: Array | None) -> Arrays:
    """Differentiate `ssd_step`, as a sequence of one token."""
    names = SSDOperands._fields
    operands = [
        x[:, None] if x is not None and name in PER_TOKEN else x
        for name, x in zip(names, point.operands, strict=True)
    ]
    point = point._replace(call=point.call._replace(function="ssd"), operands=operands)
    gradients = sequence(point, None if dy is None else dy[:, None], dstate)
    return [
        gradient[:, 0] if gradient is not None and name in PER_TOKEN else gradient
        for name, gradient in zip(names, gradients, strict=False)
    ]


def second_order(point: Point, *cotangents: Array | None) -> Arrays:
    """Differentiate `SSD_BACKWARD`, by way of its composition from forward calls."""
    on, given = point.on, BackwardOperands[Any]._make(point.operands)
    names = [name for name, wanted in zip(given._fields, point.wanted, strict=True) if wanted]

    def backward(*varied: Array) -> Sequence[Array]:
        return composed(on, given._replace(**dict(zip(names, varied, strict=True))))

    returned = [x for name in DIFFERENTIATED if (x := getattr(given, name)) is not None]
    filled = [
        on.xp.zeros_like(x) if g is None else g for x, g in zip(returned, cotangents, strict=True)
    ]
    gradients = iter(on.pullback(backward, [getattr(given, name) for name in names])(filled))
    return [next(gradients) if wanted else None for wanted in point.wanted]


def composed(on: Framework, operands: Sequence[Any]) -> Sequence[Array]:
    """Compute `SSD_BACKWARD` with three forward calls, in memory linear in the length.

    The gradient of the state obeys the layer's own recurrence backwards in time, fed by
    `outer(dy, C)`. Contracting either state with another operand is a matter of swapping roles.
    """
    xp, given = on.xp, BackwardOperands[Any]._make(operands)
    widened: list[Any] = [
        None if each is None else on.cast(each, on.dtype(given.step))
        for each in (*given[:8], given.dstate)
    ]
    x, step, log_decay, B, C, dy, D, state, dstate = widened
    sequences = _Sequences(on, x, given.indices)
    length, heads, groups = x.shape[1], x.shape[2], B.shape[2]
    B, C = (xp.repeat(each, heads // groups, axis=2) for each in (B, C))
    following = Line(on, 1, True, sequences.ids).previous(log_decay, 0)

    def against_time(x: Array, B: Array, C: Array, initial: Array | None) -> tuple[Array, Array]:
        x, B, C, decay = (xp.flip(each, axis=1) for each in (x, B, C, following))
        offsets = None if given.indices is None else length - xp.flip(sequences.offsets, axis=0)
        initial = None if initial is None else sequences.flipped(initial)
        ones = xp.ones_like(step)
        y, final = xscan.ssd(
            x, ones, None, B, C, log_decay=decay, initial_state=initial, cu_seqlens=offsets
        )
        return xp.flip(y, axis=1), sequences.flipped(final)

    def transposed(state: Array | None) -> Array | None:
        return None if state is None else on.move(state, -1, -2)

    def by_group(each: Array) -> Array:
        shape = (*each.shape[:2], groups, heads // groups, each.shape[3])
        return xscan.sum(xp.reshape(each, shape), axis=3)

    dinput, dfirst = against_time(dy, C, B, dstate)
    dB = by_group(against_time(C, dy, x, transposed(dstate))[0] * step[..., None])
    dC, final = xscan.ssd(
        B, step, None, x, dy,
        log_decay=log_decay, initial_state=transposed(state), cu_seqlens=given.indices,
    )  # fmt: skip
    dx, dstep = dinput * step[..., None], xscan.sum(dinput * x, axis=3)

    # A decay scales all that crosses it: what is read from there on, less what is written.
    crossing = xscan.sum(dC * C, axis=3) - step * dstep
    if dstate is not None:
        crossing = crossing + sequences.at_last(xscan.sum(dstate * transposed(final), axis=(2, 3)))
    forgets = log_decay == -inf
    runs = xscan.cumulative_sum(forgets, axis=1)
    runs = runs if sequences.ids is None else runs + sequences.ids
    dlog_decay = xscan.cumulative_sum(crossing, axis=1, reverse=True, segment_ids=runs)

    gradients = {"x": dx, "step": dstep, "log_decay": xp.where(forgets, 0, dlog_decay)}
    gradients |= {"B": dB, "C": by_group(dC)}
    if D is not None:
        gradients["x"] = dx + dy * on.pad_rank(D, 2, at=1)
        gradients["D"] = xscan.sum(dy * x, axis=(0, 1) if D.ndim == 2 else (0, 1, 3))
    if state is not None:
        gradients["state"] = dfirst * xp.exp(sequences.first(log_decay))[..., None, None]
    return [on.cast(value, on.dtype(getattr(given, name))) for name, value in gradients.items()]


class _Sequences:
    """Relates tokens to rows of the state: those of the batch, or of packed sequences."""

    def __init__(self, on: Framework, x: Array, offsets: Array | None) -> None:
        self._on, self._tokens = on, on.arange(x.shape[1], x)
        self.offsets: Any = None
        self.ids: Any = None
        if offsets is not None:
            self.offsets = on.xp.clip(on.cast(offsets, on.dtype(self._tokens)), 0, x.shape[1])
            self._rows = on.xp.searchsorted(self.offsets[1:-1], self._tokens, side="right")
            self.ids = self._rows[None, :, None]

    def flipped(self, states: Array) -> Array:
        """Return states in the order that the sequences have once time is reversed."""
        return states if self.offsets is None else self._on.xp.flip(states, axis=0)

    def first(self, values: Array) -> Array:
        """Return each sequence's first value from `(b, L, H)`, or zero if it is empty."""
        xp = self._on.xp
        if self.offsets is None:
            return Line(self._on, 1).uncarry(values)
        starts, padded = self.offsets[:-1], Line(self._on, 1, True).prepend(0, values)
        return xp.where((starts < self.offsets[1:])[:, None], padded[0][starts], 0)

    def at_last(self, values: Array) -> Array:
        """Put each sequence's `(H,)` values at its last token, and zeros at the others."""
        ends = self._tokens.shape[0] if self.offsets is None else self.offsets[1:][self._rows]
        spread = values[:, None] if self.offsets is None else values[self._rows][None]
        return self._on.xp.where((self._tokens + 1 == ends)[:, None], spread, 0)
