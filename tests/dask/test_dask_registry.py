"""Every declared function, on the cases that torch and JAX are held to."""

import numpy as np
import pytest

from tests.interop.cases import CASES, PUBLIC
from xscan.layers.layer import Layer


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_chunks_give_what_whole_arrays_do(chunked, case):
    if isinstance(function := PUBLIC[case.covers], Layer):
        chunked.leading_axes = 2 - function.step
    results = chunked.get(case.bind(chunked.put)(*case.operands(chunked.put)))
    for actual, expected in zip(results, case(*case.operands(np.asarray)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-12, strict=True)
