"""The SSD layer and its decoding step."""

from xscan.layers.ssd.problem import SSDProblem
from xscan_opencl.device import Limits
from xscan_opencl.launch import Plan
from xscan_opencl.layers.ssd import recurrent, rows


def plan(problem: SSDProblem, limits: Limits) -> Plan:
    """Keep the state in registers, if there is a sequence to go through and the rows fit."""
    return (not problem.step and recurrent.plan(problem, limits)) or rows.plan(problem, limits)
