"""The host's side of layer.h: a layer's arrays by name, as definitions and as `PARAMETERS`."""

import struct
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from xscan.contract import LayerProblem, Spec, element_strides
from xscan.contract.rounding import round_up
from xscan.operators.dtypes import FLOATS, INTEGERS, ITEMSIZE
from xscan_opencl.compiler import defines
from xscan_opencl.device import Limits
from xscan_opencl.launch import SCRATCH, Plan, Step
from xscan_opencl.runtime import Kernel

_TYPES = ("absent", *FLOATS, *INTEGERS)


class Layer:
    """A problem as the kernels see it."""

    def __init__(
        self,
        problem: LayerProblem,
        limits: Limits,
        arranged: Mapping[str, str],
        *,
        streamed: Collection[str] = (),
        integers: Sequence[int],
        reals: Sequence[float] = (),
        whole_quads: bool = True,
    ) -> None:
        """Describe the arrays, and pack the kernels' `Problem`.

        Args:
            problem: A sequence or a step.
            limits: The device's.
            arranged: Where an array's declared axes stand among the kernels' four, if not first
                and in order.
            streamed: The arrays whose types are compiled in on a GPU, which overlaps loads only if
                it need not branch between them: by default all. On a CPU one program serves every
                type.
            integers: The fields of `Problem` that follow the layouts.
            reals: Those after them.
            whole_quads: Whether the kernels enter a last axis only at multiples of four.
        """
        names = *problem.names[:-2], "state", "indices", "y", "final"
        self._constants: dict[str, object] = {
            "CPU": int(limits.cpu),
            "REAL": "double" if problem.real == "float64" else "float",
            "EACH_ARRAY(DO)": " ".join(f"DO({name})" for name in names),
        }
        self._read = [slot for slot, spec in enumerate(problem.operands) if spec is not None]
        self._offsets, fields = struct.Struct(f"{len(names)}q"), b""
        specs = *problem.operands, *problem.results
        for name, declared, spec in zip(names, problem.declared, specs, strict=True):
            strides, kind = [0] * 4, (0, 0)
            if isinstance(spec, Spec) and 0 not in spec.shape:
                strides, last = _strides(spec, declared, arranged, problem.step)
                kind = _TYPES.index(spec.dtype), int(whole_quads and _is_dense(spec, strides, last))
            fields += struct.pack("4q2i", *strides, *kind)
            for field, value in zip(("type", "dense"), kind, strict=True):
                known = name in (streamed or names) and not limits.cpu
                self._constants[f"{name}_{field}"] = value if known else f"problem.{name}.{field}"
        with np.errstate(over="ignore"):
            fields += (
                np.array(integers, "int64").tobytes() + np.array(reals, problem.real).tobytes()
            )
        self._problem = fields.ljust(round_up(len(fields), 8), b"\0")

    def plan(
        self, file: str, tile: dict[str, int], groups: dict[str, int], text: str, scratch: int = 0
    ) -> Plan:
        """Plan to run each of a file's kernels in its number of `groups`."""
        source = f'{defines({**tile, **self._constants})}#include "layers/{file}"\n'
        steps = [
            Step(Kernel(source, name, tile["ITEMS"]), count, self._arguments)
            for name, count in groups.items()
        ]
        return Plan(steps, text, self._read, [-3, -2, *[SCRATCH] * bool(scratch)], scratch)

    def _arguments(self, arrays: Sequence[Any]) -> list[Any]:
        buffers = [None if x is None else x.base_data for x in arrays]
        offsets = self._offsets.pack(*[0 if x is None else x.offset for x in arrays[:SCRATCH]])
        return [*buffers, offsets, self._problem]


def is_packed(problem: LayerProblem) -> bool:
    """Return whether the indices are the offsets of sequences, and not the slots of a pool."""
    return not problem.step and problem.operands[-1] is not None


def _strides(
    spec: Spec, declared: str, arranged: Mapping[str, str], step: bool
) -> tuple[list[int], int]:
    """Return the strides of the kernels' four axes, and the size of the last."""
    given = declared.split("|")[-1].strip()  # Other choices lack its last axes.
    own = [axis for axis in given.split() if not (step and axis == "L")]
    found = dict(zip(own, zip(element_strides(spec), spec.shape, strict=True), strict=False))
    four = [found.get(axis, (0, 1)) for axis in f"{arranged.get(given, given)} 1 1 1".split()[:4]]
    return [stride for stride, _ in four], four[3][1]


def _is_dense(spec: Spec, strides: Sequence[int], last: int) -> bool:
    """Return whether the last axis is made of whole, aligned, contiguous quads."""
    return (
        strides[3] == 1
        and all(count % 4 == 0 for count in (last, *strides[:3]))
        and spec.alignment >= min(4 * ITEMSIZE[spec.dtype], 16)
    )
