"""Scans, reductions and the Mamba-2 SSD layer, on whichever device holds the array."""

from xscan import math
from xscan.frontend.associative import associative_reduce, associative_scan
from xscan.frontend.devices import asarray, available_backends, backend_of
from xscan.frontend.explain import explain
from xscan.frontend.reductions import argmax, argmin, logsumexp, max, min, prod, sum
from xscan.frontend.scans import (
    cumulative_logsumexp,
    cumulative_max,
    cumulative_min,
    cumulative_prod,
    cumulative_sum,
    linear_recurrence,
    segsum,
)
from xscan.frontend.ssd import SSDResult, ssd, ssd_step

__version__ = "0.1.0"

__all__ = [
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
    "math",
    "max",
    "min",
    "prod",
    "segsum",
    "ssd",
    "ssd_step",
    "sum",
]
