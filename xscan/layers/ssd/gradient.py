"""Gradients of the SSD layer.

A backend may have kernels for the whole backward pass, or only for its middle, `BACKWARD`.
"""

from collections.abc import Sequence
from typing import Any

from xscan.contract import Array
from xscan.frontend.framework import Framework
from xscan.frontend.function import REGISTRY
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


def around_the_middle(on: Framework, own: Any, operands: Sequence[Any]) -> Sequence[Array]:
    """Compute the whole backward pass: its elementwise ends here, and the rest by `BACKWARD`."""
    *layer, dy, dstate = operands
    xp, given, (softplus, limit) = on.xp, SSDOperands[Any]._make(layer), own
    dtype = on.dtype(given.x)
    wide = dtypes.computed_as(dtype)

    biased = on.cast(given.dt, wide)
    if given.dt_bias is not None:
        biased = biased + on.cast(given.dt_bias, wide)
    unclamped = on.softplus(biased) if softplus else biased
    step = unclamped if limit is None else xp.clip(unclamped, *limit)
    A = None if given.A is None else on.cast(given.A, wide)
    log_decay = on.cast(given.log_decay, wide) if A is None else step * A

    dz = None
    if given.z is not None:
        ungated, _ = REGISTRY["ssd"].run(given._replace(z=None), (own, False))
        dz = on.silu_backward(dy * ungated, given.z)
        dy = on.cast(dy * on.silu(given.z), dtype)

    middle = given.x, step, log_decay, given.B, given.C, dy, given.D, given.state, given.indices
    dx, ddt, dlog_decay, dB, dC, *optional = BACKWARD.run((*middle, dstate), ())
    dD = None if given.D is None else optional.pop(0)
    dinitial = None if given.state is None else optional.pop(0)

    if A is not None:
        ddt = ddt + dlog_decay * A
    if limit is not None:
        ddt = xp.where(step == unclamped, ddt, 0)
    if softplus:
        ddt = ddt * on.sigmoid(biased)
    dA = None if A is None else xp.sum(dlog_decay * step, axis=(0, 1))
    dbias = None if given.dt_bias is None else xp.sum(ddt, axis=(0, 1))
    gradients = dx, ddt, dA, dB, dC, dD, dz, dbias, dlog_decay, dinitial
    pairs = zip(gradients, given[:-1], strict=True)
    return [on.cast(gradient, on.dtype(x)) for gradient, x in pairs if x is not None]
