"""torch's tensors on xscan's kernels: no copy, on torch's stream and allocator, differentiable."""

import torch

from xscan.interop.versions import require_supported

require_supported(torch)

from xscan.interop.torch.tensors import TorchAdapter  # noqa: E402

adapter = TorchAdapter()

__all__ = ["adapter"]
