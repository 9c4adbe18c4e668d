"""The host's side of ssd_layer.cl: its definitions and its `PARAMETERS`."""

import struct
from collections.abc import Collection, Sequence
from math import inf
from typing import Any

import numpy as np

from xscan.contract import Spec, element_strides
from xscan.layers.ssd.problem import SSDProblem
from xscan.operators.dtypes import FLOATS, INTEGERS, ITEMSIZE
from xscan_opencl import runtime
from xscan_opencl.device import Device

_TYPES = ("absent", *FLOATS, *INTEGERS)
_AXES = {
    # Which of the kernels' four axes each array has. In a step, none has axis 1 but the states.
    "x": (0, 1, 2, 3),
    "dt": (0, 1, 2),
    "A": (2,),
    "B": (0, 1, 2, 3),
    "C": (0, 1, 2, 3),
    "D": (2, 3),
    "z": (0, 1, 2, 3),
    "dt_bias": (2,),
    "log_decay": (0, 1, 2),
    "initial": (0, 1, 2, 3),
    "indices": (0,),
    "y": (0, 1, 2, 3),
    "final": (0, 1, 2, 3),
}
_OFFSETS = struct.Struct(f"{len(_AXES)}q")


class Layer:
    """A problem as the kernels see it."""

    def __init__(self, problem: SSDProblem) -> None:
        sizes, is_step = problem.sizes, problem.step
        assert isinstance(problem.device, Device)
        self.device = problem.device
        self.itemsize = ITEMSIZE[problem.real]
        self._kinds: dict[str, tuple[int, bool]] = {}
        self._problem = b""
        for name, spec in zip(_AXES, (*problem.specs, *problem.results), strict=True):
            strides, kind = [0] * 4, (0, False)
            if spec is not None and 0 not in spec.shape:
                timeless = is_step and name not in ("initial", "final")
                axes = [axis for axis in _AXES[name] if not (timeless and axis == 1)]
                for axis, stride in zip(axes, element_strides(spec), strict=False):
                    strides[axis] = stride
                kind = _TYPES.index(spec.dtype), _is_dense(spec, strides)
            self._kinds[name] = kind
            self._problem += struct.pack("4q2i", *strides, *kind)
        self._problem += struct.pack(
            "8q",
            1 if is_step else sizes.length,
            sizes.heads,
            sizes.head_size,
            sizes.heads // sizes.groups,
            sizes.state_size,
            sizes.states,
            not is_step and problem.specs.indices is not None,
            problem.softplus,
        )
        with np.errstate(over="ignore"):
            self._problem += np.array(problem.limit or (-inf, inf), f"f{self.itemsize}").tobytes()

    def source(self, files: Sequence[str], streamed: Collection[str], **constants: object) -> str:
        """Return a whole program.

        A GPU overlaps loads only if it need not branch between them, so there the `streamed`
        arrays have their types compiled in. On a CPU one program serves every type.
        """
        fixed = () if self.device.limits.cpu else streamed
        constants["CPU"] = int(self.device.limits.cpu)
        constants["REAL"] = "double" if self.itemsize == 8 else "float"
        for name, (kind, dense) in self._kinds.items():
            constants[f"{name}_TYPE"] = kind if name in fixed else f"problem.{name}.type"
            constants[f"{name}_DENSE"] = int(dense) if name in fixed else f"problem.{name}.dense"
        definitions = "".join(f"#define {name} {value}\n" for name, value in constants.items())
        return definitions + runtime.read("types.cl", "ssd_layer.cl", *files)

    def arguments(self, arrays: Sequence[Any]) -> list[Any]:
        """Return the `PARAMETERS` for the operands and results of one call."""
        buffers = [None if x is None else x.base_data for x in arrays]
        offsets = _OFFSETS.pack(*[0 if x is None else x.offset for x in arrays])
        return [*buffers, offsets, self._problem]


def _is_dense(spec: Spec, strides: Sequence[int]) -> bool:
    """Return whether the last axis is made of whole, aligned, contiguous quads."""
    return (
        strides[3] == 1
        and all(count % 4 == 0 for count in (spec.shape[-1], *strides[:3]))
        and spec.alignment >= min(4 * ITEMSIZE[spec.dtype], 16)
    )
