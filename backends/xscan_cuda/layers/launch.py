"""A layer's arrays as its kernels take them, and the launch of those kernels."""

import struct
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from xscan.contract import Spec, element_strides
from xscan.operators.dtypes import HALVES, ITEMSIZE
from xscan_cuda import compiler
from xscan_cuda.runtime import Device, Kernel, compile_together

WARP, WARPGROUP = 32, 128
TILE = 64
TILE_BYTES = 2 * TILE * TILE
_FLOAT32_PARTS = 3
_PIECE = 8
_STRIDES = struct.Struct("4q")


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

    def kernel(
        self, name: str, file: str, device: Device, policy: Any, head: str = "", **constants: int
    ) -> Kernel:
        """Return a kernel, specialised to the arrays' types and by the rest."""
        head += "".join(f"constexpr int {key} = {value:d};\n" for key, value in constants.items())
        source = (
            f'#include "include/arrays.cuh"\n{self.types}{head}'
            f'{compiler.policy(policy)}#include "layers/{file}"\n'
        )
        block = {"threads": policy.threads, "shared_bytes": getattr(policy, "shared_bytes", 0)}
        return Kernel(source, name, device, layout=self.layout, **block)

    def operand_type(self, *names: str) -> tuple[str, int]:
        """Return the type that tensor cores take these arrays in, and how many make one number."""
        dtype, *others = {self.specs[name].dtype for name in names}
        return (dtype, 1) if dtype in HALVES and not others else ("bfloat16", _FLOAT32_PARTS)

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
        """Return an array's `Layout`, as include/copies.cuh takes it."""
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


class Pass(NamedTuple):
    """One launch of a kernel, whose parameter is the arrays, the scratch and `members`."""

    kernel: Kernel
    blocks: int
    members: tuple[int, ...] = ()


class LayerLaunch:
    """Passes that run in order. Each gets the address of every region of the scratch."""

    def __init__(
        self, arrays: Arrays, passes: Sequence[Pass], schedule: str, regions: Sequence[int] = ()
    ) -> None:
        """`regions` holds sizes in bytes."""
        self.passes = [each for each in passes if each.blocks]
        self.kernels = list(dict.fromkeys(each.kernel for each in self.passes))
        self.schedule, self._members = schedule, arrays.members
        *self._offsets, self.scratch_bytes = accumulate(regions, initial=0)
        self._compiled = len(self.kernels) < 2

    @property
    def source(self) -> str:
        """The code of the kernels."""
        return compiler.listing(*(kernel.source for kernel in self.kernels))

    def __call__(self, buffers: Sequence[Any], stream: int, scratch: int | None) -> None:
        """Enqueue the kernels."""
        if not self._compiled:
            compile_together(self.kernels)
            self._compiled = True
        members = self._members(buffers)
        for offset in self._offsets:
            members.append((scratch or 0) + offset)
        for kernel, blocks, own in self.passes:
            kernel.launch(blocks, stream, *members, *own)
