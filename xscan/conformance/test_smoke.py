"""Each function once or twice: `-k smoke` is the short pass for a slow or an unusual machine."""

import pytest

from xscan.conformance import groups, samples
from xscan.conformance.checks import (
    assert_equal,
    check,
    check_order,
    check_recurrence,
    check_segsum,
)
from xscan.conformance.layers import EVERY_LAYER
from xscan.conformance.test_groups import GROUPINGS, LENGTH
from xscan.conformance.test_layer_steps import check_step
from xscan.conformance.test_missing import assert_close, gappy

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


@pytest.mark.parametrize("by", GROUPINGS.values(), ids=GROUPINGS)
@pytest.mark.parametrize(("function", "options"), [("sum", {}), ("std", {"skipna": True})], ids=str)
def test_groupings(target, function, options, by):
    x = gappy((3, LENGTH), 0.2 if options else 0)
    y = target.run(function, x, axis=1, by=by, **options)
    assert_close(y, groups.reduce(function, x, axis=1, by=by, **options))


@pytest.mark.parametrize("function", ["var", "count_nonzero", "any", "all"])
def test_other_reductions(target, function):
    x = samples.values((3, LENGTH)).round()
    assert_close(target.run(function, x, axis=1), groups.reduce(function, x, axis=1))


@pytest.mark.parametrize("function", ["cumulative_argmax", "cumulative_argmin", "fill_forward"])
def test_other_scans(target, function):
    x = gappy((3, LENGTH), 0.02)
    assert_close(target.run(function, x, axis=1), groups.scan(function, x, axis=1))


def test_map(target):
    x, y = samples.values(SHAPE), samples.values(SHAPE[1:])
    assert_equal(target.run("map", lambda x, y: x - y, x, y), x - y)


def test_segsum(target):
    check_segsum(target, samples.values((3, 20)))


@pytest.mark.parametrize("function", ["associative_scan", "associative_reduce"])
def test_a_users_operator(target, function):
    check_order(target, function, samples.maps(SHAPE), axis=1)


@EVERY_LAYER
def test_layer(target, layer):
    layer.check(target, layer.sample())
    layer.check(target, layer.full())


@EVERY_LAYER
def test_step(target, layer):
    check_step(target, layer, layer.full(L=1))
