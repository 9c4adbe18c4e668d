"""The adapter: describes tensors to the frontend."""

from collections.abc import Hashable
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from xscan.contract import Plan, Problem, Spec, Traits
from xscan.contract.arrays import alignment_of
from xscan.interop.torch.memory import NAMES, TYPES, TorchDevice, device_of
from xscan.interop.torch.plan import TorchPlan
from xscan.operators import dtypes

_PLAIN = torch.Tensor.__torch_dispatch__
_UNKNOWN_SIZE = 2


class TorchAdapter:
    """Implements `xscan.contract.Adapter`."""

    library = "torch.Tensor"

    def describe(self, x: Any) -> Spec:
        """Describe a tensor. One that stands for another, under a transform, gets no strides."""
        if type(x).__torch_dispatch__ is not _PLAIN:
            return _describe_stand_in(x)
        try:
            address, shape, strides = x.data_ptr(), x.shape, x.stride()
        except RuntimeError:
            return _describe_stand_in(x)
        # Lazy conjugates and negatives, and lazy zeros with no address, have to be copied.
        readable = (address or not x.numel()) and not (x.is_conj() or x.is_neg())
        offset = address % 16 if readable else None
        return _describe(shape, x.dtype, x.device, strides, offset, torch.get_default_dtype())

    def traits(self, device: Hashable) -> Traits:
        """Describe a device."""
        assert isinstance(device, TorchDevice)
        missing = {"float64", "complex128"} if device.device.type == "mps" else set()
        return Traits(device.backend, frozenset(dtypes.ALL) - missing, device.default_float)

    def is_writable(self, x: Any) -> bool:
        """Return whether torch itself would write this tensor."""
        return bool(torch.is_inference_mode_enabled() or not x.is_inference())

    def peek(self, x: Any) -> NDArray[Any] | None:
        """Return the values of a real tensor on the CPU."""
        if not x.is_cpu or (spec := self.describe(x)).strides is None:
            return None
        # By its address: under `torch.func`, older torch wraps even the copy that `tolist` reads.
        layout = {"shape": spec.shape, "strides": spec.strides, "typestr": np.dtype(spec.dtype).str}
        interface = layout | {"data": (x.data_ptr(), True), "version": 3}
        return np.array(SimpleNamespace(__array_interface__=interface))

    def upload(self, x: Any, like: Any) -> Any:
        """Put an array on the device of `like`. A tensor keeps its gradient."""
        if isinstance(x, torch.Tensor):
            return x.to(like.device)
        name = x.dtype.name
        host = np.asarray(x, dtypes.computed_as(name), order="C")
        return torch.tensor(host, dtype=TYPES[name], device=like.device)

    def to_numpy(self, x: Any) -> NDArray[Any]:
        """Copy a tensor to the host, unless that would cut off its gradient."""
        if x.requires_grad and torch.is_grad_enabled():
            raise TypeError(
                "the tensor needs a gradient, which would be lost: call .detach() first"
            )
        if x.dtype is not torch.bfloat16:
            return np.asarray(x.numpy(force=True))
        import ml_dtypes

        bits = x.resolve_neg().view(torch.int16).numpy(force=True)
        return np.asarray(bits.view(ml_dtypes.bfloat16))

    def plan(self, problem: Problem) -> Plan:
        """Solve a problem."""
        return TorchPlan(problem)


@lru_cache(maxsize=1024)
def _describe(
    shape: Any, dtype: Any, device: Any, strides: Any, offset: int | None, default_dtype: Any
) -> Spec:
    in_bytes = None if strides is None else tuple(stride * dtype.itemsize for stride in strides)
    name, alignment = NAMES.get(dtype, str(dtype)), 0 if offset is None else alignment_of(offset)
    return Spec(tuple(shape), name, device_of(device, default_dtype), in_bytes, alignment)


def _describe_stand_in(x: Any) -> Spec:
    if x.layout is not torch.strided or x.is_nested:
        raise TypeError(f"got a sparse or nested tensor ({x.layout}), but need a dense one")
    # A symbolic size is checked at its example value, which pins nothing. The operator that is
    # recorded checks the real one when it runs.
    shape = tuple(size if isinstance(size, int) else _example(size) for size in x.shape)
    return _describe(shape, x.dtype, x.device, None, None, torch.get_default_dtype())


def _example(size: Any) -> int:
    return _UNKNOWN_SIZE if size.node.hint is None else int(size.node.hint)
