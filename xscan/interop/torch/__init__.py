"""torch's tensors on xscan's kernels: no copy, on torch's stream and allocator, differentiable."""

from xscan.interop.torch.tensors import TorchAdapter

adapter = TorchAdapter()

__all__ = ["adapter"]
