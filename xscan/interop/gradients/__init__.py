"""Derivatives of the built-in functions, written once in xscan's own calls.

Each function has one rule: the transpose of its Jacobian, with nothing conjugated. A rule is made
of differentiable calls, which gives every higher order, and transposing it gives forward mode.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import xscan
from xscan.contract import Array, Shape
from xscan.interop.calls import Arrays, Call
from xscan.interop.framework import Framework
from xscan.interop.gradients import reductions, scans, ssd
from xscan.interop.gradients.point import Outline, Point
from xscan.operators import dtypes

__all__ = ["Outline", "Point", "backward", "forward", "needed"]


class _Rule(NamedTuple):
    transpose: Callable[..., Arrays]
    """Takes a `Point` and a cotangent for each result. Its gradients may still be broadcast."""
    reads_operands: bool = True
    reads_results: bool = False


_RULES = {
    "cumulative_sum": _Rule(scans.cumulative_sum, reads_operands=False),
    "cumulative_prod": _Rule(scans.cumulative_prod),
    "cumulative_logsumexp": _Rule(scans.cumulative_logsumexp),
    "cumulative_max": _Rule(scans.cumulative_extreme, reads_results=True),
    "cumulative_min": _Rule(scans.cumulative_extreme, reads_results=True),
    "linear_recurrence": _Rule(scans.linear_recurrence, reads_results=True),
    "segsum": _Rule(scans.segsum, reads_operands=False),
    "sum": _Rule(reductions.total, reads_operands=False),
    "prod": _Rule(reductions.product),
    "logsumexp": _Rule(reductions.logsumexp, reads_results=True),
    "max": _Rule(reductions.extreme),
    "min": _Rule(reductions.extreme),
    "ssd": _Rule(ssd.sequence),
    "ssd_step": _Rule(ssd.step),
    "ssd_backward": _Rule(ssd.second_order),
}


def needed(call: Call, operands: Arrays, results: Arrays) -> tuple[Arrays, Arrays]:
    """Return the operands and results with `None` for each that the rule does not read."""
    rule, kept = _RULES[call.function], list(operands)
    if not rule.reads_operands:
        kept[:2] = [None] * len(kept[:2])  # Segment ids come third, and are read.
    elif call.function == "linear_recurrence":
        kept[1] = None
    return kept, [y if rule.reads_results else None for y in results]


def backward(point: Point, cotangents: Arrays) -> Arrays:
    """Return the gradient of each wanted operand. A cotangent of `None` stands for zeros."""
    gradients = list(_RULES[point.call.function].transpose(point, *cotangents))
    gradients += [None] * (len(point.wanted) - len(gradients))
    return [
        _fitted(point.on, gradient, outline) if wanted and outline else None
        for gradient, outline, wanted in zip(gradients, point.outlines, point.wanted, strict=True)
    ]


def forward(point: Point, tangents: Sequence[Array], results: Sequence[Outline]) -> Sequence[Array]:
    """Return the tangent of each result, from that of each wanted operand."""

    def transpose(*cotangents: Array) -> Sequence[Array]:
        return [gradient for gradient in backward(point, cotangents) if gradient is not None]

    zeros = [point.on.full(shape, 0, dtype, tangents[0]) for shape, dtype in results]
    return point.on.pullback(transpose, zeros)(tangents)


def _fitted(on: Framework, gradient: Array, outline: Outline) -> Array:
    """Undo the broadcasting and the promotion of an operand."""
    if on.dtype(gradient) in dtypes.COMPLEX and outline.dtype not in dtypes.COMPLEX:
        gradient = on.xp.real(gradient)
    padded: Shape = (1,) * (gradient.ndim - len(outline.shape)) + outline.shape
    if axes := tuple(axis for axis, size in enumerate(padded) if size != gradient.shape[axis]):
        gradient = xscan.sum(gradient, axis=axes, dtype=dtypes.computed_as(on.dtype(gradient)))
    if gradient.ndim != len(outline.shape):
        gradient = on.xp.reshape(gradient, outline.shape)
    return on.cast(gradient, outline.dtype)
