"""A small case of each SSD kernel. Each takes a queue, whose device may have made-up limits."""

from functools import partial
from unittest import mock

import ml_dtypes  # noqa: F401  Importing it gives NumPy the name "bfloat16".
import numpy as np

import xscan
from xscan.conformance.layers import SSD
from xscan_opencl import backend
from xscan_opencl.layers.ssd import recurrent


def run(queue, function, arguments, schedule=""):
    """Call a function on the device, which must describe its schedule so."""
    operands, options = SSD.positional(
        {
            name: xscan.asarray(x, backend="opencl", device=queue)
            if isinstance(x, np.ndarray)
            else x
            for name, x in arguments.items()
        }
    )
    assert schedule in xscan.explain(function, *operands, **options).schedule
    return tuple(map(backend.to_numpy, function(*operands, **options)))


def packed(offsets, P, N, dtype="float32"):
    """Return every option at once, with decays that force the state to be rescaled."""
    arguments = SSD.sample(1, offsets[-1], 1, P, 1, N, dtype=dtype, extras="D[H,P] z log_decay")
    arguments["log_decay"][0, 2::7] = -5
    arguments["log_decay"][0, 5::23] = -np.inf
    initial = np.random.default_rng(0).standard_normal((len(offsets) - 1, 1, P, N), np.float32)
    return arguments | {"cu_seqlens": np.array(offsets), "initial_state": initial}


def whole_sequences(queue, P, N, dtype="float32", schedule="whole"):
    arguments = packed([0, 3, 3, 38], P, N, dtype)
    SSD.assert_right(run(queue, xscan.ssd, arguments, schedule), arguments)


def cut_sequences(queue):
    arguments = packed([0, 2, 101], 9, 20)
    policies = {key: own._replace(shortest_span=16) for key, own in recurrent.POLICIES.items()}
    with mock.patch.dict(recurrent.POLICIES, policies):
        SSD.assert_right(run(queue, xscan.ssd, arguments, "in 3 spans"), arguments)


def state_in_global_memory(queue):
    with mock.patch.object(recurrent, "tiling", return_value=None):
        whole_sequences(queue, 3, 37, schedule="global memory")


def offsets_out_of_bounds(queue):
    arguments = packed([0, 3, 12, 12], 9, 20)
    wild = arguments | {"cu_seqlens": np.array([-7, 3, 1 << 40, -(1 << 40)])}
    SSD.assert_right(run(queue, xscan.ssd, wild), arguments)


def slots_out_of_bounds(queue):
    arguments = SSD.sample(3, 1, 2, 5, 1, 20, extras="D z initial_state")
    pool = arguments["initial_state"]
    options = {"state": pool, "inplace": True, "state_indices": np.array([3, 1, -2], np.int8)}
    y, state = run(queue, xscan.ssd_step, SSD.tokens(arguments, 0) | options)
    right_y, right_state = SSD.expected(arguments)
    np.testing.assert_allclose(y, right_y[:, 0] * [[[0]], [[1]], [[0]]], atol=1e-5)
    np.testing.assert_allclose(state, [pool[0], right_state[1], pool[2]], atol=1e-6)


CASES = {
    "ragged sizes": partial(whole_sequences, P=9, N=21),
    "dense halves": partial(whole_sequences, P=8, N=20, dtype="bfloat16"),
    "cut sequences": cut_sequences,
    "state in global memory": state_in_global_memory,
    "offsets out of bounds": offsets_out_of_bounds,
    "slots out of bounds": slots_out_of_bounds,
}
