"""The adapter: describes arrays and tracers to the frontend, and binds the primitive."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from xscan.contract import Explanation, Plan, Problem, Scalar, Spec, Traits
from xscan.frontend.function import Call
from xscan.frontend.operands import mixed
from xscan.interop.jax import lowering
from xscan.interop.jax.primitives import solve
from xscan.interop.kernels import backend_for
from xscan.operators import dtypes

_DOUBLES = frozenset({"int64", "uint64", "float64", "complex128"})


@dataclass(frozen=True)
class JaxDevice:
    """Where an array is. One plan serves all devices, since a tracer is not on any yet."""

    x64: bool
    device: Any = field(compare=False)

    def __str__(self) -> str:
        return str(self.device)


class JaxAdapter:
    """Implements `xscan.contract.Adapter`."""

    library = "jax.Array"

    def describe(self, x: Any) -> Spec:
        """Describe an array. Its layout is XLA's business."""
        if not all(isinstance(size, int) for size in x.shape):
            raise ValueError(f"an array's shape must be known, but is {x.shape}")
        place = JaxDevice(jax.config.jax_enable_x64, _device(x))
        return Spec(x.shape, _name(x.dtype), place, weak=x.weak_type and not x.ndim)

    def traits(self, device: Hashable) -> Traits:
        """Describe a device."""
        assert isinstance(device, JaxDevice)
        backend = backend_for(_platform(device.device))
        if device.x64:
            return Traits(backend, mutable=False)
        return Traits(backend, frozenset(dtypes.ALL) - _DOUBLES, "float32", "int32", mutable=False)

    def is_writable(self, x: Any) -> bool:
        """JAX's arrays are immutable."""
        return False

    def peek(self, x: Any) -> NDArray[Any] | None:
        """Return the values of a concrete array on the CPU."""
        on_host = not isinstance(x, jax.core.Tracer) and _device(x).platform == "cpu"
        return np.asarray(x) if on_host else None

    def upload(self, x: Any, like: Any) -> Any:
        """Put an array on the device of `like`, if it is tied to one. Otherwise JAX moves it."""
        tied = not isinstance(like, jax.core.Tracer) and like.committed and len(like.devices()) == 1
        if isinstance(x, np.ndarray):
            x = jnp.array(x.astype(x.dtype.newbyteorder("="), copy=False))
        return jax.device_put(x, _device(like)) if tied and _device(x) != _device(like) else x

    def to_numpy(self, x: Any) -> NDArray[Any]:
        """Copy an array to the host."""
        return np.array(x)

    def plan(self, problem: Problem) -> Plan:
        """Solve a problem."""
        return JaxPlan(problem)


class JaxPlan:
    """Implements `xscan.contract.Plan`."""

    def __init__(self, problem: Problem) -> None:
        self._problem, call = problem, Call.of(problem)
        has_scalars = any(isinstance(each, Scalar) for each in problem.operands)
        # As arrays, scalars need no new program for each value.
        self._on_arrays = (
            call if call and has_scalars and not call.function.static_scalars else None
        )

    def __call__(self, operands: Sequence[Any], out: Sequence[Any]) -> Sequence[Any]:
        """Return the results."""
        arrays = [x for x in operands if isinstance(x, jax.Array)]
        _require_one_device(arrays)
        if self._on_arrays:
            return self._on_arrays(*(x if x is None else jnp.asarray(x) for x in operands))
        pairs = zip(operands, self._problem.operands, strict=True)
        scalars = tuple(x.tobytes() for x, described in pairs if isinstance(described, Scalar))
        return solve(lowering.Task(self._problem, scalars), arrays)

    def explain(self, operands: Sequence[Any], out: Sequence[Any]) -> Explanation:
        """Say what the same call would do, without doing it."""
        device = _device(next(x for x in operands if isinstance(x, jax.Array)))
        return lowering.explain(self._problem, _platform(device))


@cache
def _name(dtype: Any) -> str:
    return str(dtype)


def _device(x: Any) -> Any:
    """Return one of an array's devices, or for a tracer that of new arrays."""
    if not isinstance(x, jax.core.Tracer):
        return next(iter(x.devices()))
    chosen = jax.config.jax_default_device
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


@cache
def _platform(device: Any) -> str:
    """Tell NVIDIA's GPUs from the others, all of which JAX calls `gpu`."""
    is_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
    return "cuda" if is_cuda else str(device.platform)


def _require_one_device(arrays: Sequence[Any]) -> None:
    placed = [x.devices() for x in arrays if not isinstance(x, jax.core.Tracer) and x.committed]
    for devices in placed[1:]:
        if devices != placed[0]:
            both = (", ".join(sorted(map(str, each))) for each in (placed[0], devices))
            raise mixed(*(f"jax.Array on {names}" for names in both))
