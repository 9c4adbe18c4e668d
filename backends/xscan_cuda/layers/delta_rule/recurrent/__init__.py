"""The kernels that follow the delta rule token by token, for any type and GPU."""

from typing import Any, NamedTuple

from xscan.contract import UnsupportedError
from xscan.contract.rounding import ceil_div, round_up
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda.layers.delta_rule.layer import Layer
from xscan_cuda.layers.launch import WARP, LayerLaunch, Pass
from xscan_cuda.runtime import Device

_LARGEST_KEY = 2048
_CHUNK = 64
"""The tokens from one checkpoint to the next."""
_RUN = 4
_STATES = "state", "result", "dresult", "dstate"


class Policy(NamedTuple):
    """How a block holds its slab of a state: see state.cuh and sweep.cuh."""

    rows: int = 16
    columns: int = 4
    lanes: int = 4
    threads: int = 128
    tokens: int = 8
    unroll: int = 4
    blocks: int = 2
    """How many should fit on a multiprocessor."""
    shared_bytes: int = 0

    @property
    def slab(self) -> int:
        """The columns of a block."""
        return self.threads // self.lanes * self.columns


class GradientPolicy(NamedTuple):
    """A warp of gradients.cu takes its share of a chunk through `panel` columns at a time."""

    threads: int
    panel: int
    blocks: int


SEQUENCE, STEP = Policy(), Policy(rows=32, tokens=1)
"""The most rows, columns, threads and tokens, and the fewest lanes."""
GRADIENTS = {"float32": GradientPolicy(256, 16, 2), "float64": GradientPolicy(256, 4, 1)}


def forward(layer: Layer, device: Device) -> LayerLaunch:
    """Schedule a whole sequence."""
    sweep, schedule = _sweep(layer, device, "recurrent", "forward", SEQUENCE, STEP=False)
    return LayerLaunch(layer, [sweep], f"general: {schedule}")


def step(layer: Layer, device: Device) -> LayerLaunch:
    """Schedule one token."""
    sweep, schedule = _sweep(layer, device, "recurrent", "forward", STEP, STEP=True)
    return LayerLaunch(layer, [sweep], f"step: {schedule}")


def backward(layer: Layer, device: Device) -> LayerLaunch:
    """Schedule the sweeps that leave checkpoints, and then the gradients of all chunks at once."""
    sweeps, schedule = _sweep(
        layer, device, "checkpoints", "checkpoints", SEQUENCE, 2, CHUNK=_CHUNK
    )
    file, policy = "delta_rule/recurrent/gradients.cu", GRADIENTS[layer.real]
    kernel = layer.kernel("delta_rule_gradients", file, device, policy, CHUNK=_CHUNK)
    b, L, G, H, K, V = (layer.axes[axis] for axis in "bLGHKV")
    chunks = layer.pieces(_CHUNK)
    numbers = chunks * H * V * round_up(K, _RUN), b * L * H * round_up(V, _RUN), b * L * G * K
    regions = [round_up(count * ITEMSIZE[layer.real], 16) for count in numbers for _ in range(2)]
    schedule = f"general: {schedule}, and a checkpoint every {_CHUNK} tokens"
    return LayerLaunch(layer, [sweeps, Pass(kernel, chunks * G)], schedule, regions)


def _sweep(
    layer: Layer,
    device: Device,
    name: str,
    file: str,
    limits: Policy,
    directions: int = 1,
    **constants: Any,
) -> tuple[Pass, str]:
    K, V = layer.axes["K"], layer.axes["V"]
    sequences = layer.axes["b"] if limits is STEP else layer.sequences
    states = directions * sequences * layer.axes["H"]
    policy = _fit(layer, device, limits, states)
    dense = V % policy.columns == 0 and all(
        layer.is_aligned(state, 3, policy.columns) and (K < 2 or layer.strides[state][2] == V)
        for state in _STATES
        if state in layer.specs
    )
    file = f"delta_rule/recurrent/{file}.cu"
    kernel = layer.kernel(
        f"delta_rule_{name}", file, device, policy, DENSE_STATES=dense, **constants
    )
    blocks = states * ceil_div(V, policy.slab)
    return Pass(kernel, blocks), (
        f"the recurrence in {layer.real}, {policy.rows} x {policy.columns} of a state in each "
        f"thread, {blocks:,} blocks"
    )


def _fit(layer: Layer, device: Device, limits: Policy, states: int) -> Policy:
    """Fit a state into registers and a tile into shared memory, and fill the GPU.

    Raises:
        UnsupportedError: If they do not fit. The layer's Array API form then runs.
    """
    K, V, itemsize = layer.axes["K"], layer.axes["V"], ITEMSIZE[layer.real]
    _, columns, lanes, threads, tokens, *_ = limits
    while lanes < WARP and lanes * limits.rows < K:
        lanes *= 2
    rows = round_up(ceil_div(max(K, 1), lanes), _RUN)
    room = 4 * limits.rows * limits.columns // (rows * itemsize)
    busy = 0 if limits is STEP else device.multiprocessors * limits.threads
    while columns > 1 and (columns > room or states * V * lanes < busy * columns):
        columns //= 2
    while threads > WARP and threads // 2 // lanes * columns >= V:
        threads //= 2
    policy = limits._replace(rows=rows, columns=columns, lanes=lanes, threads=threads)
    token_bytes = ((2 + layer.by_channel) * rows * lanes + policy.slab + _RUN) * itemsize
    # A warp holds the tokens that it fetches in registers.
    tokens = min(tokens, 2 * threads // WARP)
    while tokens > 1 and tokens * token_bytes > device.shared_bytes // 4:
        tokens //= 2
    if K > _LARGEST_KEY or 2 * token_bytes > device.shared_bytes:
        raise UnsupportedError(f"a key of {K} numbers is too large for a block")
    return policy._replace(tokens=tokens, shared_bytes=2 * tokens * token_bytes)
