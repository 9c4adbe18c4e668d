"""CUDA streams, graphs, a busy GPU, a full one, and the arrays that only CuPy can make."""

import numpy as np
import pytest

import xscan
from xscan.conformance import checks, samples

LENGTH = 1 << 22

SPINNER = """
extern "C" __global__ void spin(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles * (1 + blockIdx.x % 7);) {}
}
"""


@pytest.fixture
def cupy(cuda):
    return pytest.importorskip("cupy")


@pytest.fixture
def x(cupy):
    return cupy.asarray(samples.values((LENGTH,)))


def test_several_streams_at_once(cupy, x):
    inputs = [x * (number + 1) for number in range(6)]
    expected = [xscan.cumulative_sum(each).get() for each in inputs]
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in inputs]
    results = []
    for _ in range(10):
        for stream, each in zip(streams, inputs, strict=True):
            with stream:
                results.append(xscan.cumulative_sum(each))
    cupy.cuda.Device().synchronize()
    for number, result in enumerate(results):
        checks.assert_equal(result.get(), expected[number % len(inputs)])


def test_work_goes_to_the_current_stream(cupy, x):
    expected = xscan.sum(x + 1).get()
    with cupy.cuda.Stream(non_blocking=True):
        cupy.RawKernel(SPINNER, "spin")((1,), (1,), (np.int64(50_000_000),))
        x += 1
        checks.assert_equal(xscan.sum(x).get(), expected)


def test_a_graph_replays_on_new_values(cupy, x):
    def both():
        return xscan.cumulative_sum(x, initial=2.0), xscan.logsumexp(x)

    both()
    stream = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    with stream:
        stream.begin_capture()
        captured = both()
        graph = stream.end_capture()
        for _ in range(100):
            x += 0.01
            # Whatever is allocated between replays must not be the graph's scratch memory.
            bystanders = [cupy.full(size, 7, np.uint8) for size in (512, 2048, 4224, 4608)]
            graph.launch()
            assert all(bool((each == 7).all()) for each in bystanders)
            for replayed, fresh in zip(captured, both(), strict=True):
                assert bool((replayed == fresh).all())


def test_a_scan_while_another_kernel_fills_the_gpu(cupy, x):
    expected = xscan.cumulative_sum(x).get()
    spin, other = cupy.RawKernel(SPINNER, "spin"), cupy.cuda.Stream(non_blocking=True)
    for _ in range(10):
        spin((2000,), (1024,), (np.int64(100_000),), stream=other)
        checks.assert_equal(xscan.cumulative_sum(x).get(), expected)
    other.synchronize()


def test_out_of_memory_and_then_a_good_call(cupy, x):
    expected = xscan.cumulative_sum(x).get()
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        xscan.cumulative_sum(cupy.broadcast_to(x, (1 << 18, LENGTH)), axis=1)
    checks.assert_equal(xscan.cumulative_sum(x).get(), expected)


@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">c8"])
def test_unaligned_and_swapped_arrays_cost_a_copy(cupy, dtype):
    host = np.arange(100).astype(dtype)
    raw = cupy.asarray(np.frombuffer(b"\0" + host.tobytes(), np.uint8))
    x = cupy.ndarray(host.shape, dtype, raw.data + 1)
    assert xscan.explain(xscan.cumulative_sum, x).copies == 1
    assert xscan.cumulative_sum(x, out=x) is x
    assert raw.get()[1:].tobytes() == host.cumsum().astype(dtype).tobytes()
