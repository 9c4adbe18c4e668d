"""The suite of groups, rolling windows and missing values."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import xscan
from xscan.bench import checks, data, folds, peers
from xscan.bench.cases import Call, Case, Check, label
from xscan.bench.devices import Device
from xscan.contract import Array, Shape

_SAMPLED = 64
"""How many groups or windows are checked."""

_SKIPPING: dict[str, dict[str, peers.Spelling]] = {
    "sum": {"numpy": "numpy:nansum", "torch": "torch:nansum"},
    "max": {"numpy": "numpy:nanmax"},
    "mean": {
        "numpy": "numpy:nanmean",
        "torch": "torch:nanmean",
        "bottleneck": "bottleneck:nanmean",
        "numbagg": lambda x, axis: import_module("numbagg").nanmean(x, axis=axis),
    },
    "var": {"numpy": "numpy:nanvar"},
    "cumsum": {"numpy": "numpy:nancumsum"},
}
"""Each peer's function that leaves out NaNs. NumPy's is the reference."""

_ROLLING = {
    "mean": {"bottleneck": "bottleneck:move_mean", "numbagg": "numbagg:move_mean"},
    "max": {"bottleneck": "bottleneck:move_max"},
}


def cases(device: Device, full: bool) -> Iterator[Case]:
    """Sums by offsets and by labels, rolling means and maxima, and then gappy data."""
    size = device.elements(full) // (2 if device.is_gpu else 1)
    for mean_length in (8, 1000, 1_000_000):
        yield _by_offsets(device, (size,), max(size // mean_length, 2), spread=1)
    yield _by_offsets(device, (size // 64, 64), min(100_000, size // 256), spread=3)
    for count in (100, 1_000_000):
        yield _by_labels(device, size, count)

    rows = min(1 << 17 if device.is_gpu else 8192, size // 256)
    table = rows, size // rows
    lines = ((size,), 0), (table[::-1] if device.is_gpu else table, 1), (table, 0)
    for name in _ROLLING:
        for window in (10, 100, 1000, 10_000, 100_000) if device.is_gpu and full else (100,):
            for shape, axis in lines:
                yield _rolling(device, name, shape, axis, window, gappy=not device.is_gpu)
    for name, spellings in _SKIPPING.items() if full else [("mean", _SKIPPING["mean"])]:
        plain = folds.BUILT_IN[name]
        skipping = plain._replace(
            function=partial(plain.function, skipna=True),
            reference=peers.resolve(spellings["numpy"]),
            spellings=spellings,
            inputs=("gappy",),
        )
        for shape, axis in lines:
            yield folds.case(device, name, plain._replace(spellings={}), shape, axis)
            yield folds.case(device, f"{name}/skipna", skipping, shape, axis)
    for shape, axis in lines:
        yield folds.case(device, "fill_forward", folds.BUILT_IN["fill_forward"], shape, axis)


def _by_offsets(device: Device, shape: Shape, count: int, spread: float) -> Case:
    """The groups' lengths are log-normal, and none is empty."""

    def inputs() -> list[Array]:
        ends = np.random.default_rng(0).lognormal(0, spread, count).cumsum()
        beyond_one = np.round(np.append(0, ends / ends[-1]) * (shape[0] - count)).astype(np.int64)
        offsets = device.upload(beyond_one + np.arange(count + 1))
        return [data.random(device, "normal", shape, "float32"), offsets]

    def expect(x: Array, offsets: Array) -> Check:
        first = max(count - _SAMPLED, 0)
        starts = device.fetch(offsets, (slice(first, None),))[:-1]
        values = device.fetch(x, (slice(int(starts[0]), None),)).astype(float)
        right = np.add.reduceat(values, starts - starts[0])
        return lambda y, fetch: checks.relative_error([(fetch(y, (slice(first, None),)), right)])

    def index_add(x: Array, offsets: Array) -> Call:
        return partial(
            _index_add, x, import_module("torch").repeat_interleave(offsets.diff()), count
        )

    def segment_reduce(x: Array, offsets: Array) -> Call:
        reduce = import_module("torch").segment_reduce
        return partial(reduce, x, "sum", offsets=offsets, unsafe=True)

    return Case(
        function="sum/offsets",
        label=f"{label(shape)} in {count:,} {'skewed ' * (spread > 1)}groups",
        inputs=inputs,
        calls={
            "xscan": lambda x, offsets: partial(xscan.sum, x, axis=0, by=xscan.Offsets(offsets)),
            "numpy": lambda x, offsets: partial(np.add.reduceat, x, offsets[:-1]),
            "torch": segment_reduce,
            "index_add": index_add,
        },
        expect=expect,
    )


def _by_labels(device: Device, size: int, count: int) -> Case:
    def inputs() -> list[Array]:
        labels = np.random.default_rng(0).integers(0, count, size, np.int32)
        return [data.random(device, "normal", (size,), "float32"), device.upload(labels)]

    def expect(x: Array, labels: Array) -> Check:
        right = np.bincount(device.fetch(labels, ()), device.fetch(x, ()), count)
        return lambda y, fetch: checks.relative_error([(fetch(y, ()), right)])

    def repeatably(x: Array, labels: Array) -> Call:
        deterministic = import_module("torch").use_deterministic_algorithms
        deterministic(False)  # Its first use imports torch's compiler.

        def call() -> Array:
            deterministic(True)
            try:
                return _index_add(x, labels, count)
            finally:
                deterministic(False)

        return call

    def numbagg(x: Array, labels: Array) -> Call:
        return partial(import_module("numbagg").group_nansum, x, labels, num_labels=count)

    return Case(
        function="sum/labels",
        label=f"{label((size,))} in {count:,} groups",
        inputs=inputs,
        calls={
            "xscan": lambda x, labels: partial(xscan.sum, x, by=xscan.Labels(labels, count)),
            "numpy": lambda x, labels: partial(np.bincount, labels, x, count),
            **({"torch": repeatably} if device.is_gpu else {}),
            "index_add": lambda x, labels: partial(_index_add, x, labels, count),
            "numbagg": numbagg,
        },
        expect=expect,
    )


def _index_add(x: Array, labels: Array, count: int) -> Array:
    return x.new_zeros((count, *x.shape[1:])).index_add_(0, labels, x)


def _rolling(device: Device, name: str, shape: Shape, axis: int, size: int, gappy: bool) -> Case:
    def last_line(length: int) -> Any:
        span = slice(max(shape[axis] - length, 0), None)
        return tuple(span if each == axis else side - 1 for each, side in enumerate(shape))

    def expect(x: Array) -> Check:
        line = device.fetch(x, last_line(size + _SAMPLED)).astype(float)
        reduce, ends = peers.resolve(_SKIPPING[name]["numpy"]), range(1, len(line) + 1)[-_SAMPLED:]
        right = np.array([reduce(line[max(end - size, 0) : end]) for end in ends])
        return lambda y, fetch: checks.relative_error([(fetch(y, last_line(_SAMPLED)), right)])

    def theirs(spelling: str, x: Array) -> Call:
        return partial(peers.resolve(spelling), x, window=size, min_count=1, axis=axis)

    ours = partial(folds.BUILT_IN[name].function, axis=axis, by=xscan.Window(size), skipna=gappy)
    return Case(
        function=f"{name}/window",
        label=f"of {size:,}, {label(shape)} axis {axis}",
        inputs=lambda: [data.random(device, "gappy" if gappy else "normal", shape, "float32")],
        calls={
            "xscan": lambda x: partial(ours, x),
            **{peer: partial(theirs, spelling) for peer, spelling in _ROLLING[name].items()},
        },
        expect=expect,
    )
