"""Each schedule of CUDA scans and reductions, on a GPU. Small enough for compute-sanitizer."""

import numpy as np
import pytest

from tests.cuda.fold_cases import CASES, STRIPS
from xscan import Offsets
from xscan_cuda.fold import direct


@pytest.mark.parametrize("name", CASES)
def test_each_schedule(cuda, name):
    CASES[name].check(cuda)


@pytest.mark.parametrize("name", CASES)
def test_each_schedule_as_on_the_oldest_gpus(cuda, pretend, name):
    pretend(architecture=75, shared_bytes=64 * 1024)
    CASES[name].check(cuda)


@pytest.mark.parametrize("name", STRIPS)
def test_blocks_that_walk_down_strips(cuda, few_strips, name):
    STRIPS[name].check(cuda)


@pytest.mark.parametrize("name", ["a heavy gradient", "40 axes, mapped", "a ragged map"])
def test_offsets_of_64_bits(cuda, monkeypatch, name):
    monkeypatch.setattr(direct, "_NARROW", 0)
    CASES[name].check(cuda)


@pytest.mark.parametrize("name", ["a heavy gradient", "a heavy reduction", "a small map"])
def test_functions_cut_into_parts(cuda, short_parts, name):
    CASES[name].check(cuda)


@pytest.mark.parametrize("function", ["sum", "cumulative_sum"])
def test_wild_offsets_stay_inside_the_arrays(cuda, function):
    offsets = np.random.default_rng(0).integers(-30_000, 100_000, 20_001)
    offsets[::7], offsets[3::7] = np.iinfo("int64").max, np.iinfo("int64").min
    size = 20_000 if function == "sum" else 70_000
    x, guarded = cuda.put((np.ones(70_000, "f"), np.full(3 * size, -1, "f")))
    cuda.call(function, x, by=Offsets(cuda.put(offsets)), out=guarded[size:-size])
    before, _, after = cuda.get(guarded).reshape(3, size)
    assert (before == -1).all()
    assert (after == -1).all()
