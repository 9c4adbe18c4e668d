"""Gradients of the SSD layer: its elementwise ends here, and its middle in `SSD_BACKWARD`."""

from collections.abc import Sequence
from typing import Any

from xscan.contract import Array
from xscan.interop.calls import DIFFERENTIATED, SSD_BACKWARD, Arrays
from xscan.interop.gradients.composed import composed
from xscan.interop.gradients.point import Point
from xscan.layers.ssd.problem import PER_TOKEN, BackwardOperands, SSDOperands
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
