"""Reverse and forward mode, both from a function's one rule."""

from collections.abc import Sequence

from xscan.contract import Array, Spec
from xscan.frontend.arguments import padded
from xscan.frontend.framework import Framework
from xscan.frontend.function import Arrays, Point
from xscan.functions.sums import sum
from xscan.operators import dtypes


def backward(point: Point, cotangents: Arrays) -> Arrays:
    """Return the gradient of each wanted operand. A cotangent of `None` stands for zeros."""
    assert point.call.function.gradient is not None
    gradients = list(point.call.function.gradient(point, *cotangents))
    gradients += [None] * (len(point.wanted) - len(gradients))
    return [
        _fitted(point.on, gradient, spec) if wanted and spec else None
        for gradient, spec, wanted in zip(gradients, point.specs, point.wanted, strict=True)
    ]


def forward(point: Point, tangents: Sequence[Array], results: Sequence[Spec]) -> Arrays:
    """Return the tangent of each inexact result, from that of each wanted operand."""
    smooth = [number for number, spec in enumerate(results) if spec.dtype in dtypes.INEXACT]

    def placed(values: Sequence[Array]) -> Arrays:
        return list(map(dict(zip(smooth, values, strict=True)).get, range(len(results))))

    def transpose(*cotangents: Array) -> Sequence[Array]:
        return [each for each in backward(point, placed(cotangents)) if each is not None]

    zeros = [point.on.full(results[n].shape, 0, results[n].dtype, tangents[0]) for n in smooth]
    return placed(point.on.pullback(transpose, zeros)(tangents))


def _fitted(on: Framework, gradient: Array, spec: Spec) -> Array:
    """Undo the broadcasting and the promotion of an operand."""
    if gradient.ndim == len(spec.shape) and (gradient.shape, on.dtype(gradient)) == spec[:2]:
        return gradient
    if on.dtype(gradient) in dtypes.COMPLEX and spec.dtype not in dtypes.COMPLEX:
        gradient = on.xp.real(gradient)
    shape = padded(spec.shape, gradient.ndim)
    if axes := tuple(axis for axis, size in enumerate(shape) if size != gradient.shape[axis]):
        gradient = sum(gradient, axis=axes, dtype=dtypes.computed_as(on.dtype(gradient)))
    if gradient.ndim != len(spec.shape):
        gradient = on.xp.reshape(gradient, spec.shape)
    return on.cast(gradient, spec.dtype)
