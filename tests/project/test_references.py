"""The suite's own instruments: its references are right, and its checks can fail."""

from fractions import Fraction
from itertools import accumulate
from types import SimpleNamespace

import numpy as np
import pytest

from xscan.conformance import checks, reference, samples
from xscan.conformance.layers import SSD
from xscan.conformance.layouts import LAYOUTS
from xscan.contract import Traits

TARGET = SimpleNamespace(traits=Traits("any"), compiled=True)


def test_affine_maps_agree_with_python_integers():
    a, b = samples.maps((200,))
    exact = accumulate(zip(a.tolist(), b.tolist(), strict=True), reference.compose)
    assert np.transpose(reference.affine(a, b)).tolist() == [
        [p % 2**32, q % 2**32] for p, q in exact
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 3, 6, 4, 9]),
        ({"reverse": True}, [6, 5, 3, 9, 5]),
        ({"exclusive": True, "initial": [10]}, [10, 11, 13, 0, 4]),
    ],
)
def test_segments_by_example(options, expected):
    add, ids = reference.accumulator(np.add), np.array([7, 7, 7, 2, 2])
    (y,) = reference.scan(add, [np.arange(1, 6)], [0], segment_ids=ids, **options)
    assert y.tolist() == expected


@pytest.mark.parametrize("function", ["cumulative_sum", "cumulative_prod", "cumulative_logsumexp"])
@pytest.mark.parametrize("fault", [1 + 1e-3, np.nan, np.inf])
def test_one_wrong_value_is_noticed(function, fault):
    x = abs(samples.suited(function, (100,)))
    ufunc = {"sum": np.add, "prod": np.multiply, "logsumexp": np.logaddexp}[function[11:]]
    y = ufunc.accumulate(x.astype(np.float64)).astype(np.float32)
    checks.assert_right(TARGET, function, y, x)
    y[50] *= fault
    with pytest.raises(AssertionError):
        checks.assert_right(TARGET, function, y, x)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_narrow_accumulator_is_noticed(dtype):
    x = np.full(2**17, 0.1, dtype)
    with pytest.raises(AssertionError):
        checks.assert_right(TARGET, "cumulative_sum", x.cumsum(), x)


@pytest.mark.parametrize(("first", "others"), [(0.1, 0.1), (1, 1e-16), (1 + 0.1j, 1e-16 + 0.1j)])
def test_sums_are_judged_rightly_where_long_double_is_double(monkeypatch, first, others):
    monkeypatch.setattr(checks, "WIDER", checks.WIDER | {"float64": "d", "complex128": "D"})
    x = np.array([first] + [others] * 2**17)
    assert checks.precise(x).dtype == x.dtype
    real, imaginary = (
        np.array([float(total) for total in accumulate(map(Fraction, part))])
        for part in (x.real, x.imag)
    )
    exact = real + 1j * imaginary if x.dtype.kind == "c" else real
    checks.assert_right(TARGET, "cumulative_sum", exact, x)
    checks.assert_right(TARGET, "sum", exact[-1, ...], x)
    with pytest.raises(AssertionError):
        checks.assert_right(TARGET, "cumulative_sum", x.cumsum(), x)


def test_ssd_in_reduced_precision_is_noticed():
    arguments = SSD.sample()
    y, state = (result.astype(np.float32) for result in SSD.expected(arguments))
    SSD.assert_right((y, state), arguments)
    with pytest.raises(AssertionError):
        SSD.assert_right((y.astype(np.float16).astype(np.float32), state), arguments)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=list(LAYOUTS))
def test_layouts_keep_the_values_and_change_the_strides(layout):
    x = samples.values((3, 4, 5))
    view = layout.select(layout.surround(x), x.shape)
    assert np.array_equal(view, x)
    assert view.strides != x.strides
