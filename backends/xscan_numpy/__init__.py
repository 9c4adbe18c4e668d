"""The CPU backend: NumPy arrays, and kernels that are compiled for this machine."""
