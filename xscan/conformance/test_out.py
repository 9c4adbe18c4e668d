"""`out`: in any layout, and in any overlap with the inputs."""

import numpy as np
import pytest

from xscan.conformance import libraries, samples
from xscan.conformance.checks import assert_equal, assert_right
from xscan.conformance.layouts import LAYOUTS
from xscan.conformance.samples import DIRECTIONS, REDUCTIONS, SCANS
from xscan.conformance.target import same_bits


@pytest.fixture(autouse=True)
def _mutable(target):
    target.needs_mutable()


def check_into(target, function, x, out, **options):
    """Call a function on arrays of the device, and check `out` against what they held."""
    before = {k: target.get(v) if target.backend.owns(v) else v for k, v in options.items()}
    values = target.get(x)
    assert target.call(function, x, out=out, **options) is out
    assert_right(target, function, target.get(out), values, **before)


@pytest.mark.parametrize("function", SCANS + REDUCTIONS)
def test_out_is_written_and_returned(target, function):
    x = target.put(samples.suited(function, (37,)))
    out = target.put(np.full_like(target.get(target.call(function, x)), 99))
    check_into(target, function, x, out)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("function", "axis", "shape"),
    [
        ("cumulative_sum", 2, (3, 67, 130)),
        ("cumulative_sum", 1, (3, 67, 130)),
        ("sum", 1, (3, 130)),
    ],
)
def test_nothing_around_a_view_is_written(target, layout, function, axis, shape):
    layout = LAYOUTS[layout]
    whole = target.put(layout.surround(np.zeros(shape, np.float32)))
    out = layout.select(whole, shape)
    check_into(target, function, target.put(samples.values((3, 67, 130))), out, axis=axis)
    assert same_bits(target.get(whole), layout.surround(target.get(out)))


@pytest.mark.parametrize("direction", ["inclusive", "exclusive", "reverse", "both"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2001, 37), 1), ((300, 1500), 1), ((2**21 + 5,), 0), ((30_011, 7), 0), ((300, 1028), 0)],
    ids=str,
)
def test_in_place(target, direction, shape, axis):
    x = target.put(samples.values(shape))
    if target.compiled:
        how = target.explain("cumulative_sum", x, axis=axis, out=x, **DIRECTIONS[direction])
        assert how.copies == 0
    check_into(target, "cumulative_sum", x, x, axis=axis, **DIRECTIONS[direction])


@pytest.mark.parametrize(
    ("source", "destination", "options"),
    [
        (np.s_[:-1], np.s_[1:], {}),
        (np.s_[1:], np.s_[:-1], {}),
        (np.s_[:], np.s_[::-1], {}),
        (np.s_[:20_000], np.s_[::2], {}),
        (np.s_[::2], np.s_[1::2], {}),
        (np.s_[1:], np.s_[:], {"include_initial": True}),
        (np.s_[:-1], np.s_[:], {"include_initial": True}),
    ],
    ids=["ahead", "behind", "mirrored", "spread", "interleaved", "around", "longer"],
)
def test_overlaps(target, source, destination, options):
    whole = target.put(samples.values((40_000,)))
    check_into(target, "cumulative_sum", whole[source], whole[destination], **options)


def test_out_is_the_inputs_transpose(target):
    x = target.put(samples.values((130, 130)))
    check_into(target, "cumulative_sum", x, libraries.transpose(x, (1, 0)), axis=1)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_reduction_writes_into_its_input(target, axis):
    x = target.put(samples.values((300, 300)))
    check_into(target, "sum", x, x[-1, :], axis=axis)


def test_out_holds_the_initial_value(target):
    x, out = target.put((samples.values((300, 300)), samples.values((300, 300), seed=1)))
    check_into(target, "cumulative_sum", x, out, axis=1, initial=out[0, :])


def test_out_is_the_segment_ids(target):
    x, ids = target.put((np.ones(40_000, np.int32), samples.segments((40_000,))))
    check_into(target, "cumulative_max", x, ids, segment_ids=ids, exclusive=True)


@pytest.mark.parametrize("overwritten", [0, 1], ids=["a", "b"])
def test_a_recurrence_in_place(target, overwritten):
    operands = target.put((np.ones(40_000, np.float32), np.full(40_000, 2, np.float32)))
    out = operands[overwritten]
    assert target.call("linear_recurrence", *operands, out=out) is out
    assert_equal(target.get(out), 2 * np.arange(1, 40_001), "float32")


def test_out_overlaps_a_broadcast_operand(target):
    out = target.put(np.ones((300, 300), np.float32))
    target.call(
        "linear_recurrence", 1.0, libraries.broadcast_to(out[:1, :], (300, 300)), axis=0, out=out
    )
    assert_equal(target.get(out), np.indices((300, 300))[0] + 1, "float32")


@pytest.mark.parametrize(("function", "axis"), [("cumulative_max", 1), ("max", ())])
def test_a_result_never_shares_the_inputs_memory(target, function, axis):
    x = target.put(np.float32([[1], [2]]))
    y = target.call(function, x, axis=axis)
    target.call("cumulative_sum", y, axis=0, out=y)
    assert_equal(target.get(x), [[1], [2]], "float32")


def test_an_empty_out(target):
    x = target.put(samples.values((0, 3)))
    check_into(target, "cumulative_sum", x, x, axis=0)
