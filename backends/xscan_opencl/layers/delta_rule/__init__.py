"""The planner of the gated delta rule and its step."""

from xscan.layers.delta_rule.problem import NORM_FLOOR, DeltaRuleProblem
from xscan.operators.dtypes import ITEMSIZE
from xscan_opencl.device import Limits
from xscan_opencl.launch import Plan
from xscan_opencl.layers.state import Policy, fit
from xscan_opencl.layers.tile import Shape, plan_tiles

POLICIES = {  # By (on a CPU, bytes of a real).
    (False, 4): Policy(width=4, bands=16, splits=16, tokens=8, rows=16, held=64, busy=128),
    (False, 8): Policy(width=2, bands=16, splits=16, tokens=8, rows=16, held=32, busy=128),
    (True, 4): Policy(width=16, bands=8, splits=1, tokens=16, rows=128, held=16384),
    (True, 8): Policy(width=8, bands=8, splits=1, tokens=16, rows=128, held=8192),
}

_ARRANGED = {"rows H K V": "rows K H V"}


def plan(problem: DeltaRuleProblem, limits: Limits) -> Plan:
    """Give a work-group some columns of one head's state."""
    sizes = dict(problem.axes)
    shape = Shape.of(problem, heads=sizes["H"], channels=sizes["V"], size=sizes["K"])
    itemsize = ITEMSIZE[problem.real]
    tiling = fit(shape, POLICIES[limits.cpu, itemsize], itemsize, limits)
    options = (sizes["H"] // sizes["G"], problem.normalize), (problem.scale, NORM_FLOOR)
    return plan_tiles(problem, limits, "delta_rule", _ARRANGED, shape, tiling, *options)
