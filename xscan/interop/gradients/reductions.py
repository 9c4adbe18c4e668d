"""Gradients of the reductions."""

from collections.abc import Callable
from math import prod

import xscan
from xscan.contract import Array
from xscan.interop.calls import Arrays
from xscan.interop.gradients.point import Point
from xscan.interop.gradients.scans import per, share


def total(point: Point, g: Array) -> Arrays:
    """Every element gets the gradient of its sum."""
    (outline,) = point.outlines
    assert outline is not None
    return (point.on.xp.broadcast_to(_with_axes(point, g), outline.shape),)


def product(point: Point, g: Array) -> Arrays:
    """An element's slope is the product of the others, found without dividing."""

    def others(x: Array) -> Array:
        before = xscan.cumulative_prod(x, axis=-1, exclusive=True)
        after = xscan.cumulative_prod(x, axis=-1, exclusive=True, reverse=True)
        xp = point.on.xp
        overflowed = (xp.isinf(before) & (after == 0)) | (xp.isinf(after) & (before == 0))
        return xp.where(overflowed, 0, before) * xp.where(overflowed, 0, after)

    return (_with_axes(point, g) * _along_one_axis(point, others, _accumulated(point)),)


def logsumexp(point: Point, g: Array) -> Arrays:
    """The slopes are the softmax, or zeros if every element is `-inf`.

    The result is only a shift: after rounding, it may be too coarse to make the weights sum to one.
    """
    on, (y,) = point.on, point.results
    weights = share(on, _accumulated(point), _with_axes(point, y))
    total = xscan.sum(weights, axis=point.call.axes, keepdims=True)
    return (weights * per(on, _with_axes(point, g), total),)


def extreme(point: Point, g: Array) -> Arrays:
    """The gradient goes to the element that `argmax` or `argmin` names."""
    find = xscan.argmax if point.call.function == "max" else xscan.argmin

    def chosen(x: Array) -> Array:
        return point.on.arange(x.shape[-1], x) == find(x, axis=-1, keepdims=True)

    mask = _along_one_axis(point, chosen, point.operands[0])
    return (point.on.xp.where(mask, _with_axes(point, g), 0),)


def _accumulated(point: Point) -> Array:
    return point.on.widen(point.on.cast(point.operands[0], point.call.dtype))


def _with_axes(point: Point, y: Array) -> Array:
    """Give a result the reduced axes back, with length one."""
    call = point.call
    if call.keepdims:
        return y
    sizes = iter(y.shape)
    shape = tuple(1 if axis in call.axes else next(sizes) for axis in range(call.rank))
    return point.on.xp.reshape(y, shape)


def _along_one_axis(point: Point, function: Callable[[Array], Array], x: Array) -> Array:
    """Apply a function that keeps the shape to `x` with the reduced axes joined as its last."""
    xp, axes = point.on.xp, point.call.axes
    order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    moved, kept = xp.permute_dims(x, order), x.ndim - len(axes)
    rows = xp.reshape(moved, (*moved.shape[:kept], prod(moved.shape[kept:])))
    back = tuple(map(order.index, range(x.ndim)))
    return xp.permute_dims(xp.reshape(function(rows), moved.shape), back)
