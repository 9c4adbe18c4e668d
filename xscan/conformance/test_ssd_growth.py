"""A state of zero stays zero however fast it would grow, though `exp` of a span overflows."""

from itertools import pairwise

import numpy as np
import pytest

from xscan.conformance.checks import assert_equal
from xscan.conformance.layers import BOUNDS, SSD
from xscan.conformance.layers.ssd import ones

EVERY_FLOAT = pytest.mark.parametrize("dtype", BOUNDS)


def check_late_starts(target, arguments, rate, silent="x", offsets=None):
    """Let the even heads grow by `exp(rate)` a token, with nothing to grow until a sequence ends.

    The tokens before that have zeros for `silent`, so the result is that of the last few alone.
    """
    length, few = arguments["x"].shape[1], 3 if rate <= 3 else 1
    arguments["log_decay"][..., ::2] = rate
    sequences = list(pairwise(offsets or [0, length]))
    ends = [np.arange(max(start, stop - few), stop) for start, stop in sequences]
    live = np.isin(np.arange(length), np.concatenate(ends))
    arguments[silent][:, ~live] = 0
    packed = {"cu_seqlens": offsets} if offsets else {}
    y, state = SSD.run(target, arguments | packed)
    assert not y[:, ~live].any(), f"{np.isnan(y).sum()} outputs are NaN"
    packed = {"cu_seqlens": np.cumsum([0, *map(len, ends)])} if offsets else {}
    SSD.assert_right((y[:, live], state), SSD.tokens(arguments, live) | packed)


@EVERY_FLOAT
def test_growth_times_nothing(target, dtype):
    x = [0] * 999 + [4]
    y, state = SSD.run(target, ones(1000, dtype=dtype, A=3, x=x))
    assert_equal(y.ravel(), x, dtype)
    assert state.item() == 4


@EVERY_FLOAT
@pytest.mark.parametrize(("P", "N"), [(5, 3), (32, 16), (64, 128)])
def test_growth_within_a_few_tokens_or_across_many(target, dtype, P, N):
    for rate, silent in [(0.5, "x"), (3, "x"), (3, "B"), (30, "x"), (30, "dt")]:
        arguments = SSD.sample(2, 333, 2, P, 1, N, dtype=dtype, extras="log_decay")
        check_late_starts(target, arguments, rate, silent)


@EVERY_FLOAT
@pytest.mark.parametrize("rate", [2**-4, 3])
def test_growth_in_a_sequence_that_is_long_enough_to_split(target, dtype, rate):
    arguments = SSD.sample(1, 20_011, 1, 32, 1, 16, dtype=dtype, extras="log_decay")
    check_late_starts(target, arguments, rate)


@EVERY_FLOAT
def test_growth_in_packed_sequences(target, dtype):
    arguments = SSD.sample(1, 3000, 2, 32, 1, 16, dtype=dtype, extras="log_decay")
    check_late_starts(target, arguments, 3, offsets=[0, 70, 70, 71, 400, 2950, 3000])


@EVERY_FLOAT
@pytest.mark.parametrize(("P", "N"), [(5, 3), (64, 128)])
def test_growth_that_overflows_in_one_step(target, dtype, P, N):
    arguments = SSD.sample(2, 1, 2, P, 1, N, dtype=dtype, extras="log_decay initial_state")
    arguments["initial_state"][...] = 0
    step = SSD.tokens(arguments, 0) | {"state": arguments["initial_state"]}
    y, state = SSD.run(target, step | {"log_decay": step["log_decay"] + 1000})
    SSD.assert_right((y[:, None], state), arguments)
