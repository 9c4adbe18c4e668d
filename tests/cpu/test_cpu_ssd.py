"""What the CPU's SSD does beyond what the conformance suite asks."""

import numpy as np
import pytest

import xscan
from xscan.conformance.layers import SSD
from xscan.conformance.layers.ssd import ones
from xscan_numpy.layers.ssd.common import CHUNK


def ssd(arguments):
    operands, options = SSD.positional(arguments)
    return xscan.ssd(*operands, **options)


def test_a_nan_does_not_get_past_an_infinite_decay():
    arguments = SSD.sample(1, 100, extras="log_decay")
    arguments["log_decay"][:, [40, 45]] = -np.inf
    clean = ssd(arguments)
    for name in "xBC":
        arguments[name][:, 42] = np.nan
    y, state = ssd(arguments)
    assert np.isnan(y[:, 42:45]).all()
    np.testing.assert_array_equal(y[:, :40], clean.y[:, :40])
    np.testing.assert_array_equal(y[:, 45:], clean.y[:, 45:])
    np.testing.assert_array_equal(state, clean.state)


def test_a_decay_is_rounded_once_for_each_chunk_not_each_token():
    arguments = ones(20_000, A=-1e-4, x=0, initial_state=1)
    _, expected = SSD.expected(arguments)
    roundings = 20_000 / CHUNK
    assert ssd(arguments).state == pytest.approx(expected, rel=roundings * 2.0**-24)
