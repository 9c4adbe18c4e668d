"""The suite of calls that lie a step away from the usual shapes and types."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np

import xscan
from xscan.bench import checks, data, folds, peers
from xscan.bench.cases import Call, Case, Check, label
from xscan.bench.devices import Device
from xscan.contract import Array, Shape

_WIDTHS = 20, 33, 50, 63, 75, 100, 130, 150, 199, 200
_VOCABULARIES = 50257, 128256
_NEW_LENGTHS = range(2048, 4096)
"""More than there are plans in the cache."""

_COUNTS = folds.CUMSUM._replace(
    function=partial(xscan.cumulative_sum, dtype="int32"), inputs=("flags",), dtype="bool"
)


def cases(device: Device, full: bool) -> Iterator[Case]:
    """Narrow tables, narrow and complex types, small tensors, and lengths not seen before."""
    size = device.elements(full)
    for width in _WIDTHS:
        yield folds.case(device, "cumsum/table", folds.CUMSUM, (size // width, width), 0)
    square = max(size // 4096, 1), 4096
    for shape, axis in (((size,), 0), (square, 1), (square, 0)):
        yield folds.case(device, "cumsum/bool to int32", _COUNTS, shape, axis)
    yield _rotations(device, (16, max(size >> 14, 2), 256))
    if data.HAS_BFLOAT16:
        recurrence = folds.RECURRENCE._replace(dtype="bfloat16")
        for each in ((size // 2,), (8, max(size >> 15, 2), 1536), (max(size >> 14, 1), 8192)):
            yield folds.case(device, "recurrence/bfloat16", recurrence, each, int(len(each) > 1))
        logsumexp = folds.FOLDS["logsumexp"]._replace(dtype="bfloat16", tolerance=None)
        for shape in (square, *((max(size >> 16, 1), width) for width in _VOCABULARIES)):
            yield folds.case(device, "logsumexp/bfloat16", logsumexp, shape, 1)
    if peers.has_torch(device):
        lines = [(name, (10**power,)) for name in ("sum", "cumsum") for power in range(4, 8)]
        for name, shape in (*lines, ("sum", (64, _VOCABULARIES[1]))):
            small = folds.case(device, f"{name}/torch", folds.FOLDS[name], shape, len(shape) - 1)
            yield replace(small, arrays="torch", memory_bound=False)
    yield _new_lengths(device)


def _rotations(device: Device, shape: Shape) -> Case:
    """A complex recurrence with one factor for each channel."""
    a = np.exp(-0.01 + 1j * np.arange(shape[-1])).astype("complex64")
    line = shape[0] - 1, slice(None), shape[-1] - 1

    def expect(_: Array, b: Array) -> Check:
        right = checks.recurrence(device.fetch(b, line).astype(complex), np.full(shape[1], a[-1]))
        return lambda h, fetch: checks.relative_error(
            (part(fetch(h, line)), part(right)) for part in (np.real, np.imag)
        )

    return Case(
        function="recurrence/complex64",
        label=f"{label(shape)} axis 1",
        inputs=lambda: [device.upload(a), data.random(device, "normal", shape, "complex64")],
        calls={"xscan": partial(partial, xscan.linear_recurrence, axis=1)},
        expect=expect,
    )


def _new_lengths(device: Device) -> Case:
    """Each call has to be planned, as on a server."""

    def bind(x: Array) -> Call:
        starts = cycle([x[:length] for length in (len(x), *_NEW_LENGTHS)])
        return lambda: xscan.cumulative_sum(next(starts))

    case = folds.case(device, "cumsum/new length", folds.CUMSUM, (_NEW_LENGTHS.stop,), 0)
    return replace(case, calls={"xscan": bind}, memory_bound=False)
