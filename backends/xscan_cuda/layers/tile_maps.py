"""The `TileMap`s of include/tile_maps.cuh, with which Hopper's copy engine moves tiles."""

import ctypes
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from xscan.operators.dtypes import HALVES
from xscan_cuda.layers.launch import TILE
from xscan_cuda.layers.operands import Operands
from xscan_cuda.runtime import Device

_HALF_BYTES, _MAP_BYTES = 2, 128
_LARGEST_STRIDE = 1 << 39
_KEPT_ADDRESSES = 256


class TileMap:
    """Describes an array of (batch, time, head, column), wherever it lies."""

    def __init__(
        self,
        dtype: str,
        shape: Sequence[int],
        strides: Sequence[int],
        *,
        by_time: bool = False,
        lines: int = TILE,
    ) -> None:
        """Take strides in elements. A store may move fewer `lines` than a tile has."""
        batch, time, head, column = zip(shape, strides, strict=True)
        axes = (time, column, head, batch) if by_time else (column, time, head, batch)
        self.type = f"TileMap<{by_time:d}>"
        self._dtype, self._box = dtype, (TILE, lines, 1, 1)
        self._sizes = [size for size, _ in axes]
        self._strides = [_HALF_BYTES * stride if size > 1 else 16 for size, stride in axes[1:]]
        self.at = lru_cache(_KEPT_ADDRESSES)(self._at)
        """Returns the bytes of the map for an address."""

    def _at(self, address: int) -> bytes:
        return encode(self._dtype, address, self._sizes, self._strides, self._box)


def can_map(arrays: Operands, device: Device, *names: str, packed: bool = False) -> bool:
    """Return whether the copy engine can move the tiles of all these arrays.

    It cannot stop at the end of a packed sequence, so `packed` says whether the kernel has another
    way to move such a chunk. A map of overlapping windows could stop there, but would have to
    start before the array, and the engine may read anything that a map describes.
    """

    def fits(name: str) -> bool:
        spec, strides, by_time = arrays.specs[name], arrays.strides[name], arrays.is_by_time(name)
        pairs = zip(spec.shape, strides, strict=True)
        return (
            spec.dtype in HALVES
            and ("indices" not in arrays.specs or (packed and not by_time))
            and arrays.is_aligned(name, 1 if by_time else 3, 16 // _HALF_BYTES)
            and all(0 < stride < _LARGEST_STRIDE for size, stride in pairs if size > 1)
        )

    return device.architecture == 90 and all(map(fits, names))


def map_of(arrays: Operands, name: str) -> TileMap:
    """Map an array that `can_map`. Its tiles lie as `Operands.describe` says."""
    spec, by_time = arrays.specs[name], arrays.is_by_time(name)
    return TileMap(spec.dtype, spec.shape, arrays.strides[name], by_time=by_time)


def declared(maps: dict[str, TileMap]) -> str:
    """Return the struct `Maps`, with which the kernels' parameter must then start."""
    members = "".join(f"  {each.type} {name};\n" for name, each in maps.items())
    return f'#include "include/tile_maps.cuh"\nstruct Maps {{\n{members}}};\n'


def encode(
    dtype: str, address: int, sizes: Sequence[int], strides: Sequence[int], box: Sequence[int]
) -> bytes:
    """Return a `TensorMap` whose boxes are permuted in shared memory as a `Tile` is."""
    from cuda.bindings import driver
    from cupy.cuda import runtime

    def listed(kind: Any, numbers: Sequence[int]) -> list[Any]:
        return list(map(kind, numbers))

    runtime.setDevice(runtime.getDevice())  # Binds a context to this thread, for the driver.
    status, encoded = driver.cuTensorMapEncodeTiled(
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{dtype.upper()}"),
        len(sizes),
        address,
        listed(driver.cuuint64_t, sizes),
        listed(driver.cuuint64_t, strides),
        listed(driver.cuuint32_t, box),
        listed(driver.cuuint32_t, [1] * len(sizes)),
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if status:
        raise RuntimeError(f"cuTensorMapEncodeTiled failed with {status!r}")
    return ctypes.string_at(encoded.getPtr(), _MAP_BYTES)
