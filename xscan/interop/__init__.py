"""Adapters for libraries that have arrays but no kernels of ours: torch, JAX and Dask."""
