"""`associative_scan` and `associative_reduce` with operators that a user might write."""

import operator

import numpy as np
import pytest

import xscan
from xscan.conformance import reference, samples
from xscan.conformance.checks import assert_equal, check_order, relative_error
from xscan.conformance.layouts import LAYOUTS, Placed

DIRECTIONS = pytest.mark.parametrize("direction", ["inclusive", "exclusive", "reverse", "both"])


def test_earlier_is_in_scan_direction(target):
    x = np.int32([1, 2, 3])
    assert_equal(target.run("associative_scan", lambda a, b: a, x), [1, 1, 1], "int32")
    assert_equal(target.run("associative_scan", lambda a, b: a, x, reverse=True), [3] * 3, "int32")
    assert_equal(target.run("associative_reduce", lambda a, b: b, x), 3, "int32")


@pytest.mark.parametrize(
    ("fn", "ufunc"), [(np.maximum, np.maximum), (operator.xor, np.bitwise_xor)], ids=["max", "xor"]
)
def test_library_functions_work_as_they_are(target, fn, ufunc):
    x = samples.values((150,), "int16")
    assert_equal(target.run("associative_scan", fn, x), ufunc.accumulate(x))


@DIRECTIONS
@pytest.mark.parametrize("axis", [0, 1])
def test_directions(target, direction, axis):
    options = samples.DIRECTIONS[direction]
    check_order(target, "associative_scan", samples.maps((37, 70)), axis=axis, **options)


@DIRECTIONS
def test_segments_and_initial(target, direction):
    options = samples.DIRECTIONS[direction] | {"initial": (3, 5)}
    ids = samples.segments((20_011,), mean=700)
    check_order(target, "associative_scan", samples.maps((20_011,)), segment_ids=ids, **options)


@pytest.mark.parametrize("axis", [None, 1, (), (2, 0)], ids=str)
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions(target, axis, keepdims):
    check_order(
        target, "associative_reduce", samples.maps((3, 37, 5)), axis=axis, keepdims=keepdims
    )


@pytest.mark.parametrize("function", ["associative_scan", "associative_reduce"])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 3)], ids=str)
def test_empty_and_single_axes(target, function, shape):
    check_order(target, function, samples.maps(shape), axis=0)


def test_members_broadcast_and_differ_in_layout(target):
    a, b = samples.maps((37, 70))
    check_order(target, "associative_scan", (a[0], Placed(b, LAYOUTS["transposed"])), axis=0)


def test_initial_makes_an_identity_needless(target):
    y = target.run("associative_scan", operator.add, np.int32([1, 2, 3]), exclusive=True, initial=9)
    assert_equal(y, [9, 10, 12], "int32")


def test_the_identity_is_never_combined(target):
    y = target.run(
        "associative_scan", operator.add, np.int32([1, 2, 3]), exclusive=True, identity=9
    )
    assert_equal(y, [9, 1, 3], "int32")


def test_a_tuple_of_one(target):
    (y,) = target.run("associative_scan", lambda a, b: (a[0] + b[0],), (np.int32([1, 2, 3]),))
    assert_equal(y, [1, 3, 6], "int32")


def test_members_of_mixed_types(target):
    def best_so_far(a, b):
        better = b[0] > a[0]
        return (
            xscan.math.where(better, b[0], a[0]),
            xscan.math.where(better, b[1], a[1]),
            a[2] ^ b[2],
        )

    x, flags = (
        samples.suited("cumulative_max", (20_011,), "float64"),
        samples.values((20_011,), "?"),
    )
    members = x, np.arange(20_011, dtype=np.int16), flags
    value, position, parity = target.run("associative_scan", best_so_far, members)
    assert_equal(value, np.maximum.accumulate(x))
    assert_equal(x[position], value)
    assert_equal(parity, np.logical_xor.accumulate(flags))


@pytest.mark.parametrize(
    ("shape", "axis"), [((20_011,), 0), ((700, 33), 0)], ids=["row", "columns"]
)
def test_the_widest_state(target, shape, axis):
    """Sixteen members of 64 bits: eight affine maps side by side."""

    def compose_all(a, b):
        return sum((reference.compose(a[k : k + 2], b[k : k + 2]) for k in range(0, 16, 2)), ())

    maps = [samples.maps(shape, seed) for seed in range(0, 16, 2)]
    members = tuple(member.astype(np.uint64) for pair in maps for member in pair)
    scanned = target.run("associative_scan", compose_all, members, axis=axis)
    reduced = target.run("associative_reduce", compose_all, members, axis=axis)
    expected = [y for pair in maps for y in reference.affine(*pair)]
    for running, last, right in zip(scanned, reduced, expected, strict=True):
        assert_equal(running.astype(np.uint32), right)
        assert_equal(last, running[-1])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_compute_in_float32(target, dtype):
    y = target.run("associative_scan", operator.add, np.ones(4096, dtype))
    assert_equal(y, np.arange(1.0, 4097).astype(dtype))


def test_complex_members(target):
    a, b = samples.decays((150,), "complex64"), samples.values((150,), "complex64")
    _, h = target.run("associative_scan", reference.compose, (a, b))
    assert h.dtype == "complex64"
    assert relative_error(h, reference.recurrence(a.astype("D"), b.astype("D"))[1]) < 4e-6


def test_a_changed_closure_gives_the_new_result_from_the_same_source(target):
    x, sources = np.float32([1, 2, 3]), set()

    def add_up_to(a, b):
        return xscan.math.minimum(a + b, ceiling)

    for ceiling in (2.5, 4.25, np.inf):
        assert_equal(
            target.run("associative_scan", add_up_to, x), np.minimum([1, 3, 6], ceiling), "f"
        )
        sources.add(target.explain("associative_scan", add_up_to, target.put(x)).source)
    assert len(sources) == 1


def test_a_changed_integer_gives_the_new_result(target):
    x = np.int32([3, 4, 4, 2])

    def add_modulo(a, b):
        return (a + b) % modulus

    for modulus in (5, 7):
        assert_equal(target.run("associative_scan", add_modulo, x), x.cumsum() % modulus, "int32")


def test_no_text_of_the_users_reaches_the_source(target):
    def confidential(secret_left, secret_right):
        """A private remark."""
        return secret_left + secret_right

    x = target.put(np.float32([1, 2]))
    source = target.explain("associative_scan", confidential, x).source
    assert source == target.explain("associative_scan", lambda a, b: a + b, x).source
    assert not any(word in source for word in ("confidential", "secret", "private remark"))
