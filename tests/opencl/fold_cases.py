"""A small case of every schedule, with exact answers. As a script, it runs them on any device.

Made-up limits shrink the GPU's tiles, so that a few thousand elements reach every level.
"""

import contextlib
import sys
from dataclasses import replace
from functools import partial
from itertools import accumulate
from unittest import mock

import numpy as np
import pyopencl as cl

import xscan
from tests.opencl import group_cases, layer_cases, ssd_cases
from xscan.conformance.reference import compose
from xscan_opencl import backend, device
from xscan_opencl.device import Limits, device_of
from xscan_opencl.fold import serial, tiled
from xscan_opencl.queues import default_queue

H100 = Limits(cpu=False, compute_units=132, group_size=1024, local_bytes=48 << 10, float64=True)
TOY_GPU = H100._replace(compute_units=1, group_size=8)
TOY_CPU = H100._replace(cpu=True, compute_units=8)
TOY_TUNING = {"small": 64, "items": 4, "columns": 4, "coalesced": 4, "chain": 3, "scratch_ratio": 2}
TOY_TUNING |= {"group_size": 8, "items_to_fill": 24, "short_chain": 2}
TOY_TUNING |= {"run": 4, "lane_bytes": 32, "interleaved_lanes": 4, "depth": 5}


def new_queue():
    """Return a queue in a new context."""
    context = cl.Context([default_queue().device])
    queue = cl.CommandQueue(context)
    device_of(queue)  # It keeps the context alive, as a queue does not on Intel's runtime.
    return queue


@contextlib.contextmanager
def pretending(limits, **tuning):
    """Yield a queue whose device is scheduled for as if it had `limits`.

    It shares the default context: on a GPU each new one takes hundreds of megabytes.
    """
    queue = cl.CommandQueue(default_queue().context)
    device._queues[queue] = replace(device_of(queue), limits=limits)
    with contextlib.ExitStack() as stack:
        for kernel in (tiled, serial):
            own = {name: tuning[name] for name in kernel.POLICY._fields if name in tuning}
            stack.enter_context(mock.patch.object(kernel, "POLICY", kernel.POLICY._replace(**own)))
        yield queue


def put(queue, host):
    return backend.asarray(host, queue)


def integers(shape, seed=0, dtype=np.uint32):
    return np.random.default_rng(seed).integers(0, 100, shape).astype(dtype)


def composed(a, b, axis, start=(1, 0)):
    """Return the scan of `compose` with `start` in front, by a plain loop."""
    a, b = np.moveaxis(a, axis, 0), np.moveaxis(b, axis, 0)
    states = [tuple(np.full((1, *a.shape[1:]), value, a.dtype) for value in start)]
    for step in range(len(a)):
        states.append(compose(states[-1], (a[step : step + 1], b[step : step + 1])))
    return [np.moveaxis(np.concatenate(member), 0, axis) for member in zip(*states, strict=True)]


def assert_equal(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(backend.to_numpy(result), wanted)


def ordered_scan(queue, shape, axis, exclusive=False, initial=None):
    a, b = integers(shape) * 2 + 1, integers(shape, 1)
    options = {"identity": (1, 0), "exclusive": True} if exclusive else {}
    results = xscan.associative_scan(
        compose, (put(queue, a), put(queue, b)), axis=axis, initial=initial, **options
    )
    steps = np.arange(shape[axis]) + (not exclusive)
    assert_equal(results, [x.take(steps, axis) for x in composed(a, b, axis, initial or (1, 0))])


def ordered_reduction(queue, shape, axes):
    a, b = integers(shape) * 2 + 1, integers(shape, 1)
    results = xscan.associative_reduce(compose, (put(queue, a), put(queue, b)), axis=axes)
    kept = [size for axis, size in enumerate(shape) if axis not in axes]
    a, b = (np.moveaxis(x, axes, range(len(axes))).reshape(-1, *kept) for x in (a, b))
    assert_equal(results, [member[-1] for member in composed(a, b, 0)])


def free_reduction(queue, shape, axes):
    x = integers(shape)
    assert_equal([xscan.sum(put(queue, x), axis=axes, dtype=x.dtype)], [x.sum(axes, x.dtype)])


def first_maximum(queue, shape, axis):
    x = integers(shape, dtype=np.int8)
    assert_equal([xscan.argmax(put(queue, x), axis=axis)], [x.argmax(axis)])


def backwards_in_place(queue, shape, axis):
    x = integers(shape, dtype=np.int64)
    there = put(queue, x)
    xscan.cumulative_sum(there, axis=axis, reverse=True, exclusive=True, out=there)
    assert_equal([there], [np.flip(np.flip(x, axis).cumsum(axis), axis) - x])


def with_initial(queue, shape, axis):
    x = integers(shape, dtype=np.int64)
    start = x.take(0, axis) + 7
    result = xscan.cumulative_sum(
        put(queue, x), axis=axis, include_initial=True, initial=put(queue, np.asarray(start))
    )
    assert_equal([result], [np.concatenate([np.expand_dims(start, axis), x], axis).cumsum(axis)])


def segments(queue, length):
    x, ids = integers(length, dtype=np.int64), np.arange(length) // 75
    result = xscan.cumulative_sum(put(queue, x), exclusive=True, segment_ids=put(queue, ids))
    before = x.cumsum() - x
    assert_equal([result], [before - before[ids * 75]])


def scattered(queue):
    """More loops than a group steps through, none of which merge."""
    x = integers((3, 4, 3, 4, 6, 3, 4))
    view = (slice(None), *[slice(1, None)] * 5, slice(None, None, -2))
    result = xscan.cumulative_sum(put(queue, x)[view], axis=4, dtype=x.dtype)
    assert_equal([result], [x[view].cumsum(4, x.dtype)])


def product(earlier, later):
    return later @ earlier


def matrices(queue, size, shape, view=(), reduce=False, seeded=False):
    """Integer matrices along the first axis. Odd diagonals keep their products from dying out."""
    x = integers((*shape, size, size)) * 2 + np.eye(size, dtype=np.uint32)
    x, there = x[view], put(queue, x)[view]
    start = x[0] + np.uint32(2) if seeded else None
    right = np.stack(list(accumulate(x, product, initial=start)))[seeded:]
    if reduce:
        result = xscan.associative_reduce(product, there, axis=0, element_ndim=2)
    else:
        initial = put(queue, start) if seeded else None
        result = xscan.associative_scan(product, there, axis=0, element_ndim=2, initial=initial)
    assert_equal([result], [right[-1] if reduce else right])


def mapped(queue, shape, other):
    x, y = integers(shape), integers(other, 1)
    there = put(queue, x)
    xscan.map(lambda a, b: a * b + a, there, put(queue, y), out=there)
    assert_equal([there], [x * y + x])


CASES = {
    "small scan": partial(ordered_scan, shape=(45,), axis=0),
    "rows shorter than a run": partial(ordered_scan, shape=(75, 2), axis=1, initial=(3, 5)),
    "short rows": partial(ordered_scan, shape=(21, 7), axis=1, exclusive=True),
    "long rows": partial(ordered_scan, shape=(4, 131), axis=1),
    "long columns": partial(ordered_scan, shape=(59, 13), axis=0, initial=(3, 5)),
    "split line": partial(ordered_scan, shape=(5003,), axis=0),
    "few columns": partial(ordered_scan, shape=(301, 2), axis=0, exclusive=True, initial=(3, 5)),
    "many columns": partial(ordered_scan, shape=(2, 19, 11), axis=1),
    "short columns": partial(ordered_scan, shape=(2, 2, 37), axis=1),
    "in place": partial(backwards_in_place, shape=(700,), axis=0),
    "one more output": partial(with_initial, shape=(64, 3), axis=0),
    "segments": partial(segments, length=500),
    "scattered": scattered,
    "ordered line": partial(ordered_reduction, shape=(1501,), axes=(0,)),
    "ordered columns": partial(ordered_reduction, shape=(35, 13), axes=(0,)),
    "ordered axes": partial(ordered_reduction, shape=(23, 5, 7), axes=(0, 2)),
    "free line": partial(free_reduction, shape=(1501,), axes=(0,)),
    "free axes": partial(free_reduction, shape=(61, 7, 2), axes=(0, 2)),
    "free short rows": partial(free_reduction, shape=(21, 7), axes=(1,)),
    "positions": partial(first_maximum, shape=(3, 150), axis=1),
    "small matrices": partial(matrices, size=2, shape=(150,), view=np.s_[:, ::-1]),
    "large matrices": partial(matrices, size=5, shape=(67, 2), seeded=True),
    "matrices with gaps": partial(
        matrices, size=6, shape=(19,), view=np.s_[:, 1:, :5], reduce=True
    ),
    "map": partial(mapped, shape=(2, 13, 11), other=(13, 1)),
}

FULL_SIZE_CASES = {
    "scan of a line": partial(ordered_scan, shape=(4500,), axis=0),
    "sum of a line": partial(free_reduction, shape=(4500,), axes=(0,)),
}
"""For the groups that a real GPU gets."""


def run_all(limits, cases, **tuning):
    with pretending(limits, **tuning) as queue:
        for name, case in cases.items():
            case(queue)
            print("passed:", name, flush=True)


SUITES = {
    "gpu": partial(run_all, TOY_GPU, CASES, **TOY_TUNING),
    "cpu": partial(run_all, TOY_CPU, CASES, **TOY_TUNING),
    "full-size": partial(run_all, H100, FULL_SIZE_CASES, small=0),
    "groups-gpu": partial(run_all, H100._replace(group_size=16), group_cases.CASES),
    "groups-full-size": partial(run_all, H100, group_cases.FULL_SIZE_CASES),
    "groups-cpu": partial(run_all, TOY_CPU, group_cases.CASES),
    "ssd-gpu": partial(run_all, H100, ssd_cases.CASES),
    "ssd-cpu": partial(run_all, TOY_CPU, ssd_cases.CASES),
    "layers-gpu": partial(run_all, H100._replace(compute_units=1), layer_cases.CASES),
    "layers-narrow": partial(run_all, H100._replace(group_size=12), layer_cases.RAGGED),
    "layers-cpu": partial(run_all, TOY_CPU, layer_cases.RAGGED),
}

if __name__ == "__main__":
    print("platform:", default_queue().device.platform.name)
    for suite in sys.argv[1:]:
        SUITES[suite]()
