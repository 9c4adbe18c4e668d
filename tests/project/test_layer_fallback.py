"""A backend whose table lacks a layer runs it in its Array API form."""

import numpy as np
import pytest

import xscan
from xscan.conformance.layers import SSD
from xscan.frontend import calls


@pytest.fixture
def lacking(target, monkeypatch):
    if not target.compiled:
        pytest.skip("has no kernels to lack")
    kernels = __import__(f"xscan_{target.name}").kernels
    monkeypatch.setattr(type(kernels), "layers", {})
    monkeypatch.delitem(vars(kernels), "layers", raising=False)  # It may have been cached.
    calls._prepare.cache_clear()
    yield target
    calls._prepare.cache_clear()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_sequence(lacking, dtype):
    arguments = SSD.full(dtype=dtype)
    SSD.check(lacking, arguments)
    operands, options = SSD.positional(lacking.put(arguments))
    assert xscan.explain(xscan.ssd, *operands, **options).backend == "portable"


def test_a_step_updates_its_pool(lacking):
    arguments = SSD.sample(b=2, L=1)
    pool = lacking.put(np.zeros((3, 4, 32, 16), np.float32))
    operands, _ = SSD.positional(lacking.put(SSD.tokens(arguments, 0)))
    y, state = xscan.ssd_step(*operands, state=pool, inplace=True, state_indices=[2, 0])
    assert state is pool
    SSD.assert_right((lacking.get(y)[:, None], lacking.get(pool)[[2, 0]]), arguments)
    assert not lacking.get(pool)[1].any()
