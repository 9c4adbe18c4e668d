"""Scans, reductions and recurrent layers, on whichever device holds the array.

Pass an array of NumPy, CuPy, PyOpenCL, torch, JAX, Dask or any Array API library. The result has
the same type, on the same device, and the same bits on every run.

    Scans        cumulative_sum, cumulative_prod, cumulative_max, cumulative_min,
                 cumulative_logsumexp, linear_recurrence, segsum
    Reductions   sum, prod, mean, max, min, argmax, argmin, logsumexp
    Your own     associative_scan, associative_reduce and map, with the functions of xscan.math
    Layers       ssd and ssd_step (Mamba-2), which return a LayerResult
    Devices      asarray, backend_of, available_backends, explain
    Drop-ins     xscan.compat.mamba_ssm, xscan.compat.transformers

Examples:
    >>> xscan.cumulative_sum([1, 2, 3], reverse=True)
    array([6, 5, 3])
"""

from xscan import math
from xscan.frontend.devices import asarray, available_backends, backend_of
from xscan.frontend.explain import explain
from xscan.functions.associative import associative_reduce, associative_scan, map
from xscan.functions.extremes import argmax, argmin, cumulative_max, cumulative_min, max, min
from xscan.functions.logsumexp import cumulative_logsumexp, logsumexp
from xscan.functions.mean import mean
from xscan.functions.products import cumulative_prod, prod
from xscan.functions.recurrence import linear_recurrence
from xscan.functions.segsum import segsum
from xscan.functions.sums import cumulative_sum, sum
from xscan.layers.layer import LayerResult
from xscan.layers.layer import LayerResult as SSDResult
from xscan.layers.ssd.functions import ssd, ssd_step

__version__ = "0.1.0"

__all__ = [
    "LayerResult",
    "SSDResult",
    "argmax",
    "argmin",
    "asarray",
    "associative_reduce",
    "associative_scan",
    "available_backends",
    "backend_of",
    "cumulative_logsumexp",
    "cumulative_max",
    "cumulative_min",
    "cumulative_prod",
    "cumulative_sum",
    "explain",
    "linear_recurrence",
    "logsumexp",
    "map",
    "math",
    "max",
    "mean",
    "min",
    "prod",
    "segsum",
    "ssd",
    "ssd_step",
    "sum",
]
