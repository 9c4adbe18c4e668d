"""A small case of each kernel of groups and windows, with an operator that tells any order."""

from functools import partial, reduce

import numpy as np

import xscan
from xscan.conformance.reference import compose
from xscan_opencl import backend

RANDOM = np.random.default_rng


def run(queue, maps, axis, by, scans=False, **options):
    function = xscan.associative_scan if scans else xscan.associative_reduce
    xs = tuple(backend.asarray(x, queue) for x in maps)
    return function(compose, xs, axis=axis, identity=(1, 0), by=by, **options)


def check(queue, shape, axis, by, members, **options):
    """Output `i` must combine the elements `members[i]`, in that order."""
    a, b = RANDOM(0).integers(0, 1000, (2, *shape)).astype(np.uint32)
    maps = 2 * a + 1, b
    results = run(queue, maps, axis, by, **options)
    a, b = (np.moveaxis(x, axis, 0)[:, None] for x in maps)
    identity = np.ones((1, *a.shape[2:]), a.dtype), np.zeros((1, *a.shape[2:]), a.dtype)
    totals = [reduce(compose, zip(a[own], b[own], strict=True), identity) for own in members]
    for result, right in zip(results, zip(*totals, strict=True), strict=True):
        right = np.moveaxis(np.concatenate(right), 0, axis)
        np.testing.assert_array_equal(backend.to_numpy(result), right)


def windows(queue, shape, axis, sizes):
    for size in sizes:
        center = size % 2 == 0
        ends = np.arange(shape[axis]) + 1 + center * (size - 1) // 2
        members = [slice(max(end - size, 0), end) for end in ends]
        check(queue, shape, axis, xscan.Window(size, center), members)


def grouped(queue, shape, axis, by, groups, scans=()):
    """Check the reduction of `groups`, and a scan with each of the options in `scans`."""
    check(queue, shape, axis, by, groups)
    for options in scans:
        skip, step = options.get("exclusive", False), -1 if options.get("reverse") else 1
        members = [[t][skip:] for t in range(shape[axis])]
        for group in groups:
            for place, t in enumerate(group[::step]):
                members[t] = group[::step][: place + 1 - skip]
        check(queue, shape, axis, by, members, scans=True, **options)


def offsets(queue, shape, axis, values, scans=()):
    there = backend.asarray(np.repeat(np.array(values, np.int16), 2), queue)[1::2]
    groups = list(map(np.arange, values[:-1], values[1:]))
    grouped(queue, shape, axis, xscan.Offsets(there), groups, scans)


def labels(queue, shape, axis, count, scans=()):
    values = RANDOM(1).integers(-1, count + 1, shape[axis])
    groups = [np.flatnonzero(values == label) for label in range(count)]
    grouped(queue, shape, axis, xscan.Labels(backend.asarray(values, queue), count), groups, scans)


def wild_offsets(queue):
    """Whatever they hold, the kernels stay inside the arrays. Oclgrind sees to the rest."""
    there = backend.asarray(np.array([-9, 40, 3, 1 << 40, -(1 << 40)]), queue)
    check(queue, (50,), 0, xscan.Offsets(there), [slice(40), [], slice(3, 50), []])
    ones = np.ones(50, np.uint32)
    _, counts = run(queue, (ones, ones), 0, xscan.Offsets(there), scans=True)
    assert (backend.to_numpy(counts) <= np.arange(1, 51)).all()


def mostly_short_groups(queue, length):
    """Only the parts of the line near the two long groups have their totals taken."""
    values = np.arange(3, length - 5, 4)
    for start, size in (length // 4, 250), (length // 2, 700):
        values = values[(values < start) | (values > start + size)]
    offsets(queue, (length,), 0, np.sort([*values, *[length // 8] * 40]).tolist())


BACKWARDS = {"reverse": True, "exclusive": True}
RAGGED = [2, 2, 3, 17, 17, 45, 46, 60, 540, 571]

CASES = {
    "windows along rows": partial(windows, shape=(2, 250), axis=1, sizes=(1, 2, 6, 23, 45)),
    "long windows": partial(windows, shape=(500,), axis=0, sizes=(470, 700)),
    "windows down columns": partial(windows, shape=(40, 3), axis=0, sizes=(4, 33)),
    "offsets along rows": partial(offsets, shape=(2, 575), axis=1, values=RAGGED, scans=[{}]),
    "offsets down columns": partial(
        offsets, shape=(64, 3), axis=0, values=RAGGED[:8], scans=[BACKWARDS]
    ),
    "offsets of nothing": partial(offsets, shape=(0, 2), axis=0, values=[0, 0, 0]),
    "mostly short groups": partial(mostly_short_groups, length=2000),
    "wild offsets": wild_offsets,
    "few labels": partial(labels, shape=(300,), axis=0, count=3, scans=[BACKWARDS]),
    "many labels": partial(labels, shape=(2100, 2), axis=0, count=300),
    "labels of nothing": partial(labels, shape=(0, 2), axis=0, count=3),
}

FULL_SIZE_CASES = {
    "windows that rows share": partial(windows, shape=(1, 1100), axis=1, sizes=(31, 200)),
    "windows that columns share": partial(windows, shape=(250, 9), axis=0, sizes=(30, 151)),
}
