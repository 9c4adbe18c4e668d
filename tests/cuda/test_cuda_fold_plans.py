"""The schedules of CUDA scans, reductions and maps, and that each compiles. Needs no GPU."""

import itertools
import re

import numpy as np
import pytest

import xscan
import xscan_cuda
from tests.cuda.devices import AMPERE, HOPPER, TURING
from tests.cuda.fold_cases import CASES, STRIPS
from xscan import dispatch
from xscan.conformance.layouts import Placed
from xscan.conformance.target import Target
from xscan.contract import Spec, StridedPlan, Traits
from xscan.contract.arrays import describe_strided
from xscan.contract.strided import dense
from xscan.frontend import calls
from xscan_cuda import compiler, runtime
from xscan_cuda.fold import launch
from xscan_cuda.groups import index
from xscan_cuda.memory import CupyMemory

DEVICES = {"sm_75": TURING, "sm_80": AMPERE, "sm_90a": HOPPER}


class StandIn:
    """An array with no memory."""

    def __init__(self, spec):
        self.spec = spec


class Planner:
    """Plans CUDA kernels for stand-ins, and runs nothing."""

    library = "stand-in"

    def __init__(self):
        self.device, self.kernels = DEVICES["sm_90a"], []

    def describe(self, x):
        return x.spec

    def peek(self, x):
        return None

    def traits(self, device):
        return Traits("cuda")

    def plan(self, problem):
        return StridedPlan(problem, xscan_cuda.kernels, CupyMemory(0))


@pytest.fixture
def planner(monkeypatch):
    planner = Planner()

    def recorded(*arguments, **options):
        planner.kernels.append(runtime.Kernel(*arguments, **options))
        return planner.kernels[-1]

    monkeypatch.setattr(launch, "Kernel", recorded)
    monkeypatch.setattr(index, "Kernel", recorded)
    monkeypatch.setattr(runtime, "device", lambda ordinal: planner.device)
    monkeypatch.setitem(dispatch.adapters, StandIn, planner)
    yield planner
    calls._prepare.cache_clear()


class Describer(Target):
    """Puts arrays nowhere, but lays them out as a device would."""

    def __init__(self):
        self.adapter = dispatch.adapters[StandIn]
        super().__init__(dispatch.load("numpy"), lambda function: None)
        self.host = Target(self.backend, self.note)

    def put(self, argument):
        if not isinstance(argument, np.ndarray | Placed):
            return super().put(argument)
        x = self.host.put(argument)
        return StandIn(describe_strided(x, 0, x.ctypes.data))


def array(*shape):
    return StandIn(dense(Spec(shape, "float32", 0)))


def tiles(explanation):
    """Return the number and the size of the first pass's tiles."""
    found = re.match(r"([\d,]+) tiles of (\d+) x (\d+) steps x (\d+)", explanation.schedule)
    count, *sides = (int(number.replace(",", "")) for number in found.groups())
    return count, np.prod(sides)


@pytest.mark.parametrize("name", CASES)
def test_each_case_reaches_its_schedule(planner, name):
    explanation = CASES[name].explain(Describer())
    assert CASES[name].schedule in explanation.schedule
    assert explanation.copies == 0


@pytest.mark.parametrize("name", STRIPS)
def test_strips_need_no_scratch_and_compile(planner, few_strips, name):
    pytest.importorskip("cuda.bindings.nvrtc")
    explanation = STRIPS[name].explain(Describer())
    assert STRIPS[name].schedule in explanation.schedule
    assert explanation.scratch_bytes == 0
    assert compiler.compile_source(planner.kernels[0].source, "compute_75")[0]


@pytest.mark.parametrize("chip", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_each_schedule_compiles_and_fits(planner, name, chip):
    pytest.importorskip("cuda.bindings.nvrtc")
    planner.device = DEVICES[chip]
    CASES[name].explain(Describer())
    # Groups have several kernels, of which the tiles' or the sort's is the largest.
    kernel = next((k for k in planner.kernels if k.name not in ("move", "bound_tiles")), None)
    options = (*kernel.options, "--ptxas-options=-v")
    module, log = compiler.compile_source(kernel.source, chip, options)
    assert kernel.name.encode() in module
    static = sum(map(int, re.findall(r"(\d+) bytes smem", log)))
    assert static + kernel.shared_bytes <= planner.device.shared_bytes


@pytest.mark.parametrize("function", [xscan.cumulative_sum, xscan.cumulative_prod, xscan.argmax])
def test_no_shape_wastes_a_tile_or_much_scratch(planner, function):
    total = 1 << 28
    for power, odd, axis in itertools.product(range(1, 29), (0, 1), (0, 1)):
        length = (1 << power) - odd * (power > 1)
        shape = (length, total // length)[:: 1 - 2 * axis]
        explanation = xscan.explain(function, array(*shape), axis=axis)
        count, slots = tiles(explanation)
        assert count * slots <= 2 * total, shape
        assert explanation.scratch_bytes <= 0.02 * 4 * total, shape


def test_kernels_are_not_keyed_on_a_length(planner):
    lengths = (100_000, 123_456, 1 << 33)
    assert len({xscan.explain(xscan.cumulative_sum, array(n)).source for n in lengths}) == 1


def test_a_long_function_compiles_in_parts(planner, short_parts):
    pytest.importorskip("cuda.bindings.nvrtc")
    CASES["a heavy reduction"].explain(Describer())
    kernel = planner.kernels[0]
    ptx, _ = compiler.compile_source(kernel.source, "compute_75", kernel.options)
    assert len(set(re.findall(rb"combine_\d+", ptx))) > 10


def test_every_kernel_of_a_grouping_compiles(planner):
    pytest.importorskip("cuda.bindings.nvrtc")
    for name in ("sorted positions", "long windows down columns"):
        CASES[name].explain(Describer())
    for source in {kernel.source for kernel in planner.kernels}:
        assert compiler.compile_source(source, "compute_75")[0]
