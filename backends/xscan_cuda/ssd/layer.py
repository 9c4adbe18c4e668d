"""SSD's arrays as its kernels take them: their types, their strides and their layouts."""

import struct
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

from xscan.contract import Spec, element_strides
from xscan.layers.ssd.problem import SSDOperands, SSDProblem
from xscan.operators.dtypes import ITEMSIZE, computed_as
from xscan_cuda import compiler
from xscan_cuda.runtime import Kernel

_ARRAYS = (*SSDOperands._fields, "y", "result")
_TIMED = ("x", "dt", "B", "C", "z", "log_decay", "y")
_PIECE = 8
_STRIDES = struct.Struct("4q")
_SIZES = struct.Struct("9q2d")


class Arrays:
    """A run of `Array` members in a kernel's parameter, packed as far as it can be in advance."""

    def __init__(self, specs: Mapping[str, Spec | None]) -> None:
        """Take the arrays in order, with `None` for each that is absent."""
        self.specs = {name: spec for name, spec in specs.items() if spec}
        self.strides = {
            name: (*(element_strides(spec) if spec else ()), 0, 0, 0, 0)[:4]
            for name, spec in specs.items()
        }
        self.layout = f"P{_STRIDES.size}s" * len(specs)
        types = (
            f"  typedef {spec.dtype if spec else 'absent'} {name};\n"
            for name, spec in specs.items()
        )
        self.types = f"struct Types {{\n{''.join(types)}}};\n"
        self._members: list[Any] = []
        for strides in self.strides.values():
            self._members += [0, _STRIDES.pack(*strides)]

    def members(self, buffers: Sequence[Any]) -> list[Any]:
        """Return the values for `layout`."""
        members = self._members.copy()
        members[: 2 * len(buffers) : 2] = [address or 0 for address in buffers]
        return members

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

    def describe(self, name: str, *, may_transpose: bool = True) -> str:
        """Return an array's `Layout`, as ssd_window.cuh takes it."""
        _, time, _, column = self.strides[name]
        by_time = may_transpose and 0 < abs(time) < abs(column)
        axis, spec = 1 if by_time else 3, self.specs.get(name)
        starts_anywhere = by_time and "indices" in self.specs
        aligned = spec and self.is_aligned(name, axis, _PIECE) and not starts_anywhere
        flags = {
            "BY_TIME": by_time,
            "CONTIGUOUS": self.strides[name][axis] == 1,
            "ALIGNED": aligned,
            "WHOLE": spec and aligned and spec.shape[axis] % _PIECE == 0,
        }
        values = ", ".join(f"{flag} = {bool(value):d}" for flag, value in flags.items())
        return f"  struct {name} {{ static constexpr bool {values}; }};\n"


class Layer(Arrays):
    """The `Layer` of ssd_layer.cuh. A step is a layer whose length is one."""

    def __init__(self, problem: SSDProblem) -> None:
        specs = dict(zip(_ARRAYS, (*problem.specs, *problem.results), strict=True))
        if problem.step:
            specs |= {name: _with_time(spec) for name in _TIMED if (spec := specs[name])}
        super().__init__(specs)
        self.sizes = sizes = problem.sizes
        self.real = computed_as(self.specs["x"].dtype)
        self.layout += f"{_SIZES.size}s"
        limit = problem.limit or (-inf, inf)
        heads_per_group = sizes.heads // sizes.groups
        self._members.append(_SIZES.pack(*sizes, heads_per_group, problem.softplus, *limit))

    def source(self, definitions: str, *files: str) -> str:
        """Return a translation unit that ends with `files`, specialised to the arrays' types."""
        return "\n".join(
            (
                '#include "include/arrays.cuh"',
                f"{self.types}typedef {self.real} Real;\n{definitions}",
                compiler.read("ssd_packing.cuh", "ssd_layer.cuh", *files),
            )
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
        self.source = compiler.listing(*(kernel.source for kernel, _ in self.passes))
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


def _with_time(spec: Spec) -> Spec:
    assert spec.strides is not None
    (batch, *shape), (stride, *strides) = spec.shape, spec.strides
    return spec._replace(shape=(batch, 1, *shape), strides=(stride, 0, *strides))
