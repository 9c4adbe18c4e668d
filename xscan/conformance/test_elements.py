"""Operators on vectors, matrices and nests, with `lift` and `finish`, compiled or too large to be.

Integer matrices wrap, so their products are exact under any grouping, and show any wrong order.
"""

import operator
from collections import namedtuple
from functools import reduce

import array_api_compat
import numpy as np
import pytest

import xscan
from xscan.conformance import samples
from xscan.conformance.checks import assert_equal, relative_error
from xscan.conformance.layouts import LAYOUTS, Placed
from xscan.conformance.target import same_bits

Affine = namedtuple("Affine", ["slope", "offset"])


def matrices(*shape, n=2, seed=0):
    """Return matrices of determinant 1, whose products never wrap to zero."""
    lower, upper = np.random.default_rng(seed).integers(-2, 3, (2, *shape, n, n), np.int32)
    return (np.tril(lower, -1) + np.eye(n, dtype="i4")) @ (
        np.triu(upper, 1) + np.eye(n, dtype="i4")
    )


def looped(x, identity=None, initial=None, segment_ids=None, **options):
    """Scan matrices by `@` down axis 1."""
    step = -1 if options.get("reverse") else 1
    ids = (np.zeros(x.shape[1]) if segment_ids is None else segment_ids)[::step]
    state, befores, afters = initial, [], []
    for t, element in enumerate(np.moveaxis(x, 1, 0)[::step]):
        state = None if t and ids[t] != ids[t - 1] else state
        befores.append(identity if state is None else state)
        afters.append(state := element if state is None else state @ element)
    first = [identity if initial is None else initial] if options.get("include_initial") else []
    outputs = befores if options.get("exclusive") else first + afters
    return np.stack([np.broadcast_to(y, x.shape[:1] + x.shape[2:]) for y in outputs[::step]], 1)


def has_namespace(target):
    return array_api_compat.is_array_api_obj(target.put(np.zeros(1, "f")))


@pytest.fixture(params=[2, 12], ids=["compiled", "tree"])
def n(request, target):
    """The side of a matrix: the larger has more than 128 numbers."""
    if request.param == 12 and not has_namespace(target):
        pytest.skip("has no Array API namespace")
    return request.param


@pytest.mark.parametrize(
    "given",
    [
        "",
        "reverse initial",
        "exclusive identity",
        "exclusive initial",
        "include_initial identity reverse",
        "include_initial initial",
        "segment_ids initial",
        "segment_ids exclusive identity reverse",
        "segment_ids exclusive identity initial",
    ],
)
def test_options_of_a_scan(target, n, given):
    """The identity is no true one, which shows that it is never combined."""
    values = {"initial": matrices(3, n=n, seed=1), "identity": matrices(n=n, seed=2)}
    values["segment_ids"] = samples.segments((37,))
    x, options = matrices(3, 37, n=n), {name: values.get(name, True) for name in given.split()}
    y = target.run("associative_scan", operator.matmul, x, axis=-1, element_ndim=2, **options)
    assert_equal(y, looped(x, **options), "int32")


def test_states_from_numbers_and_host_arrays(target, n):
    x, ids = matrices(3, 9, n=n), samples.segments((9,))
    options = {"axis": 1, "element_ndim": 2, "exclusive": True, "segment_ids": target.put(ids)}
    y = target.call(
        "associative_scan", operator.matmul, target.put(x), identity=np.eye(n), initial=3, **options
    )
    expected = looped(x, np.eye(n, dtype="i4"), np.full((n, n), 3, "i4"), ids, exclusive=True)
    assert_equal(target.get(y), expected, "int32")


@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (-1, True), ((), False)], ids=str)
def test_reductions_count_the_leading_axes(target, n, axis, keepdims):
    x = matrices(3, 37, n=n)
    y = target.run(
        "associative_reduce", operator.matmul, x, axis=axis, keepdims=keepdims, element_ndim=2
    )
    rows = looped(x)[:, -1:]
    assert_equal(y, {None: reduce(np.matmul, rows[:, 0]), -1: rows, (): x}[axis], "int32")


def test_no_elements(target, n):
    x, eye = matrices(3, 0, n=n), np.eye(n, dtype="i4")
    options = {"axis": 1, "element_ndim": 2, "finish": lambda m: 2 * m[0]}
    assert target.run("associative_scan", operator.matmul, x, **options).shape == (3, 0, n)
    y = target.run("associative_reduce", operator.matmul, x, identity=eye, **options)
    assert_equal(y, np.tile(2 * eye[0], (3, 1)))
    y = target.run(
        "associative_scan", operator.matmul, x, identity=eye, include_initial=True, **options
    )
    assert_equal(y, np.tile(2 * eye[0], (3, 1, 1)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_in_and_out(target, layout):
    target.needs_mutable()
    x, layout = matrices(3, 37), LAYOUTS[layout]
    whole = target.put(layout.surround(np.zeros_like(x)))
    out, placed = layout.select(whole, x.shape), target.put(Placed(x, layout))
    options = {"axis": 1, "element_ndim": 2, "out": out}
    assert target.call("associative_scan", operator.matmul, placed, **options) is out
    assert_equal(target.get(whole), layout.surround(looped(x)))


def test_out_may_overlap_the_input(target, n):
    target.needs_mutable()
    x = matrices(1, 301, n=n)
    for source, written in [(slice(None), slice(None)), (slice(0, -1), slice(1, None))]:
        whole = target.put(x)
        xs, out = whole[:, source, ...], whole[:, written, ...]
        target.call("associative_scan", operator.matmul, xs, axis=1, element_ndim=2, out=out)
        assert_equal(target.get(out), looped(x[:, source]))


def test_a_long_scan_repeats_its_bits(target):
    x = np.linalg.qr(samples.values((20_011, 3, 3), "float64"))[0].astype(np.float32)
    y, again = (target.run("associative_scan", np.matmul, x, element_ndim=2) for _ in range(2))
    assert same_bits(y, again)
    assert relative_error(y[-1], reduce(np.matmul, x.astype(np.float64))) < 1e-3


def test_nests_keep_their_structure_and_dicts_match_by_key(target, n):
    def fn(earlier, later):
        (a, b), (c, d) = earlier["map"], later["map"]
        return {"count": earlier["count"] + later["count"], "map": [c @ a, c @ b + d]}

    slope, offset = matrices(9, n=n), matrices(2, 1, n=n, seed=1)[..., 0]
    xs = {"map": Affine(target.put(slope), target.put(offset)), "count": 1}
    ndims, initial = {"count": 0, "map": (2, 1)}, {"count": 10, "map": (1, 0)}
    y = target.call("associative_scan", fn, xs, axis=1, element_ndim=ndims, initial=initial)
    assert list(y) == ["map", "count"]
    assert type(y["map"]) is Affine
    assert_equal(target.get(y["count"]), np.tile(np.arange(11, 20), (2, 1)))
    expected = reduce(lambda h, a: h @ a.T + offset[:, 0], slope, np.zeros((2, n), "i4"))
    assert_equal(target.get(y["map"].offset)[:, -1], expected)


def test_lift_and_finish_change_structure_shape_and_dtype(target):
    def join(a, b):
        peak = xscan.math.maximum(a["peak"], b["peak"])
        weights = [xscan.math.exp(side["peak"] - peak) for side in (a, b)]
        return {"peak": peak} | {k: weights[0] * a[k] + weights[1] * b[k] for k in ("mass", "sum")}

    scores, values = samples.values((5, 150)), samples.values((150, 3), "int8")
    mean, positive = target.run(
        "associative_reduce",
        join,
        (scores, values),
        axis=1,
        element_ndim=(0, 1),
        lift=lambda x: {"peak": x[0], "mass": 1.0, "sum": xscan.math.astype(x[1], "float32")},
        finish=lambda state: (state["sum"] / state["mass"], state["peak"] > 0),
    )
    weights = np.exp(scores.astype(np.float64))
    assert mean.dtype == "float32"
    assert relative_error(mean, weights @ values / weights.sum(1, keepdims=True)) < 1e-5
    assert_equal(positive, scores.max(1) > 0)


def test_initial_and_identity_are_states(target):
    y = target.run(
        "associative_scan",
        lambda a, b: (a[0] + b[0], a[1] + b[1]),
        np.float32([2, 4, 6, 8]),
        lift=lambda x: (x, 1.0),
        finish=lambda state: state[0] / state[1],
        initial=(10, 2),
        identity=(-1, 1),
        exclusive=True,
        segment_ids=np.int8([0, 0, 1, 1]),
    )
    assert_equal(y, [5, 4, -1, 6], "float32")


def test_out_is_a_nest_like_the_result(target):
    target.needs_mutable()
    x = np.int32([3, 1, 2])
    out = target.put({"high": np.zeros((), "i4"), "low": np.zeros((), "i4")})
    y = target.call(
        "associative_reduce",
        lambda a, b: {"low": np.minimum(a["low"], b["low"]), "high": np.fmax(a["high"], b["high"])},
        target.put(x),
        lift=lambda x: {"low": x, "high": x},
        out=out,
    )
    assert y["low"] is out["low"]
    assert target.get(out) == {"low": 1, "high": 3}


def test_arrays_from_a_closure_are_followed_without_compiling(target):
    x, weights, sources = samples.values((9, 2)), np.float32([[0.5, 1], [2, 3]]), set()
    options = {"element_ndim": 1, "lift": lambda v: weights @ v}
    for weights[0, 0] in (0.5, 0.25):
        y = target.run("associative_reduce", np.add, x, **options)
        assert relative_error(y, weights @ x.sum(0)) < 1e-5
        sources.add(target.explain("associative_reduce", np.add, target.put(x), **options).source)
    assert len(sources) == 1


def test_a_solver_too_large_to_compile(target):
    if not has_namespace(target):
        pytest.skip("has no Array API namespace")

    def in_parallel(a, b):
        return a @ xscan.math.solve(a + b, b)

    roots = samples.values((7, 12, 12))
    x, ids = roots @ roots.mT + 12 * np.eye(12, dtype="f"), np.int8([0, 0, 0, 1, 1, 1, 1])
    y = target.run("associative_scan", in_parallel, x, element_ndim=2, segment_ids=ids)
    assert relative_error(y[-1], np.linalg.inv(np.linalg.inv(x[3:]).sum(0))) < 1e-5


def repeated(count):
    return lambda a, b: reduce(operator.add, [b] * count, a)


@pytest.mark.parametrize(
    ("fn", "numbers", "limit"),
    [(operator.add, (128, 129), "128"), (repeated(256), (64, 65), "16,384")],
    ids=["state", "operations"],
)
def test_the_limits_on_what_is_compiled(target, fn, numbers, limit):
    within, past = (target.put(np.ones((2, count), "f")) for count in numbers)
    assert target.explain("associative_scan", fn, within, element_ndim=1).backend == target.name
    if has_namespace(target):
        how = target.explain("associative_scan", fn, past, element_ndim=1)
        assert how.backend == "portable"
        assert limit in str(how)
        y = target.get(target.call("associative_scan", fn, past, element_ndim=1))
        assert_equal(y[1], np.full(numbers[1], fn(1, 1)), "float32")
    else:
        with pytest.raises(ValueError, match=limit):
            target.call("associative_scan", fn, past, element_ndim=1)
