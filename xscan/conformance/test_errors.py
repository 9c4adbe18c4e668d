"""Bad input gets the same error on every backend, before anything is written."""

import operator

import numpy as np
import pytest

from xscan.conformance import samples
from xscan.conformance.checks import assert_equal
from xscan.conformance.layouts import Placed

ROW, TABLE = samples.values((6,)), samples.values((2, 3))
INTS, COMPLEX = samples.values((6,), "int32"), samples.values((6,), "complex64")


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


def cases(*rows):
    """Parametrize over rows of a function, its arguments, its options and a word of the message."""
    return pytest.mark.parametrize(
        ("function", "arguments", "options", "word"),
        [pytest.param(*row, id=f"{number}-{row[0]}-{row[3]}") for number, row in enumerate(rows)],
    )


@cases(
    ("cumulative_sum", [TABLE], {}, "axis"),
    ("cumulative_sum", [TABLE], {"axis": 2}, "axis"),
    ("cumulative_max", [TABLE], {"axis": -3}, "axis"),
    ("cumulative_sum", [zeros()], {"axis": 0}, "axis|dimension"),
    ("cumulative_sum", [ROW], {"include_initial": True, "exclusive": True}, "include_initial"),
    ("cumulative_sum", [ROW], {"include_initial": True, "segment_ids": INTS}, "include_initial"),
    ("cumulative_sum", [TABLE], {"axis": 1, "initial": zeros(3)}, "initial"),
    ("cumulative_sum", [ROW], {"initial": zeros(6)}, "initial"),
    ("cumulative_sum", [ROW], {"segment_ids": INTS[:5]}, "segment_ids"),
    ("cumulative_sum", [TABLE], {"axis": 0, "segment_ids": INTS[:3]}, "segment_ids"),
    ("cumulative_sum", [TABLE], {"axis": 0, "segment_ids": INTS.reshape(3, 2)}, "segment_ids"),
    ("sum", [TABLE], {"axis": (0, -2)}, "axis"),
    ("logsumexp", [TABLE], {"axis": (0, 2)}, "axis"),
    ("linear_recurrence", [ROW, ROW[:5]], {}, "broadcast"),
    ("linear_recurrence", [ROW[:3], TABLE], {}, "axis"),
    ("associative_scan", [operator.add, ROW], {"exclusive": True}, "identity"),
    ("associative_reduce", [operator.add, zeros(0)], {}, "identity"),
    ("associative_scan", [lambda a, b: a, (ROW, ROW[:5])], {}, "broadcast"),
    ("associative_scan", [lambda a, b: a, ()], {}, "xs"),
    ("segsum", [zeros()], {}, "x"),
)
def test_shapes_axes_and_options(target, function, arguments, options, word):
    with pytest.raises(ValueError, match=word):
        target.run(function, *arguments, **options)


@cases(
    ("cumulative_max", [COMPLEX], {}, "complex64"),
    ("cumulative_logsumexp", [COMPLEX], {}, "complex64"),
    ("min", [COMPLEX], {}, "complex64"),
    ("argmax", [COMPLEX], {}, "complex64"),
    ("logsumexp", [ROW], {"dtype": np.int32}, "dtype"),
    ("sum", [ROW], {"dtype": object}, "dtype"),
    ("cumulative_sum", [ROW], {"segment_ids": ROW}, "segment_ids"),
    ("associative_scan", [operator.truediv, INTS], {}, "int32"),
    ("associative_scan", [lambda a, b: a + 1j, ROW], {}, "float32"),
    ("associative_scan", [operator.xor, ROW], {}, "float32"),
)
def test_types(target, function, arguments, options, word):
    with pytest.raises(TypeError, match=word):
        target.run(function, *arguments, **options)


@cases(
    ("argmax", [TABLE], {"axis": (0, 1)}, "axis"),
    ("cumulative_sum", [TABLE], {"axis": 1.0}, "axis"),
    ("associative_scan", [lambda a, b: a if a > b else b, ROW], {}, "where"),
    ("associative_scan", [max, ROW], {}, "where"),
    ("associative_scan", [lambda a, b: a[0], (ROW, ROW)], {}, "fn"),
    ("associative_scan", [lambda a, b: (a, b), ROW], {}, "fn"),
    ("associative_scan", [lambda a, b: a[0] + b[0], ROW], {}, "tuple"),
    ("associative_scan", [lambda a, b: sum([a, b] * 500_000), ROW], {}, "100,000"),
)
def test_misuse(target, function, arguments, options, word):
    with pytest.raises((TypeError, ValueError), match=word):
        target.run(function, *arguments, **options)


@pytest.mark.parametrize("function", ["cumulative_sum", "sum"])
@pytest.mark.parametrize(("error", "shape", "dtype"), [(ValueError, 5, "f"), (TypeError, 0, "i4")])
def test_a_wrong_out_is_left_alone(target, function, error, shape, dtype):
    target.needs_mutable()
    before = np.full(shape or {"sum": (), "cumulative_sum": 6}[function], 7, dtype)
    out = target.put(before)
    with pytest.raises(error, match="out"):
        target.call(function, target.put(ROW), out=out)
    assert_equal(target.get(out), before)


def test_an_out_whose_elements_share_memory(target):
    out = target.put(Placed(zeros(1), shape=(6,)))
    if target.backend.describe(out).strides is None:
        pytest.skip("the library hides its strides")
    with pytest.raises(ValueError, match="out"):
        target.call("cumulative_sum", target.put(ROW), out=out)


@pytest.mark.parametrize(
    "x",
    [np.ma.array([1.0, 2.0], mask=[0, 1]), *(np.zeros(2, dtype) for dtype in ("O", "U1", "M8[s]"))],
    ids=["masked", "objects", "strings", "dates"],
)
def test_arrays_that_are_not_of_numbers(target, x):
    with pytest.raises(TypeError, match=r"masked|dtype"):
        target.call("asarray", x, backend=target.name)
    with pytest.raises(TypeError, match=r"masked|dtype"):
        target.call("cumulative_sum", x)


def test_a_call_works_after_memory_ran_out(target):
    petabyte = target.put(Placed(zeros(1, 1), shape=(2**24, 2**24)))
    with pytest.raises(Exception, match=r"(?i)memory|alloc|buffer"):
        target.call("cumulative_sum", petabyte, axis=1)
    assert_equal(target.run("cumulative_sum", np.float32([1, 2])), [1, 3], "float32")


def test_libraries_do_not_mix(target):
    x = target.put(ROW)
    if isinstance(x, np.ndarray):
        pytest.skip("the other library is NumPy")
    for arguments, options in [((x, ROW), {}), ((ROW, x), {}), ((x, x), {"out": ROW.copy()})]:
        with pytest.raises(TypeError, match="numpy") as caught:
            target.call("linear_recurrence", *arguments, **options)
        assert target.backend.library in str(caught.value)
