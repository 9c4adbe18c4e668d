"""The CPU backend: NumPy arrays, and kernels that are compiled for this machine."""

from xscan_numpy.arrays import NumPyBackend
from xscan_numpy.engines import CPUKernels

kernels = CPUKernels()
backend = NumPyBackend(kernels)

__all__ = ["backend", "kernels"]
