"""The adapter: describes tensors to the frontend."""

from collections.abc import Hashable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from xscan.contract import Plan, Problem, Traits
from xscan.interop.torch.memory import TYPES, TorchDevice, describe, sketch, spec_of
from xscan.interop.torch.plan import TorchPlan
from xscan.operators import dtypes


class TorchAdapter:
    """Implements `xscan.contract.Adapter`."""

    library = "torch.Tensor"

    describe = staticmethod(describe)
    sketch = staticmethod(sketch)
    spec_of = staticmethod(spec_of)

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
