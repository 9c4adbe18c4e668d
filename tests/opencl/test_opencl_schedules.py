"""Schedules: their promises without a device, and their results with made-up limits."""

from math import prod

import numpy as np
import pytest

import xscan
from tests.opencl.fold_cases import (
    CASES,
    FULL_SIZE_CASES,
    H100,
    TOY_CPU,
    TOY_GPU,
    TOY_TUNING,
    assert_equal,
    integers,
    pretending,
    put,
)
from xscan.contract import Position, ReduceProblem, ScanProblem, Spec, View
from xscan.contract.geometry import reduce_geometry, scan_geometry
from xscan.contract.strided import dense
from xscan.frontend.function import REGISTRY
from xscan.operators.recipe import Feed, build
from xscan_opencl.fold.program import step
from xscan_opencl.fold.schedule import schedule_for
from xscan_opencl.fold.tiled import POLICY

FLOAT, INDEX = Feed("float32", "float32"), Feed("int64", "int64")
SUM = build(REGISTRY["sum"].recipe, (FLOAT,), ("float32",))
PROD = build(REGISTRY["prod"].recipe, (FLOAT,), ("float32",))
ARGMAX = build(REGISTRY["argmax"].recipe, (FLOAT, INDEX), ("int64",))
SMALL_GPU = H100._replace(compute_units=8, group_size=64, local_bytes=16 << 10)
WORKSTATION = H100._replace(cpu=True, compute_units=32)

SWEEP = [
    (shape, axis)
    for length in (2, 3, 33, 1000, 4097, 131101, 1 << 22, (1 << 28) - 1)
    for lines in [(1 << 28) // length]
    for shape, axis in [
        ((lines, length), 1),
        ((length, lines), 0),
        ((-(-lines // 3), length, 3), 1),
    ]
] + [(((1 << 34) + 1,), 0), ((309504, 1, 16384), 1)]


def scan(shape, axis, limits=H100, operator=SUM):
    x = dense(Spec(shape, "float32"))
    problem = ScanProblem(
        function="scan",
        operands=(x,),
        results=(x,),
        operator=operator,
        shape=shape,
        inputs=(View(0, shape),),
        axis=axis,
    )
    return schedule_for(scan_geometry(problem), limits)


def reduction(shape, axes, limits=H100, operator=SUM):
    kept = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    position = Position(tuple(int(axis in axes) for axis in range(len(shape))))
    problem = ReduceProblem(
        function="reduce",
        operands=(dense(Spec(shape, "float32")),),
        results=(dense(Spec(kept, operator.outputs[0])),),
        operator=operator,
        shape=shape,
        inputs=(View(0, shape), position)[: len(operator.inputs)],
        axes=axes,
    )
    return schedule_for(reduce_geometry(problem), limits)


def sources(schedule):
    return {step(each, (), schedule.limits).kernel.source for each in schedule.passes}


@pytest.mark.parametrize("limits", [H100, SMALL_GPU, WORKSTATION], ids=["H100", "small", "CPU"])
def test_every_shape_fits_the_device_with_little_scratch(limits):
    for shape, axis in SWEEP:
        for schedule in (
            scan(shape, axis, limits),
            scan(shape, axis, limits, PROD),
            reduction(shape, (axis,), limits),
            reduction(shape, (axis,), limits, ARGMAX),
        ):
            assert schedule.scratch_bytes < 0.02 * 4 * prod(shape)
            for each in schedule.passes:
                assert each.tiling.group_size <= limits.group_size
                assert each.groups < 2**31


def test_every_large_shape_fills_a_gpu_with_short_serial_chains():
    for shape, axis in SWEEP:
        for schedule in (scan(shape, axis), reduction(shape, (axis,))):
            assert schedule.passes[0].groups >= 2 * H100.compute_units
            for each in schedule.passes:
                assert each.tiling.span <= POLICY.chain**2 * each.tiling.constants["STEPS"]


@pytest.mark.parametrize(
    ("shape", "axis"), [((65536, 4096), 1), ((1 << 23, 32), 1), ((256, 1024, 1024), 1)]
)
def test_many_lines_are_read_once(shape, axis):
    assert len(scan(shape, axis).passes) == 1


def test_a_cpu_splits_a_scan_only_if_that_employs_many_more_cores():
    assert len(scan((1 << 23,), 0, WORKSTATION._replace(compute_units=2)).passes) == 1
    assert scan((1 << 23,), 0, WORKSTATION).passes[-1].groups == WORKSTATION.compute_units


def test_a_free_reduction_takes_a_long_axis_first():
    shape = (1 << 16, 64, 2)
    assert reduction(shape, (0, 2)).scratch_bytes < 0.02 * 4 * prod(shape)


@pytest.mark.parametrize("limits", [H100, WORKSTATION], ids=["GPU", "CPU"])
def test_small_problems_share_one_kernel(limits):
    shapes = [((1,), 0), ((1024,), 0), ((5, 7), 0), ((5, 7), 1), ((3, 900, 4), 1), ((16000,), 0)]
    assert len(set().union(*(sources(scan(*case, limits)) for case in shapes))) == 1


def test_kernels_are_not_keyed_on_a_length():
    assert sources(scan((5000, 3000), 1)) == sources(scan((7001, 3571), 1))


# Oclgrind runs every case. These two take PoCL longest to compile.
@pytest.mark.parametrize(
    "case", [case for case in CASES if case not in ("segments", "few columns")]
)
def test_gpu_schedule(case):
    with pretending(TOY_GPU, **TOY_TUNING) as queue:
        CASES[case](queue)


@pytest.mark.parametrize("case", FULL_SIZE_CASES)
def test_gpu_schedule_at_full_size(case):
    with pretending(H100, small=0) as queue:
        FULL_SIZE_CASES[case](queue)


@pytest.mark.parametrize("case", ["split line", "few columns", "free axes", "large matrices"])
def test_cpu_schedule_on_many_cores(case):
    with pretending(TOY_CPU, **TOY_TUNING) as queue:
        CASES[case](queue)


def test_gpu_schedule_keeps_float32_accurate():
    """The longest span that a group may have, in tiles whose totals would each round away."""
    length = POLICY.chain**2 * POLICY.group_size * POLICY.items
    x = np.full(length, 0.99 * 2.0**-24 * POLICY.chain**2 / length, np.float32)
    x[0] = 1
    with pretending(H100._replace(compute_units=0, float64=False)) as queue:
        assert "scan in 1 x" in xscan.explain(xscan.cumulative_sum, put(queue, x)).schedule
        result = xscan.cumulative_sum(put(queue, x)).get()
    np.testing.assert_allclose(result, x.cumsum(dtype=np.float64), rtol=4e-6)


def test_a_layout_too_large_for_an_argument_goes_in_a_buffer():
    x = integers((9, 5), dtype=np.int64)
    with pretending(TOY_CPU._replace(argument_bytes=64)) as queue:
        assert "#define INDIRECT 1" in xscan.explain(xscan.sum, put(queue, x), axis=0).source
        assert_equal([xscan.sum(put(queue, x), axis=0)], [x.sum(0)])
