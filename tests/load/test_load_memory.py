"""Memory stays bounded, however large the array and however many the calls."""

import gc
import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import xscan
from xscan.frontend import calls

MIB = 2**20
STATM = Path("/proc/self/statm")


def test_a_file_scans_into_a_file(tmp_path):
    shape = (9 * 2**10, 2**13)  # 288 MiB each
    np.memmap(tmp_path / "x", np.float32, "w+", shape=shape)[:] = 1
    x = np.memmap(tmp_path / "x", np.float32, "r", shape=shape)
    out = np.memmap(tmp_path / "out", np.float32, "w+", shape=shape)
    tracemalloc.start()  # It sees NumPy's allocations, and kernels make none of their own.
    try:
        xscan.cumulative_sum(x, axis=0, out=out)
        assert (out[-1] == shape[0]).all()
        xscan.cumulative_sum(x.reshape(-1), reverse=True, out=out.reshape(-1))
        assert out[0, 0] == x.size
        xscan.cumulative_max(out, axis=1, out=out)
        assert out[-1, -1] == shape[1]
        assert tracemalloc.get_traced_memory()[1] < 256 * MIB
    finally:
        tracemalloc.stop()
        for file in tmp_path.iterdir():
            file.unlink()


@pytest.mark.parametrize("function", [xscan.cumulative_sum, xscan.cumulative_logsumexp])
@pytest.mark.parametrize("power", [0, 1, 3, 6, 12, 20, 30, 37])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_tebibyte_would_need_no_more(function, power, axis):
    shape = (2**power, 2 ** (38 - power))
    x = as_strided(np.zeros(1, np.float32), shape, (4 * shape[1], 4))  # `explain` never reads it.
    explanation = xscan.explain(function, x, axis=axis, out=x)
    assert explanation.copies == 0
    assert explanation.scratch_bytes < 128 * MIB


@pytest.mark.skipif(not STATM.exists(), reason="needs Linux")
def test_a_hundred_thousand_calls_with_changing_shapes(target):
    target.needs_compiled()
    table = target.put(np.ones((100, 100), np.int64))

    def sweep(first):
        """Make 50,000 calls, on 2,500 shapes that no other sweep has."""
        for rows in range(first, 101, 2):
            views = [table[:rows, :columns] for columns in range(2, 101, 2)]
            for view in views * 20:
                result = xscan.cumulative_sum(view, axis=1)
            assert target.get(result)[-1, -1] == 100
        gc.collect()
        resident = int(STATM.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return resident, sys.getallocatedblocks()

    (resident, objects), (resident_later, objects_later) = sweep(1), sweep(2)
    assert resident_later - resident < 16 * MIB
    assert objects_later - objects < 5_000  # A plan alone is dozens.
    assert calls._prepare.cache_info().currsize < 2_500
