"""The planner of each layer, of its step and of its backward pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

from xscan.contract import Launch
from xscan_numpy.layers import forward
from xscan_numpy.layers.backward import Adjoint
from xscan_numpy.layers.causal_conv import CAUSAL_CONV
from xscan_numpy.layers.delta_rule import DELTA_RULE
from xscan_numpy.layers.selective_scan import SELECTIVE_SCAN
from xscan_numpy.layers.ssd import SSD


def _planners(name: str, adjoint: Adjoint) -> dict[str, Callable[[Any], Launch]]:
    run = partial(forward.plan, adjoint.layer)
    return {name: run, f"{name}_step": run, f"{name}_backward": adjoint.plan}


PLANNERS = {
    **_planners("causal_conv", CAUSAL_CONV),
    **_planners("gated_delta_rule", DELTA_RULE),
    **_planners("selective_scan", SELECTIVE_SCAN),
    **_planners("ssd", SSD),
}
