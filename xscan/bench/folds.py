"""The suites of scans and reductions. Every built-in one that is declared gets its rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

import xscan
from xscan.bench import checks, data, peers
from xscan.bench.cases import Case, label
from xscan.bench.devices import Device
from xscan.contract import Array, Shape
from xscan.frontend.function import REGISTRY
from xscan.functions.families import Reduction, Scan

# Shapes and axes at full size, for a CPU and for a GPU. Smaller runs shorten the longest side.
_SHAPES = (
    (
        ((1 << 25,), 0),
        ((8192, 4096), 1),
        ((8192, 4096), 0),
        ((1 << 20, 32), 1),
        ((1 << 19, 64), 0),
    ),
    (
        ((1 << 28,), 0),
        ((65536, 4096), 1),
        ((65536, 4096), 0),
        ((1 << 23, 32), 1),
        ((8, 1 << 25), 1),
        ((1 << 22, 64), 0),
        ((256, 1024, 1024), 1),
        ((2047, 131101), 1),
    ),
)
_RECURRENCE_SHAPES = (
    (((8, 2048, 1536), 1), ((8, 1536, 2048), 2), ((1 << 24,), 0)),
    (((1 << 27,), 0), ((8, 8192, 1536), 1), ((8, 1536, 8192), 2)),
)


class Fold(NamedTuple):
    """A scan or a reduction, and what it is given."""

    function: Callable[..., Array]
    reference: Callable[..., Any]
    """Of one line of each input, in float64."""
    spellings: Mapping[str, peers.Spelling] = {}
    inputs: tuple[str, ...] = ("normal",)
    """Their distributions. `ids` are 1-D."""
    dtype: str = "float32"
    options: tuple[str, ...] = ()
    tolerance: float | None = None
    reduces: bool = False
    resumes: bool = True
    """Whether a scan's output is its state."""
    shapes: int | None = None
    """How many of the suite's shapes it runs on, if not all."""


_PARTICULARS: dict[str, dict[str, Any]] = {
    "cumprod": {"inputs": ("factors",)},
    "prod": {"inputs": ("factors",), "tolerance": 1e-3},
    "sum": {"tolerance": 1e-3},  # It may cancel to almost nothing.
    "mean": {"tolerance": 1e-3},
    "fill_forward": {"inputs": ("gappy",), "reference": checks.filled},
    "logsumexp": {"reference": lambda x: np.log(np.exp(x).sum())},
}
_QUICK = ("cumsum", "sum", "logsumexp")


def _built_in(name: str, record: Scan | Reduction) -> Fold:
    """One that NumPy lacks is checked against xscan's own float64, on the CPU."""
    function, spellings = getattr(xscan, record.name), peers.spellings(name)
    reduces = isinstance(record, Reduction)
    reference = partial(peers.resolve(spellings["numpy"]), axis=0) if "numpy" in spellings else None
    fold = Fold(
        function,
        reference or function,
        spellings,
        reduces=reduces,
        resumes=not record.finds_position,
    )
    return fold._replace(tolerance=1e-5 if reduces else None)._replace(**_PARTICULARS.get(name, {}))


RECORDS = {
    name.replace("cumulative_", "cum"): record
    for name, record in REGISTRY.items()
    if name in xscan.__all__
    and (isinstance(record, Reduction) or (isinstance(record, Scan) and record.inputs == 1))
}
BUILT_IN = {name: _built_in(name, record) for name, record in RECORDS.items()}
CUMSUM = BUILT_IN["cumsum"]._replace(spellings={})
FOLDS = BUILT_IN | {
    "cumsum/exclusive": CUMSUM._replace(options=("exclusive",)),
    "cumsum/reverse": CUMSUM._replace(options=("reverse",), spellings=peers.REVERSED_CUMSUM),
    "cumsum/both": CUMSUM._replace(options=("exclusive", "reverse")),
    **{
        f"cumsum/{dtype}": CUMSUM._replace(dtype=dtype, shapes=3)
        for dtype in ("bfloat16", "float64", "int64")[not data.HAS_BFLOAT16 :]
    },
    "cumsum/segments": Fold(
        lambda x, ids, axis: xscan.cumulative_sum(x, axis=axis, segment_ids=ids),
        checks.segmented_sum,
        inputs=("normal", "ids"),
        shapes=3,
    ),
    "cummax/user": Fold(
        partial(xscan.associative_scan, np.maximum), np.maximum.accumulate, shapes=3
    ),
}
RECURRENCE = Fold(
    lambda b, a, axis: xscan.linear_recurrence(a, b, axis=axis),
    checks.recurrence,
    inputs=("normal", "gates"),
)


def case(
    device: Device, name: str, fold: Fold, shape: Shape, axis: int, *, offset: int = 0
) -> Case:
    """Return a fold of one shape as a case."""
    options: dict[str, Any] = dict.fromkeys(fold.options, True)
    check: Any = (
        checks.reduction if fold.reduces else partial(checks.scan, resumes=fold.resumes, **options)
    )

    def operand(kind: str) -> Array:
        if kind == "ids":
            return data.random(device, kind, (shape[axis],), "int32")
        return data.random(device, kind, shape, fold.dtype, offset=offset)

    return Case(
        function=name,
        label=f"{label(shape)} axis {axis}",
        inputs=lambda: list(map(operand, fold.inputs)),
        calls={
            "xscan": lambda *inputs: partial(fold.function, *inputs, axis=axis, **options),
            **peers.binders(fold.spellings, len(shape), axis),
        },
        expect=lambda *inputs: check(device, inputs, axis, fold.reference),
        tolerance=fold.tolerance or checks.TOLERANCES.get(fold.dtype, 0),
    )


def suite(device: Device, full: bool, *, reductions: bool) -> Iterator[Case]:
    """Every reduction, or every scan. The peers of the rarer scans run on three shapes."""
    for name, fold in FOLDS.items():
        if fold.reduces == reductions and (full or name in _QUICK):
            for number, (shape, axis) in enumerate(_scaled(device, full, _SHAPES)[: fold.shapes]):
                compared = reductions or name in _QUICK or number < 3
                yield case(
                    device, name, fold if compared else fold._replace(spellings={}), shape, axis
                )


def recurrences(device: Device, full: bool) -> Iterator[Case]:
    """The linear recurrence: with time as the only, a middle and the last axis in a full run."""
    for shape, axis in _scaled(device, full, _RECURRENCE_SHAPES)[: None if full else 1]:
        ours = case(device, "recurrence", RECURRENCE, shape, axis)
        yield replace(ours, calls={**ours.calls, **peers.recurrences(len(shape), axis)})


def overhead(device: Device, full: bool) -> Iterator[Case]:
    """Calls so small that only their fixed cost counts."""
    small = [case(device, name, FOLDS[name], (1024,), 0) for name in _QUICK[:2]]
    if full and peers.has_torch(device):
        small.append(replace(small[0], function="cumsum/torch", arrays="torch"))
    return (replace(each, memory_bound=False) for each in small)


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
                series, fold = f"{place} axis{variant}", CUMSUM if variant else FOLDS["cumsum"]
                offset = int(variant == ", unaligned")
                point = case(device, f"cumsum/{series}", fold, shape, int(outer > 1), offset=offset)
                yield replace(point, series=series, length=length)


def _scaled(device: Device, full: bool, tables: Any) -> list[tuple[Shape, int]]:
    """Fit a table to the device and the run. A quick run takes its first three rows."""
    shrink = (1 << 28 if device.is_gpu else 1 << 25) // device.elements(full)

    def fit(shape: Shape) -> Shape:
        longest = shape.index(max(shape))
        return (*shape[:longest], max(shape[longest] // shrink, 2), *shape[longest + 1 :])

    return [(fit(shape), axis) for shape, axis in tables[device.is_gpu][: None if full else 3]]
