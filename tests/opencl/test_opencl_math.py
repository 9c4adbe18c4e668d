"""The functions that the kernels spell out for themselves, over their whole domains."""

import numpy as np

from tests.opencl.fold_cases import put
from xscan_opencl.device import default_queue, device_of
from xscan_opencl.runtime import Kernel, enqueue, read

MAGNITUDES = np.geomspace(1e-37, 3e38, 200_001, dtype=np.float32)
EPSILON = np.finfo(np.float32).eps


def evaluate(function, x):
    queue = default_queue()
    device, there = device_of(queue), put(queue, np.array(x, np.float32))
    source = f"""#define CPU {int(device.limits.cpu)}
        {read("types.cl", "math.cl")}
        kernel void map(global float* x) {{ x += get_global_id(0); *x = {function}(*x); }}"""
    enqueue(queue, [(Kernel(source, "map", device, 1), there.size, [there.base_data])], [], [there])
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
