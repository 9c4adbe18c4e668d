"""The SSD layer and its decoding step."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from xscan.contract import Launch
from xscan.contract.rounding import ceil_div
from xscan.layers.ssd.problem import SSDProblem, SSDSizes
from xscan_opencl import runtime
from xscan_opencl.device import Limits
from xscan_opencl.ssd import schedules
from xscan_opencl.ssd.layer import Layer


@dataclass(frozen=True)
class _Launch:
    layer: Layer
    source: str
    schedule: str
    steps: Sequence[tuple[runtime.Kernel, int]]
    """Each with its number of work-groups."""
    parts: int | None = None
    """Given for the kernels that take scratch memory and a number of parts."""
    scratch_bytes: int = 0

    @property
    def kernels(self) -> list[runtime.Kernel]:
        return [kernel for kernel, _ in self.steps]

    def __call__(self, buffers: Sequence[Any], stream: Any, scratch: Any) -> None:
        arguments = self.layer.arguments(buffers)
        if self.parts is not None:
            arguments += [
                None if scratch is None else scratch.base_data,
                np.uint32(self.parts).tobytes(),
            ]
        runtime.enqueue(
            stream,
            [(kernel, groups, arguments) for kernel, groups in self.steps if groups],
            read=[x for x in buffers[:-2] if x is not None],
            written=[x for x in (*buffers[-2:], scratch) if x is not None],
        )


def forward(problem: SSDProblem) -> Launch:
    """Schedule a whole sequence."""
    layer = Layer(problem)
    return runtime.Fitted(partial(_by_tiles, layer, problem.sizes), layer.device)


def _by_tiles(layer: Layer, sizes: SSDSizes, limits: Limits) -> _Launch:
    device = layer.device
    tiling = schedules.tiling(sizes, layer.itemsize, limits)
    if tiling is None:
        return _by_rows(layer, sizes, sizes.states, limits)
    parts, blocks = schedules.parts(sizes, tiling, layer.itemsize, limits), tiling.blocks(sizes)
    source = layer.source(
        ("ssd_tile.cl", "ssd_walk.cl"),
        ("x", "dt", "B", "C", "z", "log_decay", "y"),
        CUT=int(parts > 1),
        **{name.upper(): value for name, value in tiling._asdict().items()},
    )
    groups = {"ssd_walk": blocks * parts}
    head_elements = sizes.head_size * sizes.state_size
    if parts > 1:
        carries = ceil_div(sizes.states * sizes.heads * head_elements, tiling.items)
        groups = {"ssd_summarise": blocks * (parts - 1), "ssd_carry": carries, **groups}
    return _Launch(
        layer,
        source,
        f"state in registers: {blocks * parts} work-groups of {tiling.items}, {tiling.tokens} "
        f"tokens at a time, each sequence {f'in {parts} parts' if parts > 1 else 'whole'}",
        [(runtime.Kernel(source, name, device, tiling.items), n) for name, n in groups.items()],
        parts,
        sizes.states * (parts - 1) * sizes.heads * (head_elements + 1) * layer.itemsize,
    )


def step(problem: SSDProblem) -> Launch:
    """Schedule one token."""
    layer, sizes = Layer(problem), problem.sizes
    return runtime.Fitted(partial(_by_rows, layer, sizes, sizes.batch), layer.device)


def _by_rows(layer: Layer, sizes: SSDSizes, sequences: int, limits: Limits) -> _Launch:
    rows = schedules.rows(sizes, limits)
    streamed = ("B", "C", "initial", "final")
    source = layer.source(["ssd_rows.cl"], streamed, ITEMS=rows.items, LANES=rows.lanes)
    groups = rows.blocks(sizes, sequences)
    return _Launch(
        layer,
        source,
        f"state in global memory: {groups} work-groups of {rows.items}, {rows.lanes} to a row",
        [(runtime.Kernel(source, "ssd_rows", layer.device, rows.items), groups)],
    )
