"""SSD's schedules, and a GPU's kernels on whatever device is here."""

import itertools

import numpy as np
import pytest

import xscan
from tests.opencl import ssd_cases
from tests.opencl.fold_cases import H100, pretending
from xscan.conformance.layers import SSD
from xscan.layers.ssd.problem import SSDSizes
from xscan_opencl.layers.ssd import recurrent

LIMITS = [
    H100,
    H100._replace(group_size=256, local_bytes=32 << 10),
    H100._replace(group_size=100, local_bytes=16 << 10),
    H100._replace(cpu=True, compute_units=2, group_size=4096, local_bytes=512 << 10),
    H100._replace(cpu=True, group_size=1, local_bytes=32 << 10),
]


@pytest.fixture(scope="module")
def gpu():
    with pretending(H100) as queue:
        yield queue


@pytest.mark.parametrize("limits", LIMITS)
def test_schedules_fit_the_device(limits):
    for P, N, itemsize in itertools.product((1, 24, 64, 1000), (0, 1, 129, 256, 10**5), (4, 8)):
        sizes = SSDSizes(2, 5000, 3, P, 1, N, 2)
        if tiling := recurrent.tiling(sizes, itemsize, limits):
            assert tiling.items <= limits.group_size
            assert tiling.local_bytes(itemsize) <= limits.local_bytes
            assert tiling.splits * tiling.columns >= N
            assert tiling.blocks(sizes) * tiling.bands * tiling.rows >= 2 * 3 * P
        else:
            assert N > 256 or limits.group_size == 1


@pytest.mark.parametrize(
    ("b", "L", "H", "cut"), [(8, 2048, 80, False), (1, 65536, 32, True), (1, 100, 32, False)]
)
def test_only_a_few_long_sequences_are_cut(b, L, H, cut):
    sizes = SSDSizes(b, L, H, 64, 1, 128, b)
    assert (recurrent.spans(sizes, recurrent.tiling(sizes, 4, H100), 4, H100) > 1) == cut


@pytest.mark.parametrize("name", ssd_cases.CASES)
def test_each_kernel(gpu, name):
    ssd_cases.CASES[name](gpu)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_full_sized_head(gpu, dtype):
    arguments = SSD.sample(1, 70, 2, 64, 1, 128, dtype=dtype, extras="D softplus")
    SSD.assert_right(ssd_cases.run(gpu, xscan.ssd, arguments), arguments)


def test_a_state_too_wide_for_local_memory(gpu):
    ssd_cases.whole_sequences(gpu, 2, 20_000, schedule="global memory")


def test_a_nan_does_not_get_past_an_infinite_decay(gpu):
    arguments = ssd_cases.packed([0, 1000], 9, 20)
    arguments["log_decay"][0, 300] = -np.inf
    clean = ssd_cases.run(gpu, xscan.ssd, arguments, "spans")
    arguments["x"][0, 298] = arguments["log_decay"][0, 299] = np.nan
    y, state = ssd_cases.run(gpu, xscan.ssd, arguments)
    assert np.isnan(y[0, 298:300]).all()
    np.testing.assert_array_equal(y[0, 300:], clean[0][0, 300:])
    np.testing.assert_array_equal(state, clean[1])


@pytest.mark.parametrize(("length", "growth"), [(1000, 3), (6, 100), (6, np.inf)])
@pytest.mark.parametrize("state_size", [20, 5000], ids=["registers", "global memory"])
def test_growth_times_nothing(gpu, length, growth, state_size):
    arguments = SSD.sample(1, length, 1, 1, 1, state_size, extras="log_decay")
    arguments["x"][:, :-1], arguments["log_decay"][:] = 0, 0
    results = ssd_cases.run(gpu, xscan.ssd, arguments)
    arguments["log_decay"][:] = growth
    for grown, right in zip(ssd_cases.run(gpu, xscan.ssd, arguments), results, strict=True):
        np.testing.assert_allclose(grown, right, rtol=1e-4, atol=1e-6, equal_nan=False)


def test_a_growth_too_large_for_float32_meets_a_small_state(gpu):
    arguments = SSD.sample(1, 1, 1, 1, 1, 20, extras="log_decay initial_state")
    arguments["initial_state"] *= np.float32(1e-30)
    arguments["log_decay"][:] = 99
    SSD.assert_right(ssd_cases.run(gpu, xscan.ssd, arguments), arguments)


@pytest.mark.parametrize(
    ("dtype", "value", "rounded"),
    [("float16", 65519.999, 65504), ("bfloat16", 1 + 2**-8 + 2**-40, 1 + 2**-7)],
)
def test_a_half_state_is_rounded_once(gpu, dtype, value, rounded):
    one, state = np.ones((1, 1, 1)), np.zeros((1, 1, 1, 1), dtype)
    arguments = {"x": -value * one, "dt": one[0], "A": one[0, 0], "B": one, "C": one}
    _, state = ssd_cases.run(gpu, xscan.ssd_step, arguments | {"state": state, "inplace": True})
    assert state.item() == -rounded
