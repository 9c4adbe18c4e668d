"""The kernel that makes the tokens' gradients from the records. stages.cuh explains the terms."""

from typing import NamedTuple

from xscan_cuda.layers.delta_rule.layer import Layer
from xscan_cuda.layers.launch import TILE, TILE_BYTES, WARPGROUP
from xscan_cuda.runtime import Device, Kernel

_DEPTHS = (3, 2), (2, 2), (1, 1)
"""Stages of units and of scores, the best first."""


class Policy(NamedTuple):
    """The tuning constants of `delta_rule_backward`. Hopper moves registers between warpgroups."""

    consumers: int
    unit_stages: int
    score_stages: int
    shared_bytes: int
    threads: int
    producer_registers: int
    scorer_registers: int
    consumer_registers: int
    mild: int = 64
    """The most bits of bfloat16's range that a decay may take up."""


def kernel(layer: Layer, device: Device, head: str) -> Kernel:
    """Return `delta_rule_backward`. `head` is what the other kernels of its launch start with."""
    layouts = "".join(layer.describe(name) for name in ("q", "k", "dy"))
    rows = "".join(
        layer.describe(name, may_transpose=False) for name in ("q", "k", "dq", "dk", "dv")
    )
    head = f"#define RECOMPUTE_INDICES\n{head}"
    head += f"struct Layouts {{\n{layouts}}};\nstruct Rows {{\n{rows}}};\n"
    file, policy = "delta_rule/backward/gradients.cu", _policy(layer, device)
    size = record_bytes(layer)
    return layer.kernel("delta_rule_backward", file, device, policy, head, RECORD_BYTES=size)


def record_bytes(layer: Layer) -> int:
    """Return `sizeof(Record)`, which the kernel checks."""
    return 2 * (layer.panels + 1) * TILE_BYTES + 4 * 4 * TILE


def blocks(layer: Layer, device: Device, groups: int) -> int:
    """Return the size of the grid for a round of this many groups."""
    return min(layer.pieces(TILE) * groups, device.multiprocessors)


def _policy(layer: Layer, device: Device) -> Policy:
    """Return the fastest that fits. The last does on every GPU from sm_80 on."""
    # There are registers for two consumers only where the other warpgroups can give their own.
    consumers = 2 if device.architecture == 90 and layer.panels > 1 else 1
    registers = (32, 96, 192) if consumers == 2 else (96, 152, 256)
    sized = ((*depth, _shared_bytes(consumers, *depth, layer.by_channel)) for depth in _DEPTHS)
    unit_stages, score_stages, size = next(x for x in sized if x[2] <= device.shared_bytes)
    threads = (2 + consumers) * WARPGROUP
    return Policy(consumers, unit_stages, score_stages, size, threads, *registers)


def _shared_bytes(consumers: int, unit_stages: int, score_stages: int, by_channel: bool) -> int:
    """Return `sizeof(Shared)`, which the kernel checks."""
    tiles = unit_stages * (3 + 2 * consumers) + 2 * consumers + 2 * score_stages
    kibibytes = unit_stages * (2 - by_channel) + score_stages * (2 + consumers) + 18 * consumers + 3
    return tiles * TILE_BYTES + 1024 * kibibytes
