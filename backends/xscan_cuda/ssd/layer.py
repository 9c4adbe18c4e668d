"""What the forward kernels share: the `Layer` parameter of ssd_layer.cuh, and its source."""

import struct
from collections.abc import Sequence
from math import inf
from typing import Any

from xscan.contract import LayerProblem, Spec, SSDOperands, StepProblem, element_strides
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda import compiler
from xscan_cuda.runtime import Kernel

_ARRAYS = (*SSDOperands._fields, "y", "result")
_TIMED = frozenset({"x", "dt", "B", "C", "z", "log_decay", "y"})
_STRIDES = struct.Struct("4q")
_SIZES = struct.Struct("9q2d")


class Layer:
    """A problem as the kernels see it, packed as far as it can be before the call."""

    layout = f"P{_STRIDES.size}s" * len(_ARRAYS) + f"{_SIZES.size}s"

    def __init__(self, problem: LayerProblem) -> None:
        self.sizes = sizes = problem.sizes
        specs = (*problem.specs, *problem.results)
        self.specs = {name: spec for name, spec in zip(_ARRAYS, specs, strict=True) if spec}
        self.strides = {
            name: _four_strides(spec, isinstance(problem, StepProblem) and name in _TIMED)
            for name, spec in self.specs.items()
        }
        self.real = "float64" if self.specs["x"].dtype == "float64" else "float32"
        self._members: list[Any] = []
        for name in _ARRAYS:
            self._members += [0, _STRIDES.pack(*self.strides.get(name, (0, 0, 0, 0)))]
        limit = problem.limit or (-inf, inf)
        heads_per_group = sizes.heads // sizes.groups
        self._members.append(_SIZES.pack(*sizes, heads_per_group, problem.softplus, *limit))

    def members(self, buffers: Sequence[Any]) -> list[Any]:
        """Return the values for `layout`."""
        members = self._members.copy()
        members[:-1:2] = [address or 0 for address in buffers]
        return members

    def source(self, definitions: str, *files: str) -> str:
        """Return a translation unit that ends with `files`, specialised to the arrays' types."""
        types = "".join(
            f"  typedef {self.specs[name].dtype if name in self.specs else 'absent'} {name};\n"
            for name in _ARRAYS
        )
        return "\n".join(
            (
                compiler.read("common.cuh", "arrays.cuh"),
                f"struct Types {{\n{types}}};\ntypedef {self.real} Real;\n{definitions}",
                compiler.read("ssd_layer.cuh", *files),
            )
        )

    def is_aligned(self, name: str, axis: int, elements: int) -> bool:
        """Return whether an array can be moved in vectors of this many elements along `axis`."""
        spec, strides = self.specs[name], self.strides[name]
        itemsize = ITEMSIZE[spec.dtype]
        size = min(elements * itemsize, 16)
        others = (stride for other, stride in enumerate(strides) if other != axis)
        return (
            strides[axis] == 1
            and spec.alignment >= size
            and all(stride * itemsize % size == 0 for stride in others)
        )


class LayerLaunch:
    """Kernels that run in order, each on a `Layer` and any further members."""

    def __init__(
        self,
        layer: Layer,
        passes: Sequence[tuple[Kernel, int]],
        schedule: str,
        scratch_bytes: int = 0,
        further: tuple[int, ...] = (),
    ) -> None:
        """`passes` holds each kernel's blocks. The scratch's address goes before `further`."""
        self.passes = [(kernel, blocks) for kernel, blocks in passes if blocks]
        self.source = "\n".join(kernel.source for kernel, _ in self.passes)
        self.schedule, self.scratch_bytes = schedule, scratch_bytes
        self._members, self._further = layer.members, further

    def __call__(self, buffers: Sequence[Any], stream: int, scratch: int | None) -> None:
        """Enqueue the kernels."""
        members = self._members(buffers)
        if self._further:
            members += (scratch or 0, *self._further)
        for kernel, blocks in self.passes:
            kernel.launch(blocks, stream, *members)


def constants(**values: int) -> str:
    """Return C++ definitions of integers."""
    return "".join(f"constexpr int {name} = {int(value)};\n" for name, value in values.items())


def ceil_div(numerator: int, denominator: int) -> int:
    """Divide, rounding up."""
    return -(-numerator // denominator)


def _four_strides(spec: Spec, lacks_time: bool) -> tuple[int, ...]:
    strides = list(element_strides(spec))
    if lacks_time:
        strides.insert(1, 0)
    return (*strides, 0, 0, 0)[:4]
