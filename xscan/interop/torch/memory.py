"""Where a tensor lives, and how kernels reach it."""

import ctypes
import mmap
import sys
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import torch

from xscan.contract import Spec
from xscan.interop.kernels import backend_for
from xscan.operators import DType, dtypes

TYPES: dict[DType, Any] = {name: getattr(torch, name) for name in dtypes.ALL}
NAMES: dict[Any, DType] = {dtype: name for name, dtype in TYPES.items()}

_WORTH_HUGE_PAGES = 1 << 22


@dataclass(frozen=True, eq=False)
class TorchDevice:
    """A device, and the one setting of torch that changes a plan. Equal ones are one object."""

    device: Any
    default_float: DType

    @property
    def backend(self) -> str:
        """The backend that runs there. torch calls AMD's GPUs `cuda` too."""
        kind = self.device.type
        return backend_for("rocm" if kind == "cuda" and torch.version.hip else kind)

    def __str__(self) -> str:
        return str(self.device)


@cache
def device_of(device: Any, default_dtype: Any) -> TorchDevice:
    """Return the one `TorchDevice` with these properties."""
    return TorchDevice(device, NAMES[default_dtype])


class TorchMemory:
    """Implements `xscan.contract.Memory` on one device."""

    buffer = staticmethod(torch.Tensor.data_ptr)

    def __init__(self, device: Any) -> None:
        self._device = device
        self.ordinal: int | None = device.index if device.type == "cuda" else None
        self._stream_of = getattr(torch._C, "_cuda_getCurrentRawStream", _public_stream)

    def empty(self, spec: Spec, like: Any) -> Any:
        """Allocate from torch's pool, which a graph under capture keeps for its replays."""
        strides = _in_elements(spec.strides, spec.dtype)
        x = torch.empty_strided(spec.shape, strides, dtype=TYPES[spec.dtype], device=self._device)
        if self.ordinal is None and x.nbytes >= _WORTH_HUGE_PAGES and sys.platform == "linux":
            # As NumPy does. Faulting in small pages takes three times as long as a scan.
            start = ctypes.c_void_p(x.data_ptr() & -mmap.PAGESIZE)
            ctypes.CDLL(None).madvise(start, ctypes.c_size_t(x.nbytes), mmap.MADV_HUGEPAGE)
        return x

    def stream(self, like: Any) -> int | None:
        """Return the handle of the current stream."""
        return None if self.ordinal is None else self._stream_of(self.ordinal)

    def locate(self, x: Any) -> tuple[Hashable, int]:
        """Return the address of the first element. A device has one address space."""
        return None, x.data_ptr()

    def assign(self, target: Any, source: Any) -> None:
        """Copy, which also applies a pending conjugation or negation."""
        target.detach().copy_(source.detach())


def _public_stream(ordinal: int) -> int:
    """The same handle as torch's private function gives, by way of a new `Stream` object."""
    return int(torch.cuda.current_stream(ordinal).cuda_stream)


@lru_cache(maxsize=1024)
def _in_elements(strides: tuple[int, ...], dtype: DType) -> tuple[int, ...]:
    return tuple(stride // dtypes.ITEMSIZE[dtype] for stride in strides)
