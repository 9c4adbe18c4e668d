"""The suites of scans and reductions."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import isqrt, prod
from typing import Any, NamedTuple

import numpy as np

import xscan
from xscan.bench import checks, data, peers
from xscan.bench.cases import Call, Case
from xscan.bench.devices import Device
from xscan.contract import Array, Shape
from xscan.operators.dtypes import ITEMSIZE

# Shapes and axes at full size. Smaller runs shorten the longest side.
_GPU_SHAPES = (
    ((1 << 28,), 0),
    ((65536, 4096), 1),
    ((65536, 4096), 0),
    ((1 << 23, 32), 1),
    ((8, 1 << 25), 1),
    ((1 << 22, 64), 0),
    ((256, 1024, 1024), 1),
    ((2047, 131101), 1),
)
_CPU_SHAPES = (
    ((1 << 25,), 0),
    ((8192, 4096), 1),
    ((8192, 4096), 0),
    ((1 << 20, 32), 1),
    ((1 << 19, 64), 0),
)
_GPU_RECURRENCES = (((1 << 27,), 0), ((8, 8192, 1536), 1), ((8, 1536, 8192), 2))
_CPU_RECURRENCES = (((8, 2048, 1536), 1), ((8, 1536, 2048), 2), ((1 << 24,), 0))


class _Scan(NamedTuple):
    function: str
    reference: Callable[..., Any]
    kind: str = "normal"
    dtype: str = "float32"
    options: tuple[str, ...] = ()
    everywhere: bool = True
    """Whether it runs on every shape, or on the first three."""


_SCANS = {
    "cumsum": _Scan("cumulative_sum", np.cumsum),
    "cumsum/exclusive": _Scan("cumulative_sum", np.cumsum, options=("exclusive",)),
    "cumsum/reverse": _Scan("cumulative_sum", np.cumsum, options=("reverse",)),
    "cumsum/both": _Scan("cumulative_sum", np.cumsum, options=("exclusive", "reverse")),
    "cummax": _Scan("cumulative_max", np.maximum.accumulate),
    "cumprod": _Scan("cumulative_prod", np.cumprod, "factors"),
    "cumlogsumexp": _Scan("cumulative_logsumexp", np.logaddexp.accumulate),
    "cumsum/bfloat16": _Scan("cumulative_sum", np.cumsum, dtype="bfloat16", everywhere=False),
    "cumsum/float64": _Scan("cumulative_sum", np.cumsum, dtype="float64", everywhere=False),
    "cumsum/int64": _Scan("cumulative_sum", np.cumsum, dtype="int64", everywhere=False),
    "cumsum/segments": _Scan("cumulative_sum", checks.segmented_sum, everywhere=False),
    "cummax/user": _Scan("associative_scan", np.maximum.accumulate, everywhere=False),
}
_REDUCTIONS: dict[str, Callable[[checks.Values], Any]] = {
    "sum": partial(np.sum, dtype=np.float64),
    "logsumexp": lambda x: np.log(np.exp(x).sum(dtype=np.float64)),
    "max": np.max,
    "argmax": np.argmax,
}
_TOLERANCES = {"bfloat16": 2e-2, "float32": 1e-4, "float64": 1e-11, "int64": 0.0}


def scans(device: Device, full: bool) -> Iterator[Case]:
    """Every scan, direction and type. Beyond the plain sum, peers run on three shapes."""
    shapes = _scaled(device, full, _GPU_SHAPES if device.is_gpu else _CPU_SHAPES)
    for name, variant in _SCANS.items():
        if (name != "cumsum" and not full) or (
            variant.dtype == "bfloat16" and not data.HAS_BFLOAT16
        ):
            continue
        for number, (shape, axis) in enumerate(shapes[: None if variant.everywhere else 3]):
            yield scan(device, name, shape, axis, compare=name == "cumsum" or number < 3)


def reductions(device: Device, full: bool) -> Iterator[Case]:
    """Every reduction on every shape."""
    shapes = _scaled(device, full, _GPU_SHAPES if device.is_gpu else _CPU_SHAPES)
    for name in list(_REDUCTIONS)[: None if full else 2]:
        for shape, axis in shapes:
            yield _reduction(device, name, shape, axis)


def recurrences(device: Device, full: bool) -> Iterator[Case]:
    """The linear recurrence: with time as the only, a middle and the last axis in a full run."""
    shapes = _scaled(device, full, _GPU_RECURRENCES if device.is_gpu else _CPU_RECURRENCES)
    for shape, axis in shapes[: None if full else 1]:
        yield _recurrence(device, shape, axis)


def overhead(device: Device, full: bool) -> Iterator[Case]:
    """Calls so small that only their fixed cost counts."""
    small = replace(scan(device, "cumsum", (1024,), 0), bytes=0)
    yield small
    yield replace(_reduction(device, "sum", (1024,), 0), bytes=0)
    if full and device.name != "opencl" and peers.PEERS["torch"].is_present(device):
        yield replace(small, function="cumsum/torch", arrays="torch")


def sweep(device: Device, full: bool) -> Iterator[Case]:
    """Cumulative sums of one total size, from the shortest axis to the longest."""
    total = device.elements(full)
    top = total.bit_length() - 1
    powers = {*range(1, 6), *range(6, top, 2)} if full else set(range(1, top, 4))
    for variant in ("", ", odd", ", unaligned") if full else ("",):
        for place in ("last", "first", "middle"):
            for power in sorted(powers | {top}):
                length = 1 << power
                if variant == ", odd":
                    length += -1 if 4 * length >= total else 1
                rest = total // length
                middle = 1 << isqrt(rest).bit_length() - 1
                inner = {"last": 1, "first": rest, "middle": middle}[place]
                outer = rest // inner
                if place == "middle" and 1 in (outer, inner):
                    continue
                shape = tuple(size for size in (outer, length, inner) if size > 1)
                axis = int(outer > 1)
                offset = int(variant == ", unaligned")
                case = scan(device, "cumsum", shape, axis, compare=not variant, offset=offset)
                series = f"{place} axis{variant}"
                yield replace(case, function=f"cumsum/{series}", series=series, length=length)


def scan(
    device: Device, name: str, shape: Shape, axis: int, *, compare: bool = True, offset: int = 0
) -> Case:
    """Return one of the scans above as a case, with its peers if asked."""
    variant, segmented = _SCANS[name], name == "cumsum/segments"
    options = dict.fromkeys(variant.options, True)

    def inputs() -> list[Array]:
        x = data.random(device, variant.kind, shape, variant.dtype, offset=offset)
        return [x, data.random(device, "ids", (shape[axis],), "int32")] if segmented else [x]

    def bind(x: Array, ids: Array = None) -> Call:
        function = getattr(xscan, variant.function)
        if variant.function == "associative_scan":
            function = partial(function, _larger)
        return partial(function, x, axis=axis, **({"segment_ids": ids} if segmented else options))

    return Case(
        function=name,
        label=_label(shape, axis),
        inputs=inputs,
        calls={"xscan": bind, **(peers.folds(name, len(shape), axis) if compare else {})},
        expect=lambda *arrays: checks.scan(device, arrays, axis, variant.reference, **options),
        tolerance=_TOLERANCES[variant.dtype],
        bytes=2 * prod(shape) * ITEMSIZE[variant.dtype] + 4 * shape[axis] * segmented,
    )


def _larger(earlier: Any, later: Any) -> Any:
    return np.maximum(earlier, later)


def _reduction(device: Device, name: str, shape: Shape, axis: int) -> Case:
    return Case(
        function=name,
        label=_label(shape, axis),
        inputs=lambda: [data.random(device, "normal", shape, "float32")],
        calls={
            "xscan": lambda x: partial(getattr(xscan, name), x, axis=axis),
            **peers.folds(name, len(shape), axis),
        },
        expect=lambda x: checks.reduction(device, x, axis, _REDUCTIONS[name]),
        tolerance=1e-3 if name == "sum" else 1e-5,  # A sum may cancel to almost nothing.
        bytes=4 * prod(shape) + (8 if name == "argmax" else 4) * prod(shape) // shape[axis],
    )


def _recurrence(device: Device, shape: Shape, axis: int) -> Case:
    return Case(
        function="recurrence",
        label=_label(shape, axis),
        inputs=lambda: [
            data.random(device, kind, shape, "float32") for kind in ("normal", "gates")
        ],
        calls={
            "xscan": lambda b, a: partial(xscan.linear_recurrence, a, b, axis=axis),
            **peers.recurrences(len(shape), axis),
        },
        expect=lambda *arrays: checks.scan(device, arrays, axis, checks.recurrence),
        bytes=12 * prod(shape),
    )


def _scaled(
    device: Device, full: bool, table: tuple[tuple[Shape, int], ...]
) -> list[tuple[Shape, int]]:
    """Fit a table to the device and the run. A quick run takes its first three rows."""
    shrink = (1 << 28 if device.is_gpu else 1 << 25) // device.elements(full)

    def fit(shape: Shape) -> Shape:
        longest = shape.index(max(shape))
        return (*shape[:longest], max(shape[longest] // shrink, 2), *shape[longest + 1 :])

    return [(fit(shape), axis) for shape, axis in table[: None if full else 3]]


def _label(shape: Shape, axis: int) -> str:
    sizes = (f"2^{n.bit_length() - 1}" if n > 1 << 16 and n.bit_count() == 1 else n for n in shape)
    return f"({', '.join(map(str, sizes))}) axis {axis}"
