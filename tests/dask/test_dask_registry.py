"""Every declared function on Dask arrays, against itself on NumPy's."""

import numpy as np
import pytest

from tests.interop.cases import ONE_FOR_EACH, PUBLIC

da = pytest.importorskip("dask.array")


@pytest.mark.parametrize("case", ONE_FOR_EACH, ids=lambda case: case.name)
def test_chunks_change_nothing(case):
    def chunked(x):
        leading = (1,) if getattr(PUBLIC[case.covers], "step", False) else (1, 4)
        return da.from_array(x, (*leading, *(-1,) * x.ndim)[: x.ndim])

    lazy = case.bind(chunked)(*case.operands(chunked))
    found = da.compute(*lazy, scheduler="synchronous")
    for y, expected in zip(found, case(*case.floats.values()), strict=True):
        np.testing.assert_allclose(y, expected, rtol=1e-11, atol=1e-12, strict=True)
