"""The same input gives the same bits, whatever else the device is doing."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xscan
from xscan.conformance import libraries, samples
from xscan.conformance.layers import EVERY_LAYER, HALF_AND_FULL
from xscan.conformance.target import same_bits


@pytest.fixture(autouse=True)
def _compiled(target):
    target.needs_compiled()


@contextlib.contextmanager
def other_work(target, like):
    """Keep the device busy from another thread."""
    done = threading.Event()

    def work():
        with libraries.another_stream(like) as device:
            x = xscan.asarray(np.ones(2**22, np.float32), backend=target.name, device=device)
            while not done.is_set():
                target.get(xscan.cumulative_sum(x)[-1:])

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(work)
        try:
            yield
        finally:
            done.set()
        worker.result()


def assert_repeats(target, function, *arguments, runs=5, **options):
    arguments, options = target.put(arguments), target.put(options)

    def run():
        results = target.get(target.call(function, *arguments, **options))
        return results if isinstance(results, tuple) else (results,)

    first = run()
    with other_work(target, arguments[0]):
        for _ in range(runs - 1):
            assert all(map(same_bits, run(), first))


@pytest.mark.parametrize("length", [2**22, pytest.param(2**26, marks=pytest.mark.large)])
def test_a_long_sum(target, length):
    x = np.random.default_rng(0).random(length, np.float32) - np.float32(0.5)
    assert_repeats(target, "cumulative_sum", x, runs=20)


@pytest.mark.parametrize("function", ["cumulative_sum", "sum", "logsumexp"])
@pytest.mark.parametrize(("shape", "axis"), [((3, 300_007), 1), ((20_011, 64), 0)], ids=str)
def test_rows_and_columns(target, function, shape, axis):
    assert_repeats(target, function, samples.values(shape), axis=axis)


@EVERY_LAYER
@HALF_AND_FULL
def test_layers(target, layer, dtype):
    operands, options = layer.positional(layer.full(1, 5003, dtype=dtype, **layer.few_heads))
    assert_repeats(target, layer.name, *operands, **options)
