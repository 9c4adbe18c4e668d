"""A layer's arrays as its kernels take them, and the launch of those kernels."""

import struct
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from operator import itemgetter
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
_PARAMETER = "2048s"
"""Every kernel's layout: the passes of a launch share most of it, which is packed once."""
_STRIDES = struct.Struct("4q")


class Arrays:
    """A run of `Array` members in a kernel's parameter, packed in advance but for the addresses."""

    def __init__(
        self,
        operands: Mapping[str, Spec | None],
        results: Mapping[str, Spec | None],
        tail: bytes = b"",
    ) -> None:
        """Take the arrays in order, with `None` for each that is absent, and what follows them."""
        specs = {**operands, **results}
        self.specs = {name: spec for name, spec in specs.items() if spec}
        self.strides = {
            name: (*(element_strides(spec) if spec else ()), 0, 0, 0, 0)[:4]
            for name, spec in specs.items()
        }
        types = (
            f"  typedef {spec.dtype if spec else 'absent'} {name};\n"
            for name, spec in specs.items()
        )
        self.types = f"struct Types {{\n{''.join(types)}}};\n"
        gaps = [b""]
        for name, strides in self.strides.items():
            if name in self.specs:
                gaps.append(b"")
            gaps[-1] += bytes(8 * (name not in self.specs)) + _STRIDES.pack(*strides)
        gaps[-1] += tail
        self.layout = "P".join(f"{len(gap)}s" for gap in gaps)
        self.members: list[Any] = [member for gap in gaps for member in (0, gap)][1:]
        """The values for `layout`, with a zero in the place of each address."""
        # An absent operand has a place among a call's buffers, and an absent result has none.
        buffers = [name for name in specs if name in operands or name in self.specs]
        self.addresses = itemgetter(*map(buffers.index, self.specs))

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
        return Kernel(source, name, device, layout=_PARAMETER, **block)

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

    def is_by_time(self, name: str, other: int = 3) -> bool:
        """Return whether an array's tokens are closer together than the places of another axis."""
        return 0 < abs(self.strides[name][1]) < abs(self.strides[name][other])

    def describe(self, name: str, *, may_transpose: bool = True) -> str:
        """Return an array's `Layout`, as include/copies.cuh takes it."""
        by_time = may_transpose and self.is_by_time(name)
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
    members: bytes = b""


class LayerLaunch:
    """Passes that run in order. Each gets the address of every region of the scratch."""

    def __init__(
        self,
        arrays: Arrays,
        passes: Sequence[Pass],
        schedule: str,
        regions: Sequence[int] = (),
        maps: Sequence[tuple[str | int, Callable[[int], bytes]]] = (),
    ) -> None:
        """`regions` holds sizes in bytes.

        `maps` go before the arrays. Each is made from the address of an array, which is given by
        its name, or of a region, which is given by its number.
        """
        places: dict[str | int, int] = {name: 1 + 2 * at for at, name in enumerate(arrays.specs)}
        places |= {number: len(arrays.members) + number for number in range(len(regions))}
        self._maps = [(places[source], make) for source, make in maps]
        self.passes = [each for each in passes if each.blocks]
        self.kernels = list(dict.fromkeys(each.kernel for each in self.passes))
        self.schedule, self._addresses = schedule, arrays.addresses
        *self._offsets, self.scratch_bytes = accumulate(regions, initial=0)
        self._members, self._arrays = arrays.members, slice(1, len(arrays.members), 2)
        self._pack = struct.Struct(arrays.layout + "P" * len(regions)).pack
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
        members = self._members.copy()
        members[self._arrays] = self._addresses(buffers)
        for offset in self._offsets:
            members.append((scratch or 0) + offset)
        shared = self._pack(*members)
        if self._maps:
            shared = b"".join([make(members[place]) for place, make in self._maps]) + shared
        for kernel, blocks, own in self.passes:
            kernel.launch(blocks, stream, (shared + own,))
