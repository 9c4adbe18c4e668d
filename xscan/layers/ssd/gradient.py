"""Gradients of the SSD layer: its elementwise ends here, and its middle in `BACKWARD`."""

from typing import Any

from xscan.contract import Array
from xscan.frontend.function import Arrays, Point
from xscan.layers.backward import Backward
from xscan.layers.ssd.composed import composed
from xscan.layers.ssd.problem import BackwardProblem, SSDOperands
from xscan.operators import dtypes

BACKWARD = Backward(
    name="ssd_backward",
    operands={
        "x": "b L H P",
        "step": "b L H",
        "log_decay": "b L H",
        "B": "b L G N",
        "C": "b L G N",
        "dy": "b L H P",
        "D": "H | H P",
        "state": "rows H P N",
        "cu_seqlens": "offsets",
        "dstate": "rows H P N",
    },
    optional=("D", "state", "cu_seqlens", "dstate"),
    returns=("x", "step", "log_decay", "B", "C", "D", "state"),
    heads=("H", "G"),
    composed=composed,
    problem=BackwardProblem,
)


def sequence(point: Point, dy: Array | None, dstate: Array | None) -> Arrays:
    """Differentiate `ssd`."""
    on, xp, call = point.on, point.on.xp, point.call
    given, wanted = SSDOperands[Any]._make(point.operands), SSDOperands[bool]._make(point.wanted)
    dtype, (softplus, limit) = on.dtype(given.x), call.options.own
    wide = dtypes.computed_as(dtype)

    biased = on.cast(given.dt, wide)
    if given.dt_bias is not None:
        biased = biased + on.cast(given.dt_bias, wide)
    unclamped = on.softplus(biased) if softplus else biased
    step = unclamped if limit is None else xp.clip(unclamped, *limit)
    A = None if given.A is None else on.cast(given.A, wide)
    log_decay = on.cast(given.log_decay, wide) if A is None else step * A

    dy, dz = xp.zeros_like(given.x) if dy is None else dy, None
    if given.z is not None:
        if wanted.z:
            dz = on.silu_backward(dy * call(*given._replace(z=None))[0], given.z)
        dy = on.cast(dy * on.silu(given.z), dtype)

    middle = given.x, step, log_decay, given.B, given.C, dy, given.D, given.state, given.indices
    dx, ddt, dlog_decay, dB, dC, *optional = BACKWARD.run((*middle, dstate), ())
    dD = optional.pop(0) if given.D is not None else None

    if A is not None:
        ddt = ddt + dlog_decay * A
    if limit is not None:
        ddt = xp.where(step == unclamped, ddt, 0)
    if softplus:
        ddt = ddt * on.sigmoid(biased)
    dA = dlog_decay * step if wanted.A else None
    return dx, ddt, dA, dB, dC, dD, dz, ddt, dlog_decay, *optional
