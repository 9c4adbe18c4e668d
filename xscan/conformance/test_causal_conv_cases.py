"""Sequences that are shorter than the convolution, and inputs that must leave no trace."""

import numpy as np

from xscan.conformance.checks import assert_equal
from xscan.conformance.layers import CAUSAL_CONV, HALF_AND_FULL


def test_the_last_column_weighs_the_current_token(target):
    x, weight = np.float32([[[1], [2]]]), np.float32([[1000, 100, 10, 1]])
    y, state = target.run("causal_conv", x, weight, initial_state=np.float32([[[7, 8, 9]]]))
    assert_equal(y.ravel(), [7891, 8912], "float32")
    assert_equal(state.ravel(), [9, 1, 2], "float32")


@HALF_AND_FULL
def test_short_sequences_equal_separate_calls(target, dtype):
    arguments, offsets = CAUSAL_CONV.full(1, 12, dtype=dtype), [0, 1, 1, 3, 12]
    initial = CAUSAL_CONV.states(arguments, 4)
    packed = arguments | {"cu_seqlens": offsets, "initial_state": initial}
    _, states = CAUSAL_CONV.check(target, packed)
    for row in range(4):
        alone = CAUSAL_CONV.tokens(arguments, slice(*offsets[row : row + 2]))
        _, state = CAUSAL_CONV.check(target, alone | {"initial_state": initial[[row]]})
        assert_equal(states[[row]], state)


@HALF_AND_FULL
def test_a_nan_reaches_only_the_windows_that_hold_it(target, dtype):
    arguments = CAUSAL_CONV.full(dtype=dtype)
    arguments["x"][:, 31] = np.nan
    y, _ = CAUSAL_CONV.check(target, arguments)
    assert np.flatnonzero(np.isnan(y[0, :, 0])).tolist() == [31, 32, 33, 34]


@HALF_AND_FULL
def test_a_saturated_activation(target, dtype):
    arguments = CAUSAL_CONV.full(dtype=dtype)
    arguments["x"][:, ::8] *= 500
    CAUSAL_CONV.check(target, arguments)
