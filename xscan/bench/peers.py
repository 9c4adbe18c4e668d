"""The other libraries: which there are, their arrays, and how each spells the scans."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xscan.bench.cases import Binder, Call
from xscan.bench.devices import Arrays, Device, Index
from xscan.contract import Array


class Peer(NamedTuple):
    """A library to compare with."""

    module: str
    backends: tuple[str, ...]
    arrays: Literal["native", "torch", "jax"]
    start: Literal["ready", "compiles", "tunes"]
    """What a first call does. One that tunes times itself, so nothing may run beside it."""

    def is_present(self, device: Device) -> bool:
        """Return whether it is installed, in a build for this device."""
        if self.arrays == "jax" and device.name == "cuda":
            return bool(find_spec("jax") and find_spec("jax_plugins"))
        if self.arrays == "torch" and not has_torch(device):
            return False
        return find_spec(self.module) is not None


PEERS = {
    "numpy": Peer("numpy", ("numpy",), "native", "ready"),
    "scipy": Peer("scipy", ("numpy",), "native", "ready"),
    "dask": Peer("dask", ("numpy",), "native", "ready"),
    "cupy": Peer("cupy", ("cuda",), "native", "compiles"),
    "pyopencl": Peer("pyopencl", ("opencl",), "native", "compiles"),
    "torch": Peer("torch", ("numpy", "cuda"), "torch", "ready"),
    "jax": Peer("jax", ("numpy", "cuda"), "jax", "compiles"),
    "transformers": Peer("transformers", ("numpy",), "torch", "compiles"),
    "mamba-ssm": Peer("mamba_ssm", ("cuda",), "torch", "tunes"),
    "fla-core": Peer("fla", ("cuda",), "torch", "tunes"),
    "accelerated-scan": Peer("accelerated_scan", ("cuda",), "torch", "tunes"),
}


def has_torch(device: Device) -> bool:
    """Return whether torch can hold this device's arrays."""
    if device.name == "opencl" or not find_spec("torch"):
        return False
    return device.name == "numpy" or import_module("torch").cuda.is_available()


class Torch(Arrays):
    """torch's tensors."""

    def __init__(self, device: Device) -> None:
        self._torch, self._device = import_module("torch"), device

    def adopt(self, x: Array) -> Array:
        """Share an array's memory."""
        if x.dtype.name == "bfloat16":
            return self._torch.from_dlpack(x.view(np.int16)).view(self._torch.bfloat16)
        return self._torch.from_dlpack(x)

    def wait(self, result: Any) -> None:
        """Wait for the device."""
        self._device.wait(result)

    def fetch(self, x: Array, index: Index) -> NDArray[Any]:
        """Copy part of a tensor."""
        return np.asarray(x.detach()[index].cpu().double())

    def peak(self, call: Callable[[], Any]) -> int | None:
        """Ask the GPU's allocator. The CPU's keeps no count."""
        if not self._device.is_gpu:
            return None
        self._torch.cuda.reset_peak_memory_stats()
        before = self._torch.cuda.memory_allocated()
        call()
        return int(self._torch.cuda.max_memory_allocated() - before)


class Jax(Arrays):
    """JAX's arrays."""

    def __init__(self, device: Device) -> None:
        self._jax, self._device = import_module("jax"), device

    def adopt(self, x: Array) -> Array:
        """Share an array's memory."""
        self._device.wait(x)
        return self._jax.numpy.from_dlpack(x)

    def wait(self, result: Any) -> None:
        """Wait for a result."""
        self._jax.block_until_ready(result)

    def fetch(self, x: Array, index: Index) -> NDArray[Any]:
        """Copy part of an array, through the device's own library: JAX would compile a slice."""
        library = import_module("cupy" if self._device.is_gpu else "numpy")
        return self._device.fetch(library.from_dlpack(x), index)


@cache
def arrays(kind: str, device: Device) -> Arrays:
    """Return one kind of array on a device."""
    return device if kind == "native" else Torch(device) if kind == "torch" else Jax(device)


def _numpy_like(xp: Any) -> dict[str, Callable[..., Array]]:
    return {
        "cumsum": xp.cumsum,
        "cumsum/reverse": lambda x, axis: xp.flip(xp.cumsum(xp.flip(x, axis), axis), axis),
        "cumprod": xp.cumprod,
        "sum": xp.sum,
        "max": lambda x, axis: (xp.amax if hasattr(xp, "amax") else xp.max)(x, axis),
        "argmax": xp.argmax,
    }


def _spellings(peer: str) -> dict[str, Callable[..., Array]]:
    """Return a peer's functions of `(x, axis)`."""
    xp = import_module(peer)
    if peer == "numpy":
        extra = {"cummax": xp.maximum.accumulate, "cumlogsumexp": xp.logaddexp.accumulate}
        return _numpy_like(xp) | extra
    if peer == "scipy":
        return {"logsumexp": import_module("scipy.special").logsumexp}
    if peer == "cupy":
        return _numpy_like(xp) | {"logsumexp": import_module("cupyx.scipy.special").logsumexp}
    if peer == "torch":
        return _numpy_like(xp) | {
            "cumsum/reverse": lambda x, axis: x.flip(axis).cumsum(axis).flip(axis),
            "cummax": lambda x, axis: x.cummax(axis).values,
            "cumlogsumexp": xp.logcumsumexp,
            "logsumexp": xp.logsumexp,
        }
    if peer == "jax":
        return _numpy_like(xp.numpy) | {
            "cumsum/reverse": partial(xp.lax.cumsum, reverse=True),
            "cummax": xp.lax.cummax,
            "cumlogsumexp": xp.lax.cumlogsumexp,
            "logsumexp": xp.nn.logsumexp,
        }
    own = import_module("pyopencl.array")
    return {
        "cumsum": lambda x, axis: own.cumsum(x),
        "sum": lambda x, axis: own.sum(x),
        "max": lambda x, axis: own.max(x),
    }


_GENERAL = ("numpy", "cupy", "torch", "jax")
_OFFERED_BY = {
    "cumsum": (*_GENERAL, "pyopencl"),
    "cumsum/reverse": _GENERAL,
    "cumprod": _GENERAL,
    "cummax": ("numpy", "torch", "jax"),
    "cumlogsumexp": ("numpy", "torch", "jax"),
    "sum": (*_GENERAL, "pyopencl"),
    "max": (*_GENERAL, "pyopencl"),
    "argmax": _GENERAL,
    "logsumexp": ("scipy", "cupy", "torch", "jax"),
}


def folds(function: str, rank: int, axis: int) -> dict[str, Binder]:
    """Return the peers that have a scan or a reduction."""

    def bind(peer: str, x: Array) -> Call:
        spelled = _spellings(peer)[function]
        if peer == "jax":
            return partial(import_module("jax").jit(lambda x: spelled(x, axis)), x)
        return partial(spelled, x, axis)

    offering = _OFFERED_BY.get(function, ())
    return {peer: partial(bind, peer) for peer in offering if peer != "pyopencl" or rank == 1}


def recurrences(rank: int, axis: int) -> dict[str, Binder]:
    """Return the peers that have a linear recurrence along this axis."""

    def jax(b: Array, a: Array) -> Call:
        def compose(f: Any, g: Any) -> Any:
            return f[0] * g[0], g[0] * f[1] + g[1]

        xp = import_module("jax")
        scan = xp.jit(lambda a, b: xp.lax.associative_scan(compose, (a, b), axis=axis)[1])
        return partial(scan, a, b)

    def fla(b: Array, a: Array) -> Call:
        scan, log_a = import_module("fla.ops.hgrn").chunk_hgrn, a.log()
        return lambda: scan(b, log_a)[0]

    def accelerated(b: Array, a: Array) -> Call:
        return partial(import_module("accelerated_scan.scalar").scan, a, b)

    special: dict[tuple[int, int], dict[str, Binder]] = {
        (3, 1): {"fla-core": fla},
        (3, 2): {"accelerated-scan": accelerated},
    }
    return {"jax": jax, **special.get((rank, axis), {})}
