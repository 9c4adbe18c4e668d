"""The launch of a layer's kernels."""

import struct
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from xscan_cuda import compiler
from xscan_cuda.layers.operands import Operands
from xscan_cuda.runtime import Kernel, compile_together

WARP, WARPGROUP = 32, 128
TILE = 64
TILE_BYTES = 2 * TILE * TILE


class Pass(NamedTuple):
    """One launch of a kernel, whose parameter is the arrays, the scratch and `members`."""

    kernel: Kernel
    blocks: int
    members: bytes = b""


class LayerLaunch:
    """Passes that run in order. Each gets the address of every region of the scratch."""

    def __init__(
        self,
        arrays: Operands,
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
