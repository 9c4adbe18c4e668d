"""JAX's arrays on xscan's kernels: no copy, on XLA's stream and buffers, differentiable."""

from xscan.interop.jax.arrays import JaxAdapter

adapter = JaxAdapter()

__all__ = ["adapter"]
