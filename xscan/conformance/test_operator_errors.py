"""A mistake in an operator gets an error that says what to do, before anything is written."""

import math
import re
from operator import add, matmul

import numpy as np
import pytest

import xscan
from xscan.conformance.checks import assert_equal

ROW, SQUARES = np.ones(6, "f"), np.ones((6, 2, 2), "f")
MATRIX = {"element_ndim": 2}


def write(a, b):
    a[0] = b[0]


def forever(a, b):
    while True:
        a = a + b


@pytest.mark.parametrize(
    ("error", "fn", "xs", "options", "text"),
    [
        (
            TypeError,
            lambda a, b: a["y"],
            {"y": ROW},
            {},
            "single value, but must be like xs, a dict",
        ),
        (
            TypeError,
            lambda a, b: (*a, 1),
            (ROW, ROW),
            {},
            "(*, *, *), but must be like xs, a tuple",
        ),
        (TypeError, lambda a, b: {"x": 1}, {"y": ROW}, {}, "{'x': *}, but must be like xs, a dict"),
        (TypeError, add, ROW, {"lift": lambda x: (x, {"n": 1})}, "a tuple (*, {'n': *})"),
        (ValueError, add, ROW, {"initial": (0, 0)}, "initial is a tuple (*, *)"),
        (ValueError, lambda a, b: a, (ROW, ROW), {"identity": (0, None)}, "identity holds None"),
        (ValueError, add, ROW, {"out": (ROW, ROW)}, "out is a tuple (*, *)"),
        (ValueError, add, ROW, {"element_ndim": (0, 0)}, "element_ndim is a tuple (*, *)"),
        (ValueError, add, ROW, {"element_ndim": -1}, "element_ndim holds -1"),
        (ValueError, add, ROW, MATRIX, "element_ndim is 2, but a member of xs has shape (6,)"),
        (ValueError, add, SQUARES, {"element_ndim": 3}, "at least one axis"),
        (ValueError, add, SQUARES, {"axis": 1, **MATRIX}, "axis is 1"),
        (ValueError, add, SQUARES, {"initial": ROW, **MATRIX}, "must broadcast to (2, 2)"),
        (
            TypeError,
            add,
            SQUARES,
            {"identity": ROW, **MATRIX},
            "identity is an array of shape (6,)",
        ),
        (ValueError, add, ROW, {"include_initial": True}, "identity is None"),
        (ValueError, matmul, SQUARES, {"axis": 0}, "element_ndim says"),
        (ValueError, lambda a, b: a @ b[:1], SQUARES, MATRIX, "(2, 2) and (1, 2)"),
        (ValueError, lambda a, b: a[0], SQUARES, MATRIX, "fn returned shape (2,)"),
        (ValueError, lambda a, b: xscan.math.solve(a[0], b), SQUARES, MATRIX, "needs (n, n)"),
        (IndexError, lambda a, b: a[2], SQUARES, MATRIX, "index 2"),
        (TypeError, lambda a, b: a[b > 0], SQUARES, MATRIX, "xscan.math.where"),
        (TypeError, write, SQUARES, MATRIX, "xscan.math.stack"),
        (TypeError, lambda a, b: np.array([a, b]), ROW, {}, "xscan.math.stack"),
        (TypeError, lambda a, b: xscan.sum(a), SQUARES, MATRIX, "xscan.math.sum"),
        (TypeError, lambda a, b: np.linalg.inv(a), SQUARES, MATRIX, "xscan.math.solve"),
        (TypeError, lambda a, b: a.exp(), ROW, {}, "xscan.math.exp"),
        (TypeError, lambda a, b: math.exp(a), ROW, {}, "xscan.math"),
        (TypeError, lambda a, b: None, ROW, {}, "fn returned None"),
        (TypeError, lambda a, b: (a[0], a[1] / 2), ROW, {"lift": lambda x: (x, 1)}, "[1] of the"),
        (TypeError, add, ROW, {"finish": 3}, "finish is a int"),
        (ValueError, forever, ROW, {}, "100,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_error_teaches(target, error, fn, xs, options, text):
    with pytest.raises(error, match=re.escape(text)):
        target.run("associative_scan", fn, xs, **options)


def test_an_element_does_not_outlive_its_function(target):
    kept = []
    with pytest.raises(TypeError, match="earlier call"):
        target.run(
            "associative_scan", lambda a, b: a + kept[0], ROW, lift=lambda x: kept.append(x) or x
        )


def test_an_array_of_the_device_in_a_closure(target):
    if target.name == "numpy":
        pytest.skip("NumPy's are constants")
    weight = target.put(ROW)
    with pytest.raises(TypeError, match="member of xs"):
        target.run("map", lambda x: x * weight, ROW)


def test_one_wrong_out_leaves_all_alone(target):
    target.needs_mutable()
    out = target.put((ROW, ROW[:5]))
    with pytest.raises(ValueError, match="out"):
        target.call("map", lambda x: (x + 1, x + 2), target.put(ROW), out=out)
    assert_equal(target.get(out[0]), ROW)


def test_one_array_cannot_be_two_outs(target):
    target.needs_mutable()
    out = target.put(ROW)
    with pytest.raises(ValueError, match="out"):
        target.call("map", lambda x: (x + 1, x + 2), target.put(ROW), out=(out, out))
