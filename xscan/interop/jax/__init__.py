"""JAX's arrays on xscan's kernels: no copy, on XLA's stream and buffers, differentiable."""

import jax

from xscan.interop.versions import require_supported

require_supported(jax)

from xscan.interop.jax.arrays import JaxAdapter  # noqa: E402

adapter = JaxAdapter()

__all__ = ["adapter"]
