"""Each function once or twice: `-k smoke` is the short pass for a slow or an unusual machine."""

import pytest

from xscan.conformance import layer, samples
from xscan.conformance.checks import check, check_order, check_recurrence, check_segsum
from xscan.conformance.test_ssd_step import check_step, one_token

SHAPE = (300, 1100)
"""Enough for several threads or work-groups along either axis."""

EITHER_AXIS = pytest.mark.parametrize("axis", [0, 1])


@EITHER_AXIS
@pytest.mark.parametrize("function", samples.SCANS + samples.REDUCTIONS)
def test_built_in(target, function, axis):
    check(target, function, samples.suited(function, SHAPE), axis=axis)


@pytest.mark.parametrize("dtype", ["int8", "float16", "bfloat16", "float64", "complex64"])
def test_other_types(target, dtype):
    check(target, "cumulative_sum", samples.values((50_021,), dtype))


@EITHER_AXIS
def test_linear_recurrence(target, axis):
    check_recurrence(target, samples.decays(SHAPE), samples.values(SHAPE), axis=axis)


def test_segsum(target):
    check_segsum(target, samples.values((3, 20)))


@pytest.mark.parametrize("function", ["associative_scan", "associative_reduce"])
def test_a_users_operator(target, function):
    check_order(target, function, samples.maps(SHAPE), axis=1)


@pytest.mark.parametrize("extras", ["", layer.EVERYTHING], ids=["plain", "everything"])
def test_ssd(target, extras):
    layer.check(target, layer.sample(extras=extras))


def test_ssd_step(target):
    check_step(target, one_token())
