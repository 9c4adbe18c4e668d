"""The causal convolution on CUDA. Planning is a pure function of a problem and a `Device`."""

import struct
from enum import IntEnum
from typing import Any, NamedTuple

from xscan.contract import Launch, UnsupportedError
from xscan.contract.rounding import ceil_div
from xscan.layers.causal_conv.problem import CausalConvProblem
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda import runtime
from xscan_cuda.layers.launch import WARP, LayerLaunch, Pass
from xscan_cuda.layers.operands import Operands

_WIDEST = 128
"""Wide windows are in local memory, which the driver reserves for as many threads as could run."""
_USUAL_WIDTH = 4
_FEWEST_TOKENS = 8
"""One such tile holds all that a run of the usual width needs of the run before it."""


class Axis(IntEnum):
    """As in tile.cuh."""

    NONE, TIME, CHANNEL = range(3)


class Policy(NamedTuple):
    """How threads share the tokens and the channels: see walk.cuh."""

    channels: int
    tokens: int
    run: int
    lanes: int
    threads: int = 128
    blocks: int = 4
    """How many should fit on a multiprocessor."""
    prefetch: bool = False
    """Whether to fetch a tile while working on the one before."""
    abreast: int = 1


class Plain(NamedTuple):
    """The policy of a kernel that has nothing else to tune."""

    threads: int = 256


# For half types and the usual width, by whether an input has time as its contiguous axis.
FORWARD = {False: Policy(4, 8, 64, 32, prefetch=True), True: Policy(4, 16, 32, 16, abreast=2)}
BACKWARD = {False: Policy(2, 16, 128, 64), True: Policy(2, 16, 32, 16, abreast=2)}


class Layer(Operands):
    """The `Layer` of layer.cuh."""

    def __init__(self, problem: CausalConvProblem) -> None:
        sizes = dict(problem.axes)
        if sizes["W"] > _WIDEST:
            raise UnsupportedError(f"a window of {sizes['W']} tokens is too wide for a thread")
        super().__init__(problem)
        self.types += f"constexpr i64 ALL_CHANNELS = {sizes['E']};\n"
        self.types += f"constexpr int WIDTH = {sizes['W']};\n"
        self.types += f"constexpr bool SILU = {problem.silu:d};\n"

    def axis(self, name: str, policy: Policy) -> Axis:
        """Return the axis along which a thread can move an array in vectors."""
        if self.is_aligned(name, 2, policy.channels):
            return Axis.CHANNEL
        return Axis.TIME if self.is_aligned(name, 1, policy.tokens) else Axis.NONE

    def has_dense_weights(self, channels: int) -> bool:
        """Return whether the weights of this many channels make whole, aligned vectors."""
        weight, width = self.specs["weight"], self.axes["W"]
        size = channels * width * ITEMSIZE[weight.dtype]
        dense = self.strides["weight"][:2] == (width, 1)
        return dense and size in (4, 8, 16, 32, 64) and weight.alignment >= min(size, 16)


def plan(problem: CausalConvProblem, device: runtime.Device | None = None) -> Launch:
    """Schedule a layer."""
    layer, device = Layer(problem), device or runtime.device(problem.device)
    walk, _, schedule = _walk(layer, device, "causal_conv", "forward", FORWARD, "x")
    return LayerLaunch(layer, [walk], schedule)


def plan_step(problem: CausalConvProblem, device: runtime.Device | None = None) -> Launch:
    """Schedule one token."""
    layer, device = Layer(problem), device or runtime.device(problem.device)
    kernel = layer.kernel("causal_conv_step", "causal_conv/step.cu", device, Plain())
    blocks = ceil_div(layer.axes["b"] * layer.axes["E"], kernel.threads)
    schedule = f"step: a thread for each channel, {blocks:,} blocks"
    return LayerLaunch(layer, [Pass(kernel, blocks)], schedule)


def plan_backward(problem: CausalConvProblem, device: runtime.Device | None = None) -> Launch:
    """Schedule one pass over `x` and `dy`, and then the sums for the weights."""
    layer, device = Layer(problem), device or runtime.device(problem.device)
    walk, rows, schedule = _walk(
        layer, device, "causal_conv_backward", "backward", BACKWARD, "x", "dy"
    )
    totals = layer.kernel("causal_conv_totals", "causal_conv/totals.cu", device, Plain())
    channels, taps, members = layer.axes["E"], layer.axes["W"] + 1, struct.pack("q", rows)
    passes = walk._replace(members=members), Pass(totals, taps * ceil_div(channels, WARP), members)
    return LayerLaunch(layer, passes, schedule, [rows * taps * channels * ITEMSIZE[layer.real]])


def _walk(
    layer: Layer,
    device: runtime.Device,
    name: str,
    file: str,
    policies: dict[bool, Policy],
    *inputs: str,
) -> tuple[Pass, int, str]:
    """Return a kernel's pass, how many of its blocks share a channel, and their description."""
    policy = _fit(layer, policies, inputs)
    layouts: dict[str, Any] = {f"{each.upper()}_AXIS": layer.axis(each, policy) for each in inputs}
    layouts["DENSE_WEIGHTS"] = layer.has_dense_weights(policy.channels)
    kernel = layer.kernel(name, f"causal_conv/{file}.cu", device, policy, **layouts)
    rows = ceil_div(layer.pieces(policy.run), policy.threads // policy.lanes)
    blocks = rows * ceil_div(layer.axes["E"], policy.lanes * policy.channels)
    schedule = (
        f"each thread slides {policy.channels} channels along {policy.run} tokens, "
        f"{blocks:,} blocks"
    )
    return Pass(kernel, blocks), rows, schedule


def _fit(layer: Layer, policies: dict[bool, Policy], inputs: tuple[str, ...]) -> Policy:
    """Narrow a policy for wider types and windows, and for channels that it does not divide."""
    by_time = any(layer.is_by_time(name, 2) for name in inputs)
    channels, tokens, run, lanes, *_ = policy = policies[by_time]
    E, W = layer.axes["E"], layer.axes["W"]
    halves = max(ITEMSIZE[layer.specs[name].dtype] for name in inputs) // 2
    tokens = max(tokens // halves, _FEWEST_TOKENS)
    if by_time:  # Memory is read fastest if a block's runs are short, and so in flight together.
        run = max(run // halves, tokens)
    room = channels * _USUAL_WIDTH * 4 // (W * ITEMSIZE[layer.real])
    while channels > 1 and (E % channels or channels > room):
        channels //= 2
    while lanes > 1 and lanes // 2 * channels >= E:
        lanes //= 2
    while run < 4 * W:
        run *= 2
    return policy._replace(channels=channels, tokens=tokens, run=run, lanes=lanes)
