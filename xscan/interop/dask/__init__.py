"""Dask arrays: lazily, with the kernels of the chunks' backend in each chunk."""

from xscan.interop.dask.arrays import DaskAdapter

adapter = DaskAdapter()
