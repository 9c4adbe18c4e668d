"""Machine code: what it calls, when it is freed, and that no thread's state reaches it."""

import gc
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import xscan
from xscan_numpy import compiler


def test_code_is_freed_once_nothing_can_run_it(monkeypatch, forget_plans):
    engines, create = [], compiler._llvm().create_mcjit_compiler

    def creating(*arguments):
        engines.append(create(*arguments))
        return engines[-1]

    monkeypatch.setattr(compiler._llvm(), "create_mcjit_compiler", creating)
    x = np.arange(9)
    xscan.cumulative_sum(x)
    forget_plans(plans=False)
    xscan.cumulative_max(x)
    assert xscan.cumulative_sum(x)[-1] == 36, "its plan holds it"
    assert [engine.closed for engine in engines] == [False, False]
    forget_plans()
    gc.collect()
    xscan.cumulative_min(x)
    assert [engine.closed for engine in engines] == [True, True, False]


def test_a_loaded_kernel_does_not_wait_for_a_compile(monkeypatch, tmp_path, forget_plans):
    compiling, done, llvm = threading.Event(), threading.Event(), compiler._llvm()
    monkeypatch.setenv("XSCAN_CACHE_DIR", str(tmp_path))
    compiler._cached_object.cache_clear()

    def slowly(source, object_code=compiler.object_code):
        with llvm.ffi.lib._lock:
            compiling.set()
            assert done.wait(60)
        return object_code(source)

    xscan.cumulative_sum(np.arange(100))
    monkeypatch.setattr(compiler, "object_code", slowly)
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(xscan.cumulative_max, np.arange(100))
        assert compiling.wait(60)
        assert xscan.cumulative_sum(np.arange(101))[-1] == 5050
        done.set()
        slow.result()


def test_no_thread_keeps_a_float_mode(monkeypatch, forget_plans):
    torch = pytest.importorskip("torch")
    x = np.full(4_000_000, 1e-40, np.float32)
    monkeypatch.setenv("XSCAN_NUM_THREADS", "9")  # More than have been started.
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormals")
    try:
        totals = [xscan.sum(x)]
        assert x[0] + x[0] == 0, "the caller's mode is put back"
    finally:
        torch.set_flush_denormal(False)
    totals += [xscan.sum(x) for _ in range(5)]
    assert len({total.tobytes() for total in totals}) == 1
    assert abs(totals[0] / (x.size * float(x[0])) - 1) < 1e-6


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_a_plain_processor_calls_no_library(plain_processor, monkeypatch, dtype):
    def checking(sources, load=compiler.load):
        assert not re.search(rb"\0(fmaf?|floorf?|__\w+[hb]f\w*)\0", compiler.object_code(*sources))
        return load(sources)

    monkeypatch.setattr(compiler, "load", checking)
    x = np.array([1.5, 2, -0.5, 4], dtype)
    np.testing.assert_array_equal(xscan.cumulative_prod(x), np.cumprod(x))
    np.testing.assert_array_equal(xscan.linear_recurrence(x, x), np.array([1.5, 5, -3, -8], dtype))
    assert xscan.associative_reduce(lambda a, b: a // 1 + b, x[:2]) == 3


def test_forty_axes():
    x = np.arange(4096.0).reshape((2, 1, 1) * 12 + (1,) * 4).transpose(np.roll(range(40), 7))
    x = x[(slice(None, None, -1), slice(None)) * 20]
    np.testing.assert_array_equal(xscan.cumulative_sum(x, axis=10), x.cumsum(10))
    axes = tuple(range(0, 40, 2))
    np.testing.assert_array_equal(xscan.sum(x, axis=axes), x.sum(axes))
    assert xscan.argmax(x) == np.ascontiguousarray(x).argmax()
