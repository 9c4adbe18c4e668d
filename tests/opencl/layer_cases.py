"""A small case of each path of the tiled layers. Each takes a queue, as in `ssd_cases`."""

from functools import partial

import ml_dtypes  # noqa: F401  Importing it gives NumPy the name "bfloat16".
import numpy as np

import xscan
from xscan.conformance.layers import CAUSAL_CONV, DELTA_RULE, SELECTIVE_SCAN
from xscan_opencl import backend

LAYERS = DELTA_RULE, SELECTIVE_SCAN, CAUSAL_CONV
RAGGED_SIZES = {
    "gated_delta_rule": {"H": 1, "G": 1, "K": 37, "V": 7},
    "selective_scan": {"E": 14, "G": 2, "N": 9},
    "causal_conv": {"E": 7, "W": 6},
}
DENSE_SIZES = {
    "gated_delta_rule": {"H": 1, "G": 1, "K": 20, "V": 68},
    "selective_scan": {"E": 68, "G": 1, "N": 8},
    "causal_conv": {"E": 68, "W": 4},
}


def run(queue, layer, arguments):
    """Call a layer or its step, which must run on the device."""
    function = getattr(xscan, layer.name + "_step" * ("state" in arguments))
    operands, options = layer.positional(
        {
            name: backend.asarray(x, queue) if isinstance(x, np.ndarray) else x
            for name, x in arguments.items()
        }
    )
    assert xscan.explain(function, *operands, **options).backend == "opencl"
    return tuple(map(backend.to_numpy, function(*operands, **options)))


def length_of(layer):
    """Return a length that needs another tile."""
    return 75 if layer is CAUSAL_CONV else 21


def packed(layer, sizes, dtype="float32", extras=""):
    """Return every option at once, on a short sequence, an empty one and a longer one."""
    length, extras = length_of(layer), f"{layer.everything} {extras}"
    arguments = layer.sample(1, length, dtype=dtype, extras=extras, **sizes[layer.name])
    offsets = np.array([0, 2, 2, length])
    return arguments | {"cu_seqlens": offsets, "initial_state": layer.states(arguments, 3)}


def dense_halves(queue, layer):
    arguments = packed(layer, DENSE_SIZES, "bfloat16", layer.widest)
    layer.assert_right(run(queue, layer, arguments), arguments)


def time_is_contiguous(queue, layer):
    arguments = layer.sample(1, length_of(layer), dtype="float64", **RAGGED_SIZES[layer.name])
    arguments = {name: np.asfortranarray(x) for name, x in arguments.items()}
    layer.assert_right(run(queue, layer, arguments), arguments)


def offsets_out_of_bounds(queue, layer):
    arguments = packed(layer, RAGGED_SIZES)
    arguments["cu_seqlens"][2] = length_of(layer)
    wild = arguments | {"cu_seqlens": np.array([-7, 2, 1 << 40, -(1 << 40)])}
    layer.assert_right(run(queue, layer, wild), arguments)


def slots_out_of_bounds(queue, layer):
    arguments = layer.full(3, 1, **RAGGED_SIZES[layer.name])
    pool = arguments["initial_state"]
    options = {"state": pool, "inplace": True, "state_indices": np.array([3, 1, -2], np.int8)}
    y, state = run(queue, layer, layer.tokens(arguments, 0) | options)
    right_y, right_state = layer.expected(arguments)
    right_y[::2] = 0
    np.testing.assert_allclose(y, right_y[:, 0], atol=1e-5)
    np.testing.assert_allclose(state, [pool[0], right_state[1], pool[2]], atol=1e-5)


def _for_each_layer(*cases):
    return {
        f"{layer} {case.__name__}": partial(case, layer=layer) for layer in LAYERS for case in cases
    }


RAGGED = _for_each_layer(offsets_out_of_bounds, slots_out_of_bounds)
CASES = RAGGED | _for_each_layer(dense_halves, time_is_contiguous)
