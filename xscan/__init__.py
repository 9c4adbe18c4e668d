"""Scans, reductions and recurrent layers, on whichever device holds the array.

Pass an array of NumPy, CuPy, PyOpenCL, torch, JAX, Dask or any Array API library. The result has
the same type, on the same device, and the same bits on every run.

    Scans        cumulative_sum, cumulative_prod, cumulative_max, cumulative_min,
                 cumulative_logsumexp, cumulative_argmax, cumulative_argmin, fill_forward,
                 linear_recurrence, segsum
    Reductions   sum, prod, mean, var, std, max, min, argmax, argmin, logsumexp,
                 count_nonzero, any, all
    Groups       any of these by= Offsets, Labels or a rolling Window, and with NaNs skipped
    Your own     associative_scan, associative_reduce and map, with the functions of xscan.math
    Layers       ssd (Mamba-2), selective_scan (Mamba-1), gated_delta_rule and causal_conv.
                 For one token: ssd_step, selective_scan_step, gated_delta_rule_step and
                 causal_conv_step. Each returns a LayerResult
    Devices      asarray, backend_of, available_backends, explain
    Drop-ins     xscan.compat.mamba_ssm, .fla, .causal_conv1d and .transformers

Examples:
    >>> xscan.cumulative_sum([1, 2, 3], reverse=True)
    array([6, 5, 3])
"""

from xscan import math
from xscan.frontend.devices import asarray, available_backends, backend_of
from xscan.frontend.explain import explain
from xscan.frontend.groups import Labels, Offsets, Window
from xscan.functions.associative import associative_reduce, associative_scan, map
from xscan.functions.extremes import cumulative_max, cumulative_min, max, min
from xscan.functions.fill import fill_forward
from xscan.functions.logsumexp import cumulative_logsumexp, logsumexp
from xscan.functions.mean import mean
from xscan.functions.positions import argmax, argmin, cumulative_argmax, cumulative_argmin
from xscan.functions.products import cumulative_prod, prod
from xscan.functions.recurrence import linear_recurrence
from xscan.functions.segsum import segsum
from xscan.functions.sums import cumulative_sum, sum
from xscan.functions.truth import all, any, count_nonzero
from xscan.functions.variance import std, var
from xscan.layers.causal_conv.functions import causal_conv, causal_conv_step
from xscan.layers.delta_rule.functions import gated_delta_rule, gated_delta_rule_step
from xscan.layers.layer import LayerResult
from xscan.layers.layer import LayerResult as SSDResult
from xscan.layers.selective_scan.functions import selective_scan, selective_scan_step
from xscan.layers.ssd.functions import ssd, ssd_step

__version__ = "0.1.0"

__all__ = [
    "Labels",
    "LayerResult",
    "Offsets",
    "SSDResult",
    "Window",
    "all",
    "any",
    "argmax",
    "argmin",
    "asarray",
    "associative_reduce",
    "associative_scan",
    "available_backends",
    "backend_of",
    "causal_conv",
    "causal_conv_step",
    "count_nonzero",
    "cumulative_argmax",
    "cumulative_argmin",
    "cumulative_logsumexp",
    "cumulative_max",
    "cumulative_min",
    "cumulative_prod",
    "cumulative_sum",
    "explain",
    "fill_forward",
    "gated_delta_rule",
    "gated_delta_rule_step",
    "linear_recurrence",
    "logsumexp",
    "map",
    "math",
    "max",
    "mean",
    "min",
    "prod",
    "segsum",
    "selective_scan",
    "selective_scan_step",
    "ssd",
    "ssd_step",
    "std",
    "sum",
    "var",
]
