"""Arrays past 2^31 and 2^32 elements. They are made on the device and read back only in part."""

import numpy as np
import pytest

from xscan.conformance import samples
from xscan.conformance.checks import assert_equal, assert_within
from xscan.conformance.layers import EVERY_LAYER
from xscan.conformance.layouts import Placed

pytestmark = pytest.mark.large
PAST = 2**32 + 1


@pytest.fixture(autouse=True)
def _in_place(target):
    target.needs_compiled()
    target.needs_mutable()


def repeated(target, value, shape, dtype):
    """Return a view of one value, which takes no memory."""
    return target.put(Placed(np.full([1] * len(shape), value, dtype), shape=shape))


def filled(target, value, shape, dtype):
    return target.call("cumulative_max", repeated(target, value, shape, dtype), axis=-1)


def write(target, view, values):
    target.call("max", target.put(values), axis=(), out=view)


def test_one_long_row(target):
    target.needs_room(2, PAST)
    x = filled(target, 0, (PAST,), "int8")
    write(target, x[1:2], np.int8([1]))
    write(target, x[-1:], np.int8([1]))
    for reverse, first, last in [(False, [0, 1, 1], [1, 1, 2]), (True, [2, 2, 1], [1, 1, 1])]:
        y = target.call("cumulative_sum", x, dtype=np.int8, reverse=reverse)
        assert_equal(target.get(y[:3]), first, "int8")
        assert_equal(target.get(y[-3:]), last, "int8")
        assert target.get(target.call("sum", y)) == PAST + 2 * reverse
        del y
    write(target, x[-1:], np.int8([2]))
    assert target.get(target.call("argmax", x)) == PAST - 1


def test_many_lines_of_one(target):
    shape = (309_504, 1, 16_384)
    target.needs_room(2, 309_504 * 16_384)
    rows, start = samples.values((shape[0], 1, 1), "int8"), samples.values((1, 16_384), "int8", 1)
    # Every row differs from the one that a 32-bit offset would reach.
    x = target.put(Placed(rows, shape=shape))
    x = target.call("cumulative_sum", x, axis=1, dtype=np.int8, initial=target.put(start))
    y = target.call("cumulative_sum", x, axis=1, dtype=np.int8)
    for row in (0, 2**17 - 1, 2**17, 2**18 - 1, 2**18, shape[0] - 1):
        assert_equal(target.get(y[row, ...]), rows[row] + start)
    totals = target.get(target.call("sum", y, axis=(1, 2), dtype=np.int8))
    assert_equal(totals, np.full(shape[0], start.sum(dtype=np.int8)))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((65_537, 65_539), 0), ((65_537, 65_539), 1), ((2**27 + 1, 33), 0), ((2**27 + 1, 33), 1)],
    ids=str,
)
def test_rows_and_columns(target, shape, axis):
    target.needs_room(2, shape[0] * shape[1])
    x = filled(target, 1, shape, "int8")
    write(target, x[-1:, -1:], np.int8([[5]]))
    y = target.call("cumulative_sum", x, axis=axis, dtype=np.int8)
    expected = np.indices((2, 3))[axis] + shape[axis] - (2, 3)[axis] + 1
    expected[-1, -1] += 4
    assert_equal(target.get(y[-2:, -3:]), expected.astype(np.int8))
    totals = target.call("sum", x, axis=axis)
    assert target.get(totals[-2:]).tolist() == [shape[axis], shape[axis] + 4]


def test_the_error_bound_holds(target):
    target.needs_room(1, 4 * PAST)
    x = repeated(target, 0.1, (PAST,), "float32")
    expected = np.arange(1, PAST + 1, 2**22) * float(np.float32(0.1))
    assert_within(target.get(target.call("sum", x)), expected[-1, ...], 4e-6 * expected[-1])
    assert_within(target.get(target.call("cumulative_sum", x)[:: 2**22]), expected, 4e-6 * expected)


@EVERY_LAYER
def test_a_layer_reaches_the_last_tokens(target, layer):
    length, tail = 262_400, 384
    target.needs_room(2 + 2 * (layer.name == "selective_scan"), 2 * length * 8192)
    sizes = {"H": 128, "P": 64, "V": 64, "E": 8192, "G": 1, "N": 16, "K": 16}
    own = {name: size for name, size in sizes.items() if name in layer.sizes}
    arguments = layer.sample(1, tail, dtype="bfloat16", **own)
    padded = target.put(arguments)
    for name in arguments.keys() & layer.per_token:
        shape = (1, length, *arguments[name].shape[2:])
        padded[name] = filled(target, 0, shape, arguments[name].dtype)
        write(target, padded[name][:, -tail:, ...], arguments[name])
    y, state = target.call(layer.name, *layer.positional(padded)[0])
    layer.assert_right(target.get((y[:, -tail:, ...], state)), arguments)
    assert not target.get(y[:, :tail, ...]).any()
