"""The other libraries: which there are, their arrays, and how each spells the scans."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple, TypeAlias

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
    "index_add": Peer("torch", ("numpy", "cuda"), "torch", "ready"),  # With atomics, on a GPU.
    "bottleneck": Peer("bottleneck", ("numpy",), "native", "ready"),
    "numbagg": Peer("numbagg", ("numpy",), "native", "compiles"),
    "jax": Peer("jax", ("numpy", "cuda"), "jax", "compiles"),
    "transformers": Peer("transformers", ("numpy",), "torch", "compiles"),
    "unswitched": Peer("transformers", ("numpy", "cuda"), "torch", "ready"),  # Its whole models.
    "mamba-ssm": Peer("mamba_ssm", ("cuda",), "torch", "tunes"),
    "fla-core": Peer("fla", ("cuda",), "torch", "tunes"),
    "accelerated-scan": Peer("accelerated_scan", ("cuda",), "torch", "tunes"),
}
_WIDE = ("int64", "uint64", "float64", "complex128")


def has_torch(device: Device) -> bool:
    """Return whether torch can hold this device's arrays."""
    if device.name == "opencl" or not find_spec("torch"):
        return False
    return device.name == "numpy" or import_module("torch").cuda.is_available()


class Torch(Arrays):
    """torch's tensors."""

    def __init__(self, device: Device) -> None:
        self._torch, self._device = import_module("torch"), device

    def share(self, x: Array) -> Array:
        """Share an array's memory."""
        if x.dtype.name == "bfloat16":
            return self._torch.from_dlpack(x.view(np.int16)).view(self._torch.bfloat16)
        return self._torch.from_dlpack(x)

    def synchronize(self, result: Any) -> None:
        """Wait for the device."""
        self._device.synchronize(result)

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

    def share(self, x: Array) -> Array:
        """Share an array's memory."""
        self._device.synchronize(x)
        return _in_x64(partial(self._jax.numpy.from_dlpack, x))

    def synchronize(self, result: Any) -> None:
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


Spelling: TypeAlias = str | Callable[..., Array]
"""A peer's function of `(x, axis)`, or its name as `pkgutil.resolve_name` takes it."""

_LIKE_NUMPY = {"numpy": "numpy", "cupy": "cupy", "torch": "torch", "jax": "jax.numpy"}
_OTHERWISE: dict[str, dict[str, Spelling]] = {
    "cumsum": {"pyopencl": "pyopencl.array:cumsum"},
    "sum": {"pyopencl": "pyopencl.array:sum"},
    "max": {"torch": "torch:amax", "pyopencl": "pyopencl.array:max"},
    "min": {"torch": "torch:amin", "pyopencl": "pyopencl.array:min"},
    "var": {"torch": lambda x, axis: x.var(axis, correction=0)},
    "std": {"torch": lambda x, axis: x.std(axis, correction=0)},
    "cumargmax": {"torch": lambda x, axis: x.cummax(axis).indices},
    "cumargmin": {"torch": lambda x, axis: x.cummin(axis).indices},
    "fill_forward": {
        "bottleneck": lambda x, axis: resolve_name("bottleneck:push")(x, axis=axis),
        "numbagg": lambda x, axis: resolve_name("numbagg:ffill")(x, axis=axis),
    },
    "cummax": {
        "numpy": "numpy:maximum.accumulate",
        "torch": lambda x, axis: x.cummax(axis).values,
        "jax": "jax.lax:cummax",
    },
    "cummin": {
        "numpy": "numpy:minimum.accumulate",
        "torch": lambda x, axis: x.cummin(axis).values,
        "jax": "jax.lax:cummin",
    },
    "cumlogsumexp": {
        "numpy": "numpy:logaddexp.accumulate",
        "torch": "torch:logcumsumexp",
        "jax": "jax.lax:cumlogsumexp",
    },
    "logsumexp": {
        "scipy": "scipy.special:logsumexp",
        "cupy": "cupyx.scipy.special:logsumexp",
        "torch": "torch:logsumexp",
        "jax": "jax.nn:logsumexp",
    },
}
REVERSED_CUMSUM: dict[str, Spelling] = {
    **dict.fromkeys(("numpy", "cupy"), lambda x, at: np.flip(np.flip(x, at).cumsum(at), at)),
    "torch": lambda x, axis: x.flip(axis).cumsum(axis).flip(axis),
    "jax": lambda x, axis: resolve_name("jax.lax:cumsum")(x, axis, reverse=True),
}


def spellings(name: str) -> dict[str, Spelling]:
    """Return each peer's spelling of a scan or a reduction. What NumPy has, most have."""
    usual = {peer: f"{module}:{name}" for peer, module in _LIKE_NUMPY.items() if hasattr(np, name)}
    return {**usual, **_OTHERWISE.get(name, {})}


def resolve(spelling: Spelling) -> Callable[..., Array]:
    """Return a function, importing its library."""
    return resolve_name(spelling) if isinstance(spelling, str) else spelling


def binders(spelled: Mapping[str, Spelling], rank: int, axis: int) -> dict[str, Binder]:
    """Return the peers' calls along an axis. PyOpenCL's functions take none."""

    def bind(peer: str, x: Array) -> Call:
        function = resolve(spelled[peer])
        if peer == "jax":
            return jitted(lambda x: function(x, axis))(x)
        return partial(function, x) if peer == "pyopencl" else partial(function, x, axis)

    return {peer: partial(bind, peer) for peer in spelled if peer != "pyopencl" or rank == 1}


def jitted(function: Callable[..., Any]) -> Binder:
    """Return JAX's call of a function."""

    def bind(*inputs: Array) -> Call:
        call = partial(import_module("jax").jit(function), *inputs)
        return partial(_in_x64, call) if any(x.dtype.name in _WIDE for x in inputs) else call

    return bind


def _in_x64(call: Call) -> Any:
    """Turn on JAX's 64-bit types for one call. Others are timed in its default mode."""
    jax = import_module("jax")
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        return call()


def backward(bind: Binder) -> Binder:
    """Extend torch's call with its backward pass. The last input is the first result's gradient."""

    def bind_gradients(*inputs: Array) -> Call:
        leaves = [x.detach().requires_grad_() for x in inputs[:-1]]
        forward, grad = bind(*leaves), import_module("torch").autograd.grad
        return lambda: grad(y[0] if isinstance(y := forward(), tuple) else y, leaves, inputs[-1])

    return bind_gradients


def affine(earlier: Any, later: Any) -> Any:
    """Compose two maps `h -> a * h + b`, each given as `(b, a)`."""
    return later[1] * earlier[0] + later[0], earlier[1] * later[1]


def recurrences(rank: int, axis: int) -> dict[str, Binder]:
    """Return the peers that have a linear recurrence along this axis."""

    def jax(b: Array, a: Array) -> Array:
        return import_module("jax").lax.associative_scan(affine, (b, a), axis=axis)[0]

    def fla(b: Array, a: Array) -> Call:
        scan, log_a = import_module("fla.ops.hgrn").chunk_hgrn, a.log()
        return lambda: scan(b, log_a)[0]

    def accelerated(b: Array, a: Array) -> Call:
        return partial(import_module("accelerated_scan.scalar").scan, a, b)

    special: dict[tuple[int, int], dict[str, Binder]] = {
        (3, 1): {"fla-core": fla},
        (3, 2): {"accelerated-scan": accelerated},
    }
    return {"jax": jitted(jax), **special.get((rank, axis), {})}
