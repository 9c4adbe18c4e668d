"""Where a tensor lives, and how kernels reach it."""

import ctypes
import mmap
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from math import prod
from operator import attrgetter
from typing import Any

import torch

from xscan.contract import Spec
from xscan.contract.arrays import alignment_of
from xscan.interop.kernels import backend_for
from xscan.operators import DType, dtypes

TYPES: dict[DType, Any] = {name: getattr(torch, name) for name in dtypes.ALL}
NAMES: dict[Any, DType] = {dtype: name for name, dtype in TYPES.items()}

_WORTH_HUGE_PAGES = 1 << 22
_PLAIN = torch.Tensor.__torch_dispatch__
_UNKNOWN_SIZE = 2
_default_dtype = torch.get_default_dtype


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


def describe(x: Any) -> Spec:
    """Describe a tensor. One that stands for another, under a transform, gets no strides."""
    return spec_of(sketch(x))


def sketch(x: Any) -> tuple[Any, ...]:
    """Return what settles a tensor's description."""
    if type(x).__torch_dispatch__ is not _PLAIN:
        return _sketch_stand_in(x)
    try:
        address, shape, strides = x.data_ptr(), x.shape, x.stride()
    except RuntimeError:
        return _sketch_stand_in(x)
    # Lazy conjugates and negatives, and lazy zeros with no address, have to be copied.
    readable = (address or not x.numel()) and not (x.is_conj() or x.is_neg())
    return shape, x.dtype, x.device, strides, address % 16 if readable else None, _default_dtype()


@lru_cache(maxsize=1024)
def spec_of(sketch: tuple[Any, ...]) -> Spec:
    """Complete a sketch."""
    shape, dtype, device, strides, offset, default_dtype = sketch
    in_bytes = None if strides is None else tuple(stride * dtype.itemsize for stride in strides)
    name, alignment = NAMES.get(dtype, str(dtype)), 0 if offset is None else alignment_of(offset)
    return Spec(tuple(shape), name, device_of(device, default_dtype), in_bytes, alignment)


def _sketch_stand_in(x: Any) -> tuple[Any, ...]:
    if x.layout is not torch.strided or x.is_nested:
        raise TypeError(f"got a sparse or nested tensor ({x.layout}), but need a dense one")
    # A symbolic size is checked at its example value, which pins nothing. The operator that is
    # recorded checks the real one when it runs.
    shape = tuple(size if isinstance(size, int) else _example(size) for size in x.shape)
    return shape, x.dtype, x.device, None, None, _default_dtype()


def _example(size: Any) -> int:
    return _UNKNOWN_SIZE if size.node.hint is None else int(size.node.hint)


class TorchMemory:
    """Implements `FlatMemory`."""

    buffer = staticmethod(torch.Tensor.data_ptr)

    def __init__(self, device: Any) -> None:
        self._device = device
        self.ordinal: int | None = device.index if device.type == "cuda" else None
        self.current_device: Callable[[], int | None] = type(None)
        self.current_stream: Callable[[], int | None] = type(None)
        if self.ordinal is not None:
            self.current_device = _faster("_cuda_getDevice", torch.cuda.current_device)
            stream_of = _faster("_cuda_getCurrentRawStream", _public_stream)
            self.current_stream = partial(stream_of, self.ordinal)
        # What compiled graphs allocate with. It passes torch's dispatcher by.
        self._empty_here = _faster(f"_dynamo.guards._empty_strided_{device.type}", self._empty)

    def empty(self, spec: Spec, like: Any) -> Any:
        """Allocate from torch's pool, which a graph under capture keeps for its replays."""
        return self._bound(self._empty, spec)()

    def allocator(self, spec: Spec, *, temporary: bool = False) -> Callable[[], Any]:
        """Return what makes such a tensor, while its device is the current one."""
        return self._bound(self._empty_here, spec)

    def _empty(self, shape: Any, strides: Any, dtype: Any) -> Any:
        return torch.empty_strided(shape, strides, dtype=dtype, device=self._device)

    def _bound(self, empty: Callable[..., Any], spec: Spec) -> Callable[[], Any]:
        new = partial(empty, spec.shape, _in_elements(spec.strides, spec.dtype), TYPES[spec.dtype])
        large = prod(spec.shape) * dtypes.ITEMSIZE[spec.dtype] >= _WORTH_HUGE_PAGES
        huge = large and self.ordinal is None and sys.platform == "linux"
        return (lambda: _in_huge_pages(new())) if huge else new

    def stream(self, like: Any) -> int | None:
        """Return the handle of the current stream."""
        return self.current_stream()

    def locate(self, x: Any) -> tuple[Hashable, int]:
        """Return the address of the first element. A device has one address space."""
        return None, x.data_ptr()

    def assign(self, target: Any, source: Any) -> None:
        """Copy, which also applies a pending conjugation or negation."""
        target.detach().copy_(source.detach())


memory_of = cache(TorchMemory)


def _faster(name: str, public: Callable[..., Any]) -> Any:
    """Return a private function of `torch._C`, or if it is gone the public way to do the same."""
    try:
        return attrgetter(name)(torch._C)
    except AttributeError:
        return public


def _in_huge_pages(x: Any) -> Any:
    """As NumPy does. Faulting in small pages takes three times as long as a scan."""
    start = ctypes.c_void_p(x.data_ptr() & -mmap.PAGESIZE)
    _libc().madvise(start, ctypes.c_size_t(x.nbytes), mmap.MADV_HUGEPAGE)
    return x


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _public_stream(ordinal: int) -> int:
    """The same handle as torch's private function gives, by way of a new `Stream` object."""
    return int(torch.cuda.current_stream(ordinal).cuda_stream)


@lru_cache(maxsize=1024)
def _in_elements(strides: tuple[int, ...], dtype: DType) -> tuple[int, ...]:
    return tuple(stride // dtypes.ITEMSIZE[dtype] for stride in strides)
