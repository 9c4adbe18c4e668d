"""Groups and windows, as a GPU runs them. Oclgrind runs every case, on both kinds of device."""

import numpy as np
import pytest

import xscan
from tests.opencl import group_cases
from tests.opencl.fold_cases import H100, assert_equal, integers, pretending, product, put


@pytest.fixture(scope="module")
def gpu():
    with pretending(H100) as queue:
        yield queue


def test_windows_in_full_sized_work_groups(gpu):
    group_cases.windows(gpu, (2, 2100), 1, [23])


def test_labels_in_full_sized_work_groups(gpu):
    group_cases.CASES["many labels"](gpu)


@pytest.mark.parametrize(("shape", "size"), [((1 << 16,), 3000), ((4096, 64), 400)])
def test_a_window_within_a_work_group_takes_one_pass(gpu, shape, size):
    x = put(gpu, np.zeros(shape, "f"))
    assert xscan.explain(xscan.max, x, axis=0, by=xscan.Window(size)).scratch_bytes == 0
    assert xscan.explain(xscan.max, x, axis=0, by=xscan.Window(2 * size)).scratch_bytes > 0


def test_large_elements(gpu):
    x = integers((20, 6, 6))
    result = xscan.associative_reduce(
        product, put(gpu, x), axis=0, element_ndim=2, by=xscan.Window(7)
    )
    right = [np.linalg.multi_dot([*x[max(t - 6, 0) : t + 1][::-1]]) for t in range(1, 20)]
    assert_equal([result], [[x[0], *right]])


def test_a_huge_count_takes_no_memory_in_a_scan(gpu):
    labels = put(gpu, np.array([1 << 40, 5, 1 << 40, -1, 5, -1]))
    x, by = put(gpu, 1 << np.arange(6)), xscan.Labels(labels, 1 << 41)
    assert xscan.explain(xscan.cumulative_sum, x, by=by).scratch_bytes < 1000
    assert_equal([xscan.cumulative_sum(x, by=by)], [[1, 2, 5, 8, 18, 32]])


def test_kernels_are_not_keyed_on_a_length_or_a_window(gpu):
    def explain(length, size):
        return xscan.explain(xscan.max, put(gpu, integers(length)), by=xscan.Window(size))

    assert explain(50_000, 100).source == explain(77_777, 131).source
    assert explain(50_000, 10**9).scratch_bytes < 0.25 * 4 * 50_000
