"""Each schedule of CUDA scans and reductions, on a GPU. Small enough for compute-sanitizer."""

import pytest

from tests.cuda.fold_cases import CASES
from xscan_cuda.fold import direct


@pytest.mark.parametrize("name", CASES)
def test_each_schedule(cuda, name):
    CASES[name].check(cuda)


@pytest.mark.parametrize("name", CASES)
def test_each_schedule_as_on_the_oldest_gpus(cuda, pretend, name):
    pretend(architecture=75, shared_bytes=64 * 1024)
    CASES[name].check(cuda)


@pytest.mark.parametrize("name", ["a heavy gradient", "40 axes, mapped", "a ragged map"])
def test_offsets_of_64_bits(cuda, monkeypatch, name):
    monkeypatch.setattr(direct, "_NARROW", 0)
    CASES[name].check(cuda)


@pytest.mark.parametrize("name", ["a heavy gradient", "a heavy reduction", "a small map"])
def test_functions_cut_into_parts(cuda, short_parts, name):
    CASES[name].check(cuda)
