"""PyOpenCL's arrays in all their forms, and its queues, contexts and allocators."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import ml_dtypes
import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools
import pytest

import xscan
from tests.opencl.fold_cases import assert_equal, integers, new_queue, pretending, put
from xscan_opencl import backend, compiler
from xscan_opencl.device import QUEUES_KEPT, device_of
from xscan_opencl.pool import Pool
from xscan_opencl.queues import default_queue

VALUES = integers((6, 10), dtype=np.int64)


@pytest.fixture
def queue():
    return default_queue()


@pytest.fixture
def unordered(queue):
    flag = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    if not queue.device.queue_properties & flag:
        pytest.skip("the device has no out-of-order queues")
    return cl.CommandQueue(queue.context, properties=flag)


def inside_bytes(queue, values, offset):
    """Return `values` on the device, `offset` bytes into a buffer and in their own byte order."""
    raw = put(queue, np.frombuffer(bytes(offset) + values.tobytes(), np.uint8))
    return cla.Array(queue, values.shape, values.dtype, data=raw.base_data, offset=offset)


@pytest.mark.parametrize(
    "view",
    [np.s_[2:], np.s_[::-1, ::-3], np.s_[1:, 4], np.s_[:, None, 7:], np.s_[3:3]],
    ids=str,
)
def test_views_are_read_where_they_lie(queue, view):
    x = put(queue, VALUES)[view]
    assert_equal([x, xscan.cumulative_sum(x, axis=0)], [VALUES[view], VALUES[view].cumsum(0)])
    assert xscan.explain(xscan.cumulative_sum, x, axis=0).copies == 0


def test_forty_axes(queue):
    values = integers((2, 1, 1, 1) * 10, dtype=np.int64)
    x, order = put(queue, values), np.random.default_rng(0).permutation(40).tolist()
    x, values = x.transpose(order), values.transpose(order)
    axis = order.index(8)
    assert_equal([x, xscan.cumulative_sum(x, axis=axis)], [values, values.cumsum(axis)])
    assert_equal([xscan.sum(x, axis=tuple(range(0, 40, 2)))], [values.sum(tuple(range(0, 40, 2)))])


def test_a_sparse_view_is_fetched(queue):
    values = np.arange(1 << 18)
    assert_equal([put(queue, values)[::-50000]], [values[::-50000]])


@pytest.mark.parametrize(
    "values",
    [VALUES.T, VALUES[::-2], VALUES[:0], VALUES[0, 0, ...], VALUES.astype(">i4"), VALUES > 50,
     VALUES.astype(ml_dtypes.bfloat16)],
)  # fmt: skip
def test_host_arrays_go_there_and_back(values):
    back = backend.to_numpy(xscan.asarray(values, backend="opencl"))
    np.testing.assert_array_equal(back, values.astype(values.dtype.newbyteorder("=")), strict=True)


@pytest.mark.parametrize(("dtype", "offset"), [("<i8", 3), ("<i8", 4), (">i8", 0), (">c8", 1)])
def test_unaligned_and_swapped_arrays_go_through_a_copy(queue, dtype, offset):
    values = (VALUES * (1 + 2j if "c" in dtype else 1)).astype(dtype)
    x, out = (inside_bytes(queue, values, offset) for _ in range(2))
    assert xscan.explain(xscan.cumulative_sum, x[::-1], axis=0, out=out).copies == 2
    assert xscan.cumulative_sum(x[::-1], axis=0, out=out) is out
    assert_equal([x, out], [values, values[::-1].cumsum(0)])


def test_overlap_is_seen_through_sub_buffers(queue):
    shift = queue.device.mem_base_addr_align // 8
    values = np.arange(4 * shift)
    whole = put(queue, values)
    tail = whole.base_data.get_sub_region(8 * shift, 8 * 3 * shift)
    out = cla.Array(queue, 3 * shift, values.dtype, data=tail)
    xscan.cumulative_sum(whole[: 3 * shift], out=out)
    assert_equal([out], [values[: 3 * shift].cumsum()])


def test_shared_virtual_memory(queue):
    try:
        allocator = pyopencl.tools.SVMAllocator(queue.context, queue=queue)
        x = cla.to_device(queue, VALUES[0], allocator=allocator)
    except cl.Error:
        pytest.skip("the device has no shared virtual memory")
    xscan.cumulative_sum(x[:-1], out=x[1:])
    assert_equal([x[1:]], [VALUES[0, :-1].cumsum()])


def test_a_read_only_buffer_cannot_be_out(queue):
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    data = cl.Buffer(queue.context, flags, hostbuf=VALUES)
    x = cla.Array(queue, VALUES.shape, VALUES.dtype, data=data)
    with pytest.raises(ValueError, match="read-only"):
        xscan.cumulative_sum(x, axis=0, out=x)


def test_an_array_with_no_queue_gives_one_with_none(queue):
    x = put(queue, VALUES).with_queue(None)
    result = xscan.cumulative_sum(x, axis=0)
    assert result.queue is None
    result.finish()
    np.testing.assert_array_equal(result.get(queue), VALUES.cumsum(0))


def test_results_and_scratch_come_from_the_inputs_allocator(queue):
    sizes = []

    def allocator(size):
        sizes.append(size)
        return cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)

    x = cla.to_device(queue, VALUES.reshape(3, 2, 10), allocator=allocator)
    result = xscan.sum(x, axis=(0, 2))
    assert result.allocator is allocator
    assert sizes[1:] == [result.nbytes, xscan.explain(xscan.sum, x, axis=(0, 2)).scratch_bytes]


@pytest.mark.parametrize("writer", ["same queue", "another queue"])
def test_events_order_the_work(queue, unordered, writer):
    """A held-back write, a scan of it, and then a write over the input that must not overtake."""
    x, source = put(unordered, 0 * VALUES), put(queue, VALUES)
    xscan.cumulative_sum(x, axis=0).finish()
    writing = unordered if writer == "same queue" else cl.CommandQueue(queue.context)
    gate = cl.UserEvent(queue.context)
    x.add_event(cl.enqueue_copy(writing, x.base_data, source.base_data, wait_for=[gate]))
    writing.flush()
    try:
        halfway = xscan.cumulative_sum(x, axis=0)  # Kept: freeing it may wait for the queue.
        result = xscan.cumulative_sum(halfway, axis=1)
        xscan.cumulative_sum(source.with_queue(writing), axis=1, out=x)
        assert result.events[-1].command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_equal([result, x], [VALUES.cumsum(0).cumsum(1), VALUES.cumsum(1)])


def test_a_pool_is_safe_on_an_out_of_order_queue(unordered):
    pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(unordered))
    values = [integers((300, 2, 300), seed, np.int64) for seed in range(8)]
    arrays = [cla.to_device(unordered, x, allocator=pool) for x in values]
    results = [xscan.sum(xscan.cumulative_sum(x, axis=0, out=x), axis=(0, 2)) for x in arrays]
    assert_equal(results, [x.cumsum(0).sum((0, 2)) for x in values])


def test_the_shared_pool_reuses_buffers_up_to_a_limit(queue):
    pool = Pool(queue)
    x = cla.to_device(queue, VALUES, allocator=pool)
    first = xscan.cumulative_sum(x, axis=0).base_data.int_ptr
    result = xscan.cumulative_sum(x, axis=1)
    assert result.base_data.int_ptr == first
    assert_equal([result], [VALUES.cumsum(1)])
    del result
    assert pool._pool.held_blocks
    pool._most = 0
    assert_equal([xscan.sum(x)], [VALUES.sum()])
    assert pool._pool.managed_bytes < 2 * x.nbytes


def test_events_do_not_pile_up(queue):
    x = put(queue, VALUES)
    for _ in range(100):
        xscan.cumulative_sum(x, axis=0, out=x)
    assert 0 < len(x.events) < 20


def test_two_contexts_work_apart_and_do_not_mix(queue):
    elsewhere = new_queue()
    here, there = put(queue, VALUES), put(elsewhere, VALUES)
    for x in (here, there):
        result = xscan.cumulative_sum(x, axis=0)
        assert (result.context, result.queue) == (x.context, x.queue)
        assert_equal([result], [VALUES.cumsum(0)])
    with pytest.raises(TypeError, match=r"context.*context"):
        xscan.cumulative_sum(here, axis=0, out=there)
    moved = xscan.asarray(here[::-1], backend="opencl", device=elsewhere)
    assert moved.queue == elsewhere
    assert_equal([moved], [VALUES[::-1]])


def test_asarray_shares_one_queue_and_leaves_arrays_alone(queue):
    x = xscan.asarray([1, 2], backend="opencl")
    assert x.queue is queue
    assert xscan.asarray(x, backend="opencl") is x
    with pytest.raises(TypeError, match="CommandQueue"):
        xscan.asarray(x, backend="opencl", device=0)


def test_a_result_over_the_allocation_limit_fails_and_the_next_call_works(queue):
    x = put(queue, VALUES)
    length = 4 * queue.device.global_mem_size // 8
    endless = cla.Array(queue, length, x.dtype, data=x.base_data, strides=(0,))
    with pytest.raises(cl.Error):
        xscan.cumulative_sum(endless)
    assert_equal([xscan.cumulative_sum(x, axis=0)], [VALUES.cumsum(0)])


def test_a_device_without_float64_says_so(queue):
    with pretending(device_of(queue).limits._replace(float64=False)) as limited:
        x = put(limited, VALUES)
        assert xscan.logsumexp(x).dtype == np.float32
        for function in (xscan.cumulative_sum, xscan.prod, xscan.logsumexp):
            source = xscan.explain(function, put(limited, np.ones(3, np.float32))).source
            assert "const double v" not in source
        for refused in (
            lambda: put(limited, np.ones(3)),
            lambda: xscan.sum(cla.to_device(limited, np.ones(3))),
            lambda: xscan.sum(x, dtype=np.float64),
        ):
            with pytest.raises(TypeError, match="float64"):
                refused()


def test_sixteen_threads_share_kernels_that_are_not_built_yet(queue):
    context, start = cl.Context([queue.device]), Barrier(16)
    shared = cl.CommandQueue(context)

    def work(number):
        own = shared if number % 2 else cl.CommandQueue(context)
        values = integers((20, 100), number, np.int64)
        x = put(own, values)
        start.wait()
        for row in range(20):
            results = [xscan.cumulative_sum(x[row]), xscan.sum(x[row:])]
            assert_equal(results, [values[row].cumsum(), values[row:].sum()])

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))


def test_binaries_are_cached_and_a_bad_one_costs_a_compile(queue, tmp_path, monkeypatch):
    monkeypatch.setenv("XSCAN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "_UNCACHED", ())

    def run_in_a_new_context():
        x = put(new_queue(), VALUES)
        assert_equal([xscan.cumulative_sum(x, axis=0)], [VALUES.cumsum(0)])
        (file,) = tmp_path.iterdir()
        return file, file.stat().st_ino

    file, written = run_in_a_new_context()
    assert run_in_a_new_context() == (file, written)
    file.write_bytes(file.read_bytes()[:100])
    assert run_in_a_new_context()[0].stat().st_size > 100
    monkeypatch.setattr(compiler, "cached", lambda *_: b"from another driver")
    run_in_a_new_context()


def test_a_context_that_is_no_longer_used_is_let_go(queue):
    def device_of_a_new_context():
        return weakref.ref(device_of(new_queue()))

    first = device_of_a_new_context()
    for _ in range(QUEUES_KEPT):
        device_of(cl.CommandQueue(queue.context))
    gc.collect()
    assert first() is None
