"""The `opencl` backend: OpenCL C 1.2 kernels for PyOpenCL's arrays."""
