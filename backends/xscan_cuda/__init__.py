"""xscan's CUDA backend: our own kernels, compiled with NVRTC and launched through CuPy."""

from xscan_cuda.adapter import backend
from xscan_cuda.engines import kernels

__all__ = ["backend", "kernels"]
