"""The `opencl` backend: OpenCL C 1.2 kernels for PyOpenCL's arrays."""

from xscan.contract import Backend
from xscan_opencl.adapter import OpenCLBackend
from xscan_opencl.engines import kernels

backend: Backend = OpenCLBackend()

__all__ = ["backend", "kernels"]
