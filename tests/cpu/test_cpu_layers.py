"""What the conformance suite cannot see of the CPU's layers: windows, threads and vector widths."""

import itertools

import numpy as np
import pytest

import xscan
from xscan.conformance.checks import relative_error
from xscan.conformance.layers import DELTA_RULE, EVERY_LAYER, SELECTIVE_SCAN
from xscan_numpy.layers import partition
from xscan_numpy.layers.partition import Sizes

SIZES = [
    Sizes(b, L, G * heads, P, G, 128, b, width=64, chunk=32, work=8192, whole_heads=whole)
    for b, L, heads, P, G, whole in itertools.product(
        (0, 1, 70), (0, 1, 10**7), (0, 1, 7, 24), (0, 64, 200), (1, 8), (False, True)
    )
]


def run(layer, arguments):
    operands, options = layer.positional(arguments)
    return getattr(xscan, layer.name)(*operands, **options)


def explain(layer, arguments):
    operands, options = layer.positional(arguments)
    return xscan.explain(getattr(xscan, layer.name), *operands, **options)


def widened(x, columns):
    """Return the same values with other strides, so that a call is planned afresh."""
    wide = np.zeros((*x.shape[:-1], x.shape[-1] + columns), x.dtype)[..., : x.shape[-1]]
    wide[...] = x
    return wide


@pytest.mark.parametrize("threads", [1, 2, 64])
def test_tasks_cover_every_strip_and_token_and_stay_short(threads):
    for sizes in SIZES:
        for split in partition.forward(sizes, threads), partition.backward(sizes):
            assert 0 <= split.blocks * split.strips - sizes.group_strips < split.strips
            assert split.tasks == sizes.states * sizes.groups * split.blocks
            assert split.window % sizes.chunk == 0
            assert len(split.windows(sizes)) * split.window >= sizes.length
            assert split.window * split.strips * sizes.work <= 1 << 28
            assert 1 <= split.workers(threads) <= threads
        assert not sizes.whole_heads or partition.backward(sizes).strips % sizes.head_strips == 0


@pytest.mark.parametrize("threads", [2, 3, 4, 8, 12])
def test_one_sequence_is_shared_evenly(threads):
    sizes = Sizes(1, 2048, 24, 64, 1, 128, 1, width=64, chunk=32, work=8192)
    assert partition.forward(sizes, threads).tasks % threads == 0


@EVERY_LAYER
def test_neither_threads_nor_windows_change_a_bit(layer, monkeypatch):
    arguments, y = layer.full(1, 400, **layer.real_heads), layer.narrow[0]
    arguments["cu_seqlens"] = np.array([0, 0, 233, 240, 400])
    arguments["initial_state"] = layer.states(arguments, 4)
    expected, seen = run(layer, arguments), {explain(layer, arguments).schedule}
    for threads, most_work in (1, 1), (3, 1 << 19), (16, 1 << 17):
        monkeypatch.setenv("XSCAN_NUM_THREADS", str(threads))
        monkeypatch.setattr(partition, "_LEAST_WORK", 1)
        monkeypatch.setattr(partition, "_MOST_WORK", most_work)
        arguments[y] = widened(arguments[y], threads)
        seen.add(explain(layer, arguments).schedule)
        np.testing.assert_equal(run(layer, arguments), expected)
    assert len(seen) == 4


@EVERY_LAYER
def test_scratch_does_not_grow_with_the_length(layer):
    def scratch(length):
        arguments = layer.full(1, 1, **layer.real_heads)
        for name in set(layer.per_token) & set(arguments):
            x = arguments[name]
            arguments[name] = np.broadcast_to(x, (1, length, *x.shape[2:]))
        return explain(layer, arguments).scratch_bytes

    assert scratch(1 << 20) == scratch(2048) < 32 << 20


@EVERY_LAYER
def test_a_processor_with_narrow_vectors(layer, plain_processor):
    for dtype in "float16", "float64":
        arguments = layer.full(1, 45, dtype=dtype)
        layer.assert_right(run(layer, arguments), arguments)


def fading(layer, length, log_decay):
    """Return what some tokens that write nothing leave of a state of ones."""
    zeros, ones = np.zeros((1, length, 1, 1), np.float32), np.ones((1, 1, 1, 1), np.float32)
    if layer is DELTA_RULE:
        x = zeros[..., 0]
        return xscan.gated_delta_rule(*[zeros] * 3, x, log_decay=x + log_decay, initial_state=ones)
    x, A = zeros[..., 0], ones[0, 0] * log_decay
    return xscan.selective_scan(x, x + 1, A, zeros, zeros, initial_state=ones[0])


@pytest.mark.parametrize("layer", [DELTA_RULE, SELECTIVE_SCAN], ids=repr)
def test_a_slow_decay_is_not_rounded_alike_at_every_token(layer):
    for log_decay in -1e-4, -3e-5:
        expected = np.full(1, np.exp(20_000 * log_decay))
        assert relative_error(fading(layer, 20_000, log_decay).state.ravel(), expected) <= 4e-5
