"""What the conformance suite cannot see of the CPU's SSD: windows, threads and vector widths."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

import xscan
from xscan.conformance.layers import SSD
from xscan.conformance.layers.ssd import ones
from xscan.layers.ssd.problem import SSDSizes
from xscan_numpy.layers.ssd import partition

SIZES = [
    SSDSizes(b, L, G * heads, P, G, N, b)
    for b, L, heads, P, G, N in itertools.product(
        (0, 1, 70), (0, 1, 10**7), (0, 1, 7, 24), (0, 64, 4096), (1, 8), (0, 128)
    )
]


def ssd(arguments):
    operands, options = SSD.positional(arguments)
    return xscan.ssd(*operands, **options)


def widened(x, columns):
    """Return the same values with other strides, so that a call is planned afresh."""
    wide = np.zeros((*x.shape[:-1], x.shape[-1] + columns), x.dtype)[..., : x.shape[-1]]
    wide[...] = x
    return wide


@pytest.mark.parametrize("threads", [1, 2, 64])
def test_tasks_cover_every_head_and_token_and_stay_short(threads):
    for sizes in SIZES:
        for division in partition.forward(sizes, threads), partition.backward(sizes):
            group_heads = sizes.heads // sizes.groups
            assert 0 <= division.blocks * division.heads - group_heads < division.heads
            assert division.tasks == sizes.states * sizes.groups * division.blocks
            assert division.window % partition.CHUNK == 0
            assert len(division.windows(sizes)) * division.window >= sizes.length
            assert division.window * division.heads * sizes.head_size * sizes.state_size <= 1 << 28
            assert 1 <= division.workers(threads) <= threads


@pytest.mark.parametrize("threads", [2, 3, 4, 8, 12])
def test_one_sequence_is_shared_evenly(threads):
    assert partition.forward(SSDSizes(1, 2048, 24, 64, 1, 128, 1), threads).tasks % threads == 0


def test_neither_threads_nor_windows_change_a_bit(monkeypatch):
    arguments = SSD.sample(1, 700, 14, 40, 2, 24, extras="D z softplus")
    arguments["cu_seqlens"] = np.array([0, 0, 333, 340, 700])
    expected = ssd(arguments)
    SSD.assert_right(expected, arguments)
    seen = set()
    for threads, most_work in (1, 1), (3, 1 << 19), (16, 1 << 17):
        monkeypatch.setenv("XSCAN_NUM_THREADS", str(threads))
        monkeypatch.setattr(partition, "_LEAST_WORK", 1)
        monkeypatch.setattr(partition, "_MOST_WORK", most_work)
        arguments["x"] = widened(arguments["x"], threads)
        operands, options = SSD.positional(arguments)
        seen.add(xscan.explain(xscan.ssd, *operands, **options).schedule)
        for actual, wanted in zip(ssd(arguments), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)
    assert len(seen) == 3


def test_scratch_does_not_grow_with_the_length():
    def scratch(length):
        shapes = (1, length, 24, 64), (1, length, 24), (24,), *[(1, length, 1, 128)] * 2
        operands = [np.broadcast_to(np.float32(0), shape) for shape in shapes]
        return xscan.explain(xscan.ssd, *operands).scratch_bytes

    assert scratch(1 << 20) == scratch(2048) < 32 << 20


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
    roundings = 20_000 / partition.CHUNK
    assert ssd(arguments).state == pytest.approx(expected, rel=roundings * 2.0**-24)


NARROW = """
import ml_dtypes, xscan
from xscan.conformance.layers import SSD
from xscan.conformance.layers.ssd import ones
for dtype in "float16", "float64":
    arguments = SSD.sample(1, 45, 2, 21, 1, 19, dtype=dtype, extras="D z")
    operands, options = SSD.positional(arguments)
    SSD.assert_right(xscan.ssd(*operands, **options), arguments)
"""


def test_a_processor_with_narrow_vectors():
    environment = os.environ | {"_XSCAN_CPU": "generic"}
    subprocess.run([sys.executable, "-c", NARROW], env=environment, check=True)
