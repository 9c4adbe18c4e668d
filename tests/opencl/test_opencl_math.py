"""The functions that the kernels spell out for themselves, over their whole domains."""

from fractions import Fraction

import numpy as np
import pytest

from tests.opencl.fold_cases import put
from xscan_opencl.device import device_of
from xscan_opencl.queues import default_queue
from xscan_opencl.runtime import Kernel, enqueue

MAGNITUDES = np.geomspace(1e-37, 3e38, 200_001, dtype=np.float32)
EPSILON = np.finfo(np.float32).eps


def evaluate(function, x, dtype=np.float32, prelude=""):
    queue, real = default_queue(), "float" if dtype == np.float32 else "double"
    device, there = device_of(queue), put(queue, np.array(x, dtype))
    source = f"""#define CPU {int(device.limits.cpu)}
        {prelude}
        #include "include/math.h"
        kernel void map(global {real}* x) {{ x += get_global_id(0); *x = {function}(*x); }}"""
    enqueue(queue, [(Kernel(source, "map", 1), there.size, [there.base_data])], [], [there])
    return there.get()


def test_decay():
    x = -MAGNITUDES[MAGNITUDES < 87]
    error = evaluate("decay", x) / np.exp(x, dtype=np.float64) - 1
    assert (abs(error) <= (2 - x) * EPSILON).all()
    special = evaluate("decay", [0, -200, -1e30, -np.inf, np.nan])
    np.testing.assert_array_equal(special, [1, 0, 0, 0, np.nan])


def test_log1p():
    x = np.concatenate([MAGNITUDES, -MAGNITUDES[MAGNITUDES < 1], np.float32([EPSILON / 2 - 1])])
    np.testing.assert_allclose(evaluate("log1p", x), np.log1p(x, dtype=np.float64), 2 * EPSILON)
    special = evaluate("log1p", [-0.0, -1, -2, -np.inf, np.inf, np.nan])
    np.testing.assert_array_equal(special, [0, -np.inf, np.nan, np.nan, np.inf, np.nan])
    assert np.signbit(special[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_error_of_a_product_is_exact_on_a_cpu_without_fma(dtype):
    x = np.random.default_rng(0).standard_normal(200).astype(dtype)
    prelude = "#undef __FMA__\n#define ERROR(x) fma(x, x, -(x * x))\n#define PLUS(x) fma(x, x, x)"
    exact = [Fraction(float(one)) ** 2 - Fraction(float(one * one)) for one in x]
    assert evaluate("ERROR", x, dtype, prelude).tolist() == exact
    special = evaluate("PLUS", [2, np.finfo(dtype).max, np.inf, np.nan], dtype, prelude)
    np.testing.assert_array_equal(special, [6, np.inf, np.inf, np.nan])
