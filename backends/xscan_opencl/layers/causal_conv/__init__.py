"""The planner of the causal convolution and its step."""

from xscan.contract import Spec, element_strides
from xscan.contract.rounding import ceil_div
from xscan.layers.causal_conv.problem import CausalConvProblem
from xscan.operators.dtypes import ITEMSIZE
from xscan_opencl.device import Limits
from xscan_opencl.launch import Plan
from xscan_opencl.layers.layer import is_packed
from xscan_opencl.layers.tile import Shape, Tiling, plan_tiles

TILINGS = {  # By (on a CPU, for one token). A device with lower limits gets a part of one.
    (False, False): Tiling(width=4, bands=32, rows=8, splits=4, tokens=32),
    (False, True): Tiling(width=4, bands=64, rows=1, splits=1, tokens=1),
    (True, False): Tiling(width=16, bands=8, rows=32, splits=1, tokens=32),
    (True, True): Tiling(width=16, bands=8, rows=1, splits=1, tokens=1),
}
BY_TIME = Tiling(width=4, bands=8, rows=4, splits=16, tokens=64)
"""For a GPU, where the tokens of `x` are closer together than its channels."""
_STEP_ITEMS = 256
_STEP_WIDTH = 32
"""The widest window that an item of step.cl holds."""

_ARRANGED = {"b L E": "b L 1 E", "E W": "1 W 1 E", "E": "1 1 1 E", "rows E W-1": "rows W-1 1 E"}


def plan(problem: CausalConvProblem, limits: Limits) -> Plan:
    """Give a work-group some channels of some tokens."""
    sizes = dict(problem.axes)
    shape = Shape.of(problem, heads=1, channels=sizes["E"], size=sizes["W"] - 1)
    options = [problem.silu]
    if problem.step and not limits.cpu and sizes["W"] <= _STEP_WIDTH:
        tiling = Tiling(1, min(_STEP_ITEMS, limits.group_size), rows=1, splits=1, tokens=1)
        name, file = "causal_conv_step", "causal_conv/step.cl"
        return plan_tiles(problem, limits, name, _ARRANGED, shape, tiling, options, file=file)
    x = problem.operands[0]
    assert isinstance(x, Spec)
    *_, time, channel = map(abs, element_strides(x))
    tiling = fit(shape, ITEMSIZE[problem.real], limits, by_time=0 < time < channel)
    if is_packed(problem) and shape.sequences:
        tiles = shape.sequences + shape.length // tiling.tokens
    else:
        tiles = shape.sequences * ceil_div(shape.length or 1, tiling.tokens)
    return plan_tiles(
        problem, limits, "causal_conv", _ARRANGED, shape, tiling, options, tiles=tiles
    )


def fit(shape: Shape, itemsize: int, limits: Limits, *, by_time: bool = False) -> Tiling:
    """Return a tiling within the device's limits."""
    found = BY_TIME if by_time and not limits.cpu else TILINGS[limits.cpu, shape.length <= 1]
    while (
        found.items(limits) > limits.group_size or local_bytes(found, itemsize) > limits.local_bytes
    ):
        if found.bands > found.splits:
            found = found._replace(bands=found.bands // 2)
        else:
            found = found._replace(splits=found.splits // 2, tokens=found.tokens // 2)
    return found


def local_bytes(tiling: Tiling, itemsize: int) -> int:
    """Return the size of the kernel's `Tile`."""
    return (tiling.tokens + 8) * tiling.padded(tiling.channels) * itemsize
