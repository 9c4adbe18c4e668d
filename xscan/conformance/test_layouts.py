"""Views that the device made: offsets, strides of any sign, transposes and broadcasts."""

import numpy as np
import pytest

from xscan.conformance import samples
from xscan.conformance.checks import assert_equal, check, check_order
from xscan.conformance.layouts import LAYOUTS, Layout, Placed

ROWS_AND_COLUMNS = pytest.mark.parametrize("axis", [0, 1])
BROADCASTS = pytest.mark.parametrize("stored", [(1, 300), (67, 1), (1, 1)], ids=str)


def test_an_offset(target):
    x = target.put(np.arange(8, dtype=np.int64))[2:]
    assert_equal(target.get(target.call("cumulative_sum", x)), [2, 5, 9, 14, 20, 27], "int64")


def test_a_negative_stride(target):
    x = target.put(np.float32([1, 3, 2]))[::-1]
    assert_equal(target.get(target.call("cumulative_min", x)), [2, 2, 1], "float32")


@ROWS_AND_COLUMNS
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(67, 300), (3, 40_001)], ids=str)
def test_views(target, layout, shape, axis):
    x = Placed(samples.values(shape), LAYOUTS[layout])
    check(target, "cumulative_sum", x, axis=axis)
    check(target, "cumulative_sum", x, axis=axis, reverse=True)
    check(target, "sum", x, axis=axis)


@pytest.mark.parametrize("start", [1, 2, 3, 4])
@pytest.mark.parametrize("length", [29, 40_000])
def test_every_alignment(target, start, length):
    x = Placed(samples.values((length,)), Layout(margins=(start,)))
    check(target, "cumulative_sum", x)
    check(target, "sum", x)


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_narrow_types_off_alignment(target, dtype):
    check(target, "cumulative_sum", Placed(samples.values((9001,), dtype), Layout(margins=(3,))))


@pytest.mark.parametrize("layout", ["reversed", "transposed"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_reductions_keep_index_order(target, layout, axis):
    maps = tuple(Placed(member, LAYOUTS[layout]) for member in samples.maps((67, 300)))
    check_order(target, "associative_reduce", maps, axis=axis)


@ROWS_AND_COLUMNS
@BROADCASTS
def test_strides_of_zero(target, stored, axis):
    x = Placed(samples.values(stored), shape=(67, 300))
    check(target, "cumulative_sum", x, axis=axis)
    check(target, "sum", x, axis=axis)


@pytest.mark.parametrize("axis", [0, 3, 7])
def test_many_axes_that_do_not_merge(target, axis):
    layout = Layout(steps=(1, -1, 2), order=(3, 0, 7, 1, 6, 2, 5, 4))
    x = Placed(samples.values((2, 3, 2, 4, 2, 2, 3, 3)), layout)
    check(target, "cumulative_sum", x, axis=axis)
    check(target, "sum", x, axis=(axis, 1, 5))


@pytest.mark.parametrize("function", ["cumulative_sum", "sum"])
@ROWS_AND_COLUMNS
def test_views_are_not_copied(target, function, axis):
    target.needs_compiled()
    views = [Placed(samples.values((67, 300)), layout) for layout in LAYOUTS.values()]
    for x in [*views, Placed(samples.values((1, 300)), shape=(67, 300))]:
        assert target.explain(function, target.put(x), axis=axis).copies == 0


def test_broadcast_operands_are_not_expanded(target):
    target.needs_compiled()
    x, decay = target.put((samples.values((8, 5, 67, 9)), samples.decays((5, 1, 1))))
    assert target.explain("linear_recurrence", decay, x, axis=2).copies == 0
    assert target.explain("linear_recurrence", 0.5, x, axis=2).copies == 0
    assert target.explain("sum", x, axis=(0, 2, 3)).copies == 0


def awkward(kind, values):
    """Return a NumPy array that only NumPy can make."""
    if kind == "read-only":
        return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)
    if kind == "byte-swapped":
        return values.astype(values.dtype.newbyteorder())
    if kind == "unaligned":
        array = np.ndarray(values.shape, values.dtype, bytearray(values.nbytes + 1), offset=1)
    else:
        array = np.zeros(values.shape, [("value", values.dtype), ("flag", "u1")])["value"]
    array[...] = values
    return array


@pytest.mark.parametrize("kind", ["read-only", "byte-swapped", "unaligned", "field"])
def test_awkward_host_arrays(target, kind):
    values = np.arange(12, dtype=np.float32).reshape(3, 4)
    x = target.call("asarray", awkward(kind, values), backend=target.name)
    assert_equal(target.get(target.call("cumulative_sum", x, axis=1)), values.cumsum(axis=1))
    assert target.get(target.call("sum", x)) == 66
