"""Elements with axes, large states and maps: what is particular to OpenCL's kernels."""

import numpy as np
import pyopencl.array as cla
import pytest

import xscan
from tests.opencl.fold_cases import (
    H100,
    TOY_CPU,
    assert_equal,
    integers,
    pretending,
    product,
    put,
)


def explain(x, fn=product, element_ndim=2):
    return xscan.explain(xscan.associative_scan, fn, x, axis=0, element_ndim=element_ndim)


@pytest.fixture(params=[H100._replace(local_bytes=16 << 10), TOY_CPU], ids=["GPU", "CPU"])
def queue(request):
    with pretending(request.param) as queue:
        yield queue


def test_a_state_of_128_doubles_takes_few_arguments(queue):
    x = integers((40, 128), dtype=np.float64)
    there = put(queue, x)
    assert "#define INDIRECT 0" in explain(there, lambda a, b: a + b, 1).source
    result = xscan.associative_scan(lambda a, b: a + b, there, axis=0, element_ndim=1)
    assert_equal([result], [x.cumsum(0)])


def test_a_state_of_128_arrays(queue):
    xs = [integers(5, seed) for seed in range(128)]
    results = xscan.associative_scan(
        lambda a, b: tuple(p + q for p, q in zip(a, b, strict=True)),
        tuple(put(queue, x) for x in xs),
    )
    assert_equal(results, [x.cumsum() for x in xs])


def test_elements_with_gaps_key_no_kernel_on_a_length(queue):
    first, second = (put(queue, integers((2, 2, n))).transpose((2, 0, 1)) for n in (30, 50))
    assert explain(first).source == explain(second).source


@pytest.mark.parametrize(("offset", "alignment"), [(0, 16), (8, 8), (4, 4)])
def test_an_element_is_moved_at_the_alignment_that_it_has(offset, alignment):
    values = integers((9, 4))
    with pretending(TOY_CPU) as queue:
        data = put(queue, np.frombuffer(bytes(offset) + values.tobytes(), np.uint8)).base_data
        x = cla.Array(queue, values.shape, values.dtype, data=data, offset=offset)
        assert f"F(0, u32, 4, {alignment})" in explain(x, lambda a, b: a + b, 1).source
        result = xscan.associative_scan(lambda a, b: a + b, x, axis=0, element_ndim=1)
    assert_equal([result], [values.cumsum(0)])


def test_a_long_operator_on_a_small_state_is_compiled_once(queue):
    def long_sum(a, b):
        for number in range(100):
            a = (a ^ number) ^ number
        return a + b

    x = integers(300)
    assert "#define INLINED 0" in explain(put(queue, x), long_sum, 0).source
    assert_equal([xscan.associative_scan(long_sum, put(queue, x))], [x.cumsum()])


def test_a_map_follows_memory_across_short_rows():
    with pretending(H100) as queue:
        x, row = put(queue, integers((5000, 16))), put(queue, integers(16))
        assert (
            "128 x 1 x 16 elements" in xscan.explain(xscan.map, lambda a, b: a + b, x, row).schedule
        )
