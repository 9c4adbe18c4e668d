"""`by`: every function on `Offsets`, `Labels` and a `Window`."""

from functools import reduce

import numpy as np
import pytest
from numpy import inf, nan

from xscan import Labels, Offsets, Window
from xscan.conformance import groups, samples
from xscan.conformance.checks import assert_equal
from xscan.conformance.layouts import LAYOUTS, Placed
from xscan.conformance.target import same_bits
from xscan.conformance.test_elements import matrices, n  # noqa: F401
from xscan.conformance.test_missing import assert_close, gappy

LENGTH = 70
GROUPINGS = {
    "offsets": Offsets([2, 2, 3, 40, 40, 45, 68]),
    "labels": Labels((samples.values((LENGTH,), "uint8") % 7 * 2 - np.int16(2)).tolist(), 9),
    "window": Window(6, center=True),
}
EVERY = pytest.mark.parametrize("by", GROUPINGS.values(), ids=GROUPINGS)
GROUPS = pytest.mark.parametrize("by", list(GROUPINGS.values())[:2], ids=list(GROUPINGS)[:2])
_SLOW = pytest.mark.exhaustive


@EVERY
@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("sum", {}),
        ("max", {}),
        ("argmin", {"skipna": True}),
        ("var", {"skipna": True, "min_count": 3, "correction": 1}),
        *(pytest.param(name, {"skipna": True}, marks=_SLOW) for name in samples.REDUCTIONS),
        *(pytest.param(name, {}, marks=_SLOW) for name in ("std", "count_nonzero", "any", "all")),
    ],
    ids=str,
)
def test_reductions(target, by, function, options):
    x = gappy((3, LENGTH), 0.2 if options else 0.01)
    y = target.run(function, x, axis=1, by=by, **options)
    assert_close(y, groups.reduce(function, x, axis=1, by=by, **options))


@GROUPS
@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("cumulative_sum", {"exclusive": True, "reverse": True, "skipna": True}),
        ("cumulative_argmax", {}),
        ("fill_forward", {"limit": 1}),
        *(pytest.param(name, {"skipna": True}, marks=_SLOW) for name in samples.SCANS),
    ],
    ids=str,
)
def test_scans(target, by, function, options):
    x = gappy((LENGTH, 3), 0.3 if options else 0.01)
    y = target.run(function, x, axis=0, by=by, **options)
    assert_close(y, groups.scan(function, x, by=by, **options))


@EVERY
def test_a_users_reduction_keeps_its_order(target, by, n):  # noqa: F811
    x, eye = matrices(LENGTH, n=n), np.eye(n, dtype="i4")
    y = target.run("associative_reduce", np.matmul, x, by=by, element_ndim=2, identity=eye)
    assert_equal(y, [reduce(np.matmul, x[at], eye) for at in groups.members(by, LENGTH)], "int32")


@GROUPS
def test_a_users_scan_keeps_its_order(target, by, n):  # noqa: F811
    x = matrices(LENGTH, n=n)
    expected = x.copy()
    for at in groups.members(by, LENGTH):
        for count, t in enumerate(at):
            expected[t] = reduce(np.matmul, x[at[count:][::-1]])
    y = target.run("associative_scan", np.matmul, x, by=by, element_ndim=2, reverse=True)
    assert_equal(y, expected)


@pytest.mark.parametrize(
    ("function", "x", "by", "expected"),
    [
        ("sum", [1e17, 1, 1, 1], Window(2), [1e17, 1e17, 2, 2]),
        ("sum", [inf, nan, 1, 1], Window(2), [inf, nan, nan, 2]),
        ("sum", [1, 2, 4, 8], Window(2, center=True), [1, 3, 6, 12]),
        ("sum", [1, 2, 4, 8], Window(9), [1, 3, 7, 15]),
        ("sum", [1, 2, 4, 8], Window(10**30, center=True), [15] * 4),
        ("sum", [1, 2, 3], Offsets([0, 0, 2, 2, 3, 3]), [0, 3, 0, 3, 0]),
        ("sum", [1, 2, 4, 8], Labels([1, -1, 1, 9], 2), [0, 5]),
        ("sum", [1, 2], Offsets([1]), []),
        ("sum", [1, 2], Labels([0, 1], 0), []),
        ("sum", [], Offsets([0, 0]), [0]),
        ("sum", [], Labels([], 2), [0, 0]),
        ("sum", [], Window(3), []),
        ("cumulative_sum", [1, 2, 4, 8], Labels([0, 1, 0, 1], 2), [1, 2, 5, 10]),
        ("cumulative_sum", [1, 2, 4, 8], Labels([7, 7, 0, 0], 1), [1, 2, 4, 12]),
    ],
    ids=str,
)
def test_hard_cases(target, function, x, by, expected):
    assert_equal(target.run(function, np.float32(x), by=by), expected, "float32")


def test_a_variance_forgets_what_has_left_its_window(target):
    assert target.run("var", np.float32([1e9, 5, 5, 5]), by=Window(3))[-1] == 0


def test_a_recurrence_by_labels(target):
    y = target.run("linear_recurrence", 0.5, np.float32([4, 8, 1, 1]), by=Labels([0, 1, 0, 1], 2))
    assert_equal(y, [4, 8, 3, 5], "float32")


@pytest.mark.parametrize("kind", ["offsets", "labels"])
def test_a_narrow_accumulator_does_not_stall(target, kind):
    target.needs_compiled()
    length = 2**24 + 8
    labels = target.put(Placed(np.zeros(1, np.int8), shape=(length,)))
    by = Offsets([0, length]) if kind == "offsets" else Labels(labels, 1)
    y = target.call("sum", target.put(np.ones(length, np.float32)), by=by)
    assert_equal(target.get(y), [length], "float32")


@EVERY
def test_any_layout_and_integer_type_gives_the_same_bits_again(target, by):
    x = samples.values((5, LENGTH, 3))
    expected = groups.reduce("sum", x, axis=1, by=by)
    if not isinstance(by, Window):
        index, *count = vars(by).values()
        by = type(by)(target.put(Placed(np.int16(index), LAYOUTS["strided"])), *count)
    placed = Placed(x, LAYOUTS["transposed"])
    y, again = (target.run("sum", placed, axis=-2, by=by) for _ in range(2))
    assert same_bits(y, again)
    assert_close(y, expected)


@pytest.mark.parametrize(("function", "by"), [("sum", "window"), ("cumulative_sum", "labels")])
def test_out_may_be_the_input(target, function, by):
    target.needs_mutable()
    x, by = target.put(samples.values((LENGTH,))), GROUPINGS[by]
    expected = target.get(target.call(function, x, by=by))
    assert target.call(function, x, by=by, out=x) is x
    assert_close(target.get(x), expected)


ROW, ONE = np.ones(4, "f"), Offsets([0, 4])


@pytest.mark.parametrize(
    ("error", "function", "options", "word"),
    [
        (ValueError, "sum", {"by": Offsets([0, 3, 2])}, "fall"),
        (ValueError, "sum", {"by": Offsets([-1, 2])}, "within"),
        (ValueError, "cumulative_sum", {"by": Offsets([0, 5])}, "within"),
        (ValueError, "sum", {"by": Offsets([])}, "offsets has shape"),
        (ValueError, "sum", {"by": Offsets([[0, 4]])}, "offsets has shape"),
        (TypeError, "sum", {"by": Offsets([0.0, 4.0])}, "offsets has dtype"),
        (ValueError, "sum", {"by": Labels([0, 0, 0], 1)}, "labels has shape"),
        (TypeError, "sum", {"by": Labels([True] * 4, 2)}, "labels has dtype"),
        (TypeError, "sum", {"by": [0, 0, 1, 1]}, "Labels"),
        (ValueError, "sum", {"by": ONE, "keepdims": True}, "keepdims"),
        (ValueError, "sum", {"by": ONE, "axis": ()}, "single axis"),
        (ValueError, "cumulative_sum", {"by": Window(2)}, "Window"),
        (ValueError, "cumulative_sum", {"by": ONE, "initial": 0}, "initial"),
        (ValueError, "cumulative_sum", {"by": ONE, "include_initial": True}, "include_initial"),
        (ValueError, "cumulative_sum", {"by": ONE, "reset": ROW > 0}, "at most one"),
        (ValueError, "cumulative_sum", {"segment_ids": ROW > 0, "reset": ROW > 0}, "at most one"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors(target, error, function, options, word):
    with pytest.raises(error, match=word):
        target.run(function, ROW, **options)


def test_a_users_groups_need_an_identity_but_windows_do_not(target):
    with pytest.raises(ValueError, match="identity"):
        target.run("associative_reduce", np.add, ROW, by=ONE)
    assert_equal(target.run("associative_reduce", np.add, ROW, by=Window(2)), [1, 2, 2, 2], "f")


def test_offsets_on_the_host_are_checked_at_every_call(target):
    x, good, bad = target.put((ROW, np.int32([0, 2, 4]), np.int32([0, 9, 4])))
    target.call("sum", x, by=Offsets(good))
    if target.backend.peek(bad) is None:
        assert target.get(target.call("sum", x, by=Offsets(bad))).shape == (2,)
    else:
        with pytest.raises(ValueError, match="fall"):
            target.call("sum", x, by=Offsets(bad))


def test_a_count_may_be_an_array_without_axes(target):
    y = target.run("sum", ROW, by=Labels([0, 1, 1, 1], np.array(2)))
    assert_equal(y, [1, 3], "float32")


def test_sizes_are_checked_at_once():
    for error, make in [
        (ValueError, lambda: Window(0)),
        (TypeError, lambda: Window(2.5)),
        (ValueError, lambda: Labels([0], -1)),
        (ValueError, lambda: Labels([0], 2**63)),
        (TypeError, lambda: Labels([0], np.array([2]))),
    ]:
        with pytest.raises(error, match=r"Window|Labels"):
            make()
