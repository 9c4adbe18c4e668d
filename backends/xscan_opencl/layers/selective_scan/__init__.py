"""The planner of the selective scan and its step."""

from xscan.layers.selective_scan.problem import SelectiveScanProblem
from xscan.operators.dtypes import ITEMSIZE
from xscan_opencl.device import Limits
from xscan_opencl.launch import Plan
from xscan_opencl.layers.state import Policy, fit
from xscan_opencl.layers.tile import Shape, plan_tiles

POLICIES = {  # By (on a CPU, bytes of a real).
    (False, 4): Policy(width=2, bands=16, splits=16, tokens=16, rows=4, held=32, busy=256),
    (False, 8): Policy(width=2, bands=16, splits=16, tokens=8, rows=4, held=16, busy=256),
    (True, 4): Policy(width=16, bands=8, splits=1, tokens=16, rows=64, held=8192),
    (True, 8): Policy(width=8, bands=8, splits=1, tokens=16, rows=64, held=4096),
}

_ARRANGED = {"b L E": "b L 1 E", "E N": "1 N 1 E", "E": "1 1 1 E", "rows E N": "rows N 1 E"}


def plan(problem: SelectiveScanProblem, limits: Limits) -> Plan:
    """Give a work-group some of the channels that share `B` and `C`."""
    sizes = dict(problem.axes)
    shape = Shape.of(problem, heads=sizes["G"], channels=sizes["E"] // sizes["G"], size=sizes["N"])
    itemsize = ITEMSIZE[problem.real]
    tiling = fit(shape, POLICIES[limits.cpu, itemsize], itemsize, limits)
    options, whole = [problem.softplus], shape.channels % 4 == 0
    return plan_tiles(
        problem, limits, "selective_scan", _ARRANGED, shape, tiling, options, whole_quads=whole
    )
