"""The host's side of layer.h: its definitions and its `PARAMETERS`."""

import struct
from collections.abc import Collection, Sequence
from math import inf
from typing import Any

import numpy as np

from xscan.contract import Spec, element_strides
from xscan.layers.ssd.problem import SSDOperands, SSDProblem
from xscan.operators.dtypes import FLOATS, INTEGERS, ITEMSIZE
from xscan_opencl.compiler import defines
from xscan_opencl.device import Limits
from xscan_opencl.launch import SCRATCH, Plan, Step
from xscan_opencl.runtime import Kernel

_TYPES = ("absent", *FLOATS, *INTEGERS)
_NAMES = (*SSDOperands._fields, "y", "final")
_FIRST_AXIS = {"A": 2, "D": 2, "dt_bias": 2}
"""Which of the kernels' four axes is an array's first, if it has no batch."""
_OFFSETS = struct.Struct(f"{len(_NAMES)}q")


class Layer:
    """A problem as the kernels see it.

    A GPU overlaps loads only if it need not branch between them, so there the `streamed` arrays
    have their types compiled in. On a CPU one program serves every type.
    """

    def __init__(
        self, problem: SSDProblem, limits: Limits, streamed: Collection[str], spans: int = 1
    ) -> None:
        sizes, real = problem.sizes, "double" if problem.real == "float64" else "float"
        self._constants: dict[str, object] = {"CPU": int(limits.cpu), "REAL": real}
        self._read = [slot for slot, spec in enumerate(problem.operands) if spec is not None]
        self._problem = b""
        for name, spec in zip(_NAMES, (*problem.specs, *problem.results), strict=True):
            strides, kind = [0] * 4, (0, 0)
            if spec is not None and 0 not in spec.shape:
                timeless = problem.step and name not in ("state", "final")
                axes = [a for a in range(_FIRST_AXIS.get(name, 0), 4) if not (timeless and a == 1)]
                for axis, stride in zip(axes, element_strides(spec), strict=False):
                    strides[axis] = stride
                kind = _TYPES.index(spec.dtype), int(_is_dense(spec, strides))
            self._problem += struct.pack("4q2i", *strides, *kind)
            for field, value in zip(("type", "dense"), kind, strict=True):
                known = name in streamed and not limits.cpu
                self._constants[f"{name}_{field}"] = value if known else f"problem.{name}.{field}"
        self._problem += struct.pack(
            "9q",
            1 if problem.step else sizes.length,
            sizes.heads,
            sizes.head_size,
            sizes.heads // sizes.groups,
            sizes.state_size,
            sizes.states,
            spans,
            not problem.step and problem.specs.indices is not None,
            problem.softplus,
        )
        with np.errstate(over="ignore"):
            self._problem += np.array(problem.limit or (-inf, inf), problem.real).tobytes()

    def plan(
        self, file: str, tile: dict[str, int], groups: dict[str, int], text: str, scratch: int = 0
    ) -> Plan:
        """Plan to run each of a file's kernels in its number of `groups`."""
        source = f'{defines({**tile, **self._constants})}#include "layers/ssd/{file}"\n'
        steps = [
            Step(Kernel(source, name, tile["ITEMS"]), count, self._arguments)
            for name, count in groups.items()
        ]
        return Plan(steps, text, self._read, [-3, -2, *[SCRATCH] * bool(scratch)], scratch)

    def _arguments(self, arrays: Sequence[Any]) -> list[Any]:
        buffers = [None if x is None else x.base_data for x in arrays]
        offsets = _OFFSETS.pack(*[0 if x is None else x.offset for x in arrays[:SCRATCH]])
        return [*buffers, offsets, self._problem]


def _is_dense(spec: Spec, strides: Sequence[int]) -> bool:
    """Return whether the last axis is made of whole, aligned, contiguous quads."""
    return (
        strides[3] == 1
        and all(count % 4 == 0 for count in (spec.shape[-1], *strides[:3]))
        and spec.alignment >= min(4 * ITEMSIZE[spec.dtype], 16)
    )
