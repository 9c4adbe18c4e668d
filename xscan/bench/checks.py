"""Checks of results too large to recompute: samples, held against float64 NumPy.

These catch a wrong kernel before its time is believed. The conformance suite tests accuracy.
"""

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xscan.bench.cases import Binder, Check, Fetch
from xscan.bench.devices import Device, Index
from xscan.contract import Array, Shape

Values: TypeAlias = NDArray[Any]

TOLERANCES = {"bfloat16": 2e-2, "float16": 4e-3, "float32": 1e-4, "float64": 1e-11}

_WINDOW = 1 << 14
_SUBNORMAL_STEP = float(np.finfo(np.float16).smallest_subnormal)


def relative_error(pairs: Iterable[tuple[Values, Values]], least: float = 0) -> float:
    """Return the L2 error of all the (found, expected) pairs. NaN equals NaN.

    It is relative to the expected values' norm, or to `least` if that is larger.
    """
    found, expected = (
        np.concatenate([np.ravel(part).astype(np.float64) for part in side])
        for side in zip(*pairs, strict=True)
    )
    known = ~(np.isnan(found) & np.isnan(expected))
    found, expected = found[known], expected[known]
    return float(_norm(found - expected) / (max(_norm(expected), least) or 1))


def scan(
    device: Device,
    inputs: Sequence[Array],
    axis: int,
    reference: Callable[..., Values],
    *,
    reverse: bool = False,
    exclusive: bool = False,
    element_ndim: int = 0,
    resumes: bool = True,
) -> Check:
    """Check both ends and the middle of a few lines, each window from the carry that enters it.

    The first input is the one that a carry can stand in for. Only sums may be exclusive.
    Unless the scan `resumes` from its own output, only its start is checked.
    """
    shape, direction = inputs[0].shape[: -element_ndim or None], -1 if reverse else 1
    width = min(_WINDOW, shape[axis])
    last = shape[axis] - width

    def sample(fetch: Fetch, x: Array, line: Index, start: int) -> Values:
        span = slice(start, start + width)
        index = (span,) if x.ndim == 1 else (*line[:axis], span, *line[axis:])
        return fetch(x, index).astype(np.float64)[::direction]

    windows = [
        (line, start, [sample(device.fetch, x, line, start) for x in inputs])
        for line in _lines(shape, axis)
        for start in ({0, last // 2, last} if resumes else {0})
    ]

    def compare(result: Array, fetch: Fetch) -> Iterable[tuple[Values, Values]]:
        for line, start, (x, *others) in windows:
            found = sample(fetch, result, line, start)
            x = np.append(0, x[:-1]) if exclusive else x.copy()
            if start != (last if reverse else 0):
                x[0] = found[0]
            yield found, reference(x, *others)

    return lambda result, fetch: relative_error(compare(result, fetch))


def reduction(
    device: Device, inputs: Sequence[Array], axis: int, reference: Callable[[Values], Any]
) -> Check:
    """Check a few whole lines. One that cancels is measured by the result of a part of it."""
    (x,), expected, parts = inputs, [], []
    for at in _lines(x.shape, axis):
        line = device.fetch(x, (*at[:axis], slice(None), *at[axis:])).astype(float)
        expected.append((at, reference(line)))
        parts.append(float(reference(line[:_WINDOW])))
    least = _norm(parts)
    return lambda result, fetch: relative_error(
        [(fetch(result, at), y) for at, y in expected], least
    )


def gradients(
    device: Device, operands: Sequence[Array], shape: Shape, axis: int, reference: Binder
) -> Check:
    """Check the last line against a backward pass of torch's, in float64 on the CPU.

    The last operand is the gradient of the result, so for a reduction it lacks `axis`. The
    reference is rounded to each operand's type. A subnormal gradient may round either way.
    """
    point = max(_lines(shape, axis))
    line: Index = (*point[:axis], slice(None), *point[axis:])
    lines = (device.fetch(x, line if x.ndim >= len(shape) else point) for x in operands)
    expected = reference(*(import_module("torch").tensor(x.astype(float)) for x in lines))()

    def compare(result: Sequence[Array], fetch: Fetch) -> Iterable[tuple[Values, Values]]:
        for found, right, x in zip(result, expected, operands, strict=False):
            ours, exact = fetch(found, line), right.numpy()
            rounded, step = exact.astype(x.dtype), _SUBNORMAL_STEP if x.dtype == "float16" else 0
            yield np.where(abs(ours - exact) < step, rounded, ours), rounded

    return lambda result, fetch: relative_error(compare(result, fetch))


def segmented_sum(x: Values, ids: Values) -> Values:
    """Return running sums that restart where the id changes."""
    return np.concatenate([part.cumsum() for part in np.split(x, np.flatnonzero(np.diff(ids)) + 1)])


def filled(x: Values) -> Values:
    """Return `x` with the last number before it in place of each NaN."""
    return x[np.maximum.accumulate(np.where(np.isnan(x), 0, np.arange(len(x))))]


def recurrence(b: Values, a: Values) -> Values:
    """Return `h[t] = a[t] * h[t - 1] + b[t]`."""
    steps = zip(a[1:].tolist(), b[1:].tolist(), strict=True)
    return np.array(list(accumulate(steps, lambda h, ab: ab[0] * h + ab[1], initial=b[0])))


def _norm(x: Any) -> float:
    return float(np.sqrt(np.square(x).sum()))


def _lines(shape: Shape, axis: int) -> set[tuple[int, ...]]:
    """Return the first line, the last and one between, as indices without the axis."""
    others = shape[:axis] + shape[axis + 1 :]
    return {tuple((size - 1) * third // 3 for size in others) for third in (0, 2, 3)}
