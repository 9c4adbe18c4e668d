"""Plain references for scans and reductions.

An *accumulator* takes a tuple's arrays and returns their inclusive scan down axis 0, one element
after another. `scan` and `reduce` add the options to any accumulator.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Host: TypeAlias = NDArray[Any]
Accumulator: TypeAlias = Callable[..., Sequence[Host]]


def accumulator(ufunc: np.ufunc) -> Accumulator:
    """Return NumPy's running `ufunc`, in the input's own type."""
    return lambda x: [ufunc.accumulate(x, axis=0, dtype=x.dtype)]


def compensated_sum(x: Host) -> list[Host]:
    """Accumulate a sum to twice the precision of its type: many machines have no wider one.

    Knuth's TwoSum finds what each addition lost, and the losses have a running sum of their own.
    """
    total = np.add.accumulate(x, axis=0)
    before, after = total[:-1], total[1:]
    added = after - before
    lost = (before - (after - added)) + (x[1:] - added)
    after += np.add.accumulate(np.where(np.isfinite(lost), lost, 0), axis=0)
    return [total]


def recurrence(a: Host, b: Host) -> list[Host]:
    """Accumulate `h = a * h + b`, in the type of `b`. `a` is passed through."""
    h = b.copy()
    for t in range(1, len(h)):
        h[t] += a[t] * h[t - 1]
    return [a, h]


def compose(earlier: Sequence[Any], later: Sequence[Any]) -> tuple[Any, Any]:
    """Compose two maps `x -> a * x + b`. On integers it is exact, and shows any misordering."""
    return later[0] * earlier[0], later[0] * earlier[1] + later[1]


def affine(a: Host, b: Host) -> list[Host]:
    """Accumulate `compose` over uint32, for odd `a`.

    Odd numbers have inverses modulo 2^32, so each `b` can be scaled back to the start and summed.
    """
    slope = np.multiply.accumulate(a, axis=0, dtype=a.dtype)
    inverse = slope
    for _ in range(4):  # Newton's method doubles the correct bits, from three.
        inverse = inverse * (2 - slope * inverse)
    return [slope, slope * np.add.accumulate(b * inverse, axis=0, dtype=b.dtype)]


def scan(
    accumulate: Accumulator,
    xs: Sequence[Host],
    identity: Sequence[Any],
    *,
    axis: int | None = None,
    include_initial: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
    initial: Sequence[Any] | None = None,
    segment_ids: Host | None = None,
) -> list[Host]:
    """Scan a tuple of arrays, each segment by itself."""
    axis, direction = axis or 0, -1 if reverse else 1
    xs = [np.moveaxis(x, axis, 0)[::direction] for x in np.broadcast_arrays(*xs)]
    kept = slice(None) if include_initial else slice(-1) if exclusive else slice(1, None)

    def before(values: Sequence[Any], members: Sequence[Host]) -> list[Host]:
        return [
            np.concatenate([np.full((1, *x.shape[1:]), value, x.dtype), x])
            for value, x in zip(values, members, strict=True)
        ]

    def whole(members: Sequence[Host], carry: Sequence[Any] | None) -> list[Host]:
        if carry is None:
            return [y[kept] for y in before(identity, accumulate(*members))]
        return [y[kept] for y in accumulate(*before(carry, members))]

    results = whole(xs, initial)
    if segment_ids is not None:
        spread = segment_ids.reshape(-1, *[1] * (xs[0].ndim - 1))
        ids = (spread if segment_ids.ndim == 1 else np.moveaxis(segment_ids, axis, 0))[::direction]
        for index in np.ndindex(ids.shape[1:]):
            line = ids[(slice(None), *index)]
            lines = [i if n > 1 else slice(None) for i, n in zip(index, ids.shape[1:], strict=True)]
            for ends in pairwise([*np.flatnonzero(line[1:] != line[:-1]) + 1, None]):
                part = (slice(*ends), *lines)
                for result, y in zip(results, whole([x[part] for x in xs], None), strict=True):
                    result[part] = y
    return [np.moveaxis(y[::direction], 0, axis) for y in results]


def reduce(
    accumulate: Accumulator,
    xs: Sequence[Host],
    identity: Sequence[Any],
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
) -> list[Host]:
    """Reduce a tuple of arrays, in row-major order."""
    xs = np.broadcast_arrays(*xs)
    shape, rank = xs[0].shape, xs[0].ndim
    axes = sorted(range(rank) if axis is None else (int(k) % rank for k in np.ravel(axis)))
    others = [k for k in range(rank) if k not in axes]
    flat = prod(shape[k] for k in axes), prod(shape[k] for k in others)
    lines = [x.transpose(axes + others).reshape(flat) for x in xs]
    final = [1 if k in axes else shape[k] for k in (range(rank) if keepdims else others)]
    running = scan(accumulate, lines, identity, axis=0, include_initial=True)
    return [y[-1].reshape(final) for y in running]


def segsum(x: Host) -> Host:
    """Sum each span of the last axis."""
    length = x.shape[-1]
    spans = np.full((*x.shape, length), -np.inf, x.dtype)
    for j in range(length):
        spans[..., j, j] = 0
        spans[..., j + 1 :, j] = np.add.accumulate(x[..., j + 1 :], axis=-1)
    return spans


def mapped(fn: Callable[..., Sequence[Any]], *arrays: Host) -> list[Host]:
    """Call a function on each element along the first axis, and stack each of its results."""
    return [np.stack(ys) for ys in zip(*map(fn, *arrays), strict=True)]
