"""Groups, windows, resets and missing values under torch's and JAX's transforms."""

import operator
from functools import partial, reduce
from math import inf, nan

import numpy as np
import pytest

import xscan
from xscan import Labels, Offsets, Window

torch = pytest.importorskip("torch")

LENGTH = 7
OFFSETS, LABELS = [1, 1, 4, 6, 6], [2, 0, -1, 2, 0, 9, 2]
MEMBERS = {
    "offsets": [[], [1, 2, 3], [4, 5], []],
    "labels": [[1, 4], [], [0, 3, 6]],
    "window": [[u for u in range(t - 2, t + 2) if 0 <= u < LENGTH] for t in range(LENGTH)],
}
REFERENCES = {
    "mean": lambda x: x.mean(-1),
    "prod": lambda x: x.prod(-1),
    "max": lambda x: x.amax(-1),
    "logsumexp": lambda x: x.logsumexp(-1),
    "var": lambda x: x.var(-1, correction=0),
}


def grouping(kind, convert):
    if kind == "window":
        return Window(4, center=True)
    return Offsets(convert(OFFSETS)) if kind == "offsets" else Labels(convert(LABELS), 3)


def values(*shape):
    return np.random.default_rng(0).uniform(0.5, 1.5, shape)


def derivatives(function, x, orders):
    y, found = function(x), []
    for _ in range(orders):
        found += torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        y = found[-1]
    return found


def assert_same_derivatives(ours, theirs, x, orders=1):
    torch.testing.assert_close(ours(x), theirs(x))
    torch.testing.assert_close(derivatives(ours, x, orders), derivatives(theirs, x, orders))


@pytest.mark.parametrize(
    ("name", "kind", "orders"),
    [
        *(("mean", kind, 2) for kind in MEMBERS),
        ("prod", "offsets", 2),
        ("var", "labels", 1),
        ("logsumexp", "labels", 1),
        ("max", "window", 1),
        ("var", "window", 1),
    ],
)
def test_reductions(put, name, kind, orders):
    filled = [number for number, members in enumerate(MEMBERS[kind]) if members]

    def ours(x):
        return getattr(xscan, name)(x, axis=1, by=grouping(kind, put))[:, filled]

    def theirs(x):
        return torch.stack([REFERENCES[name](x[:, MEMBERS[kind][n]]) for n in filled], 1)

    assert_same_derivatives(ours, theirs, put(values(2, LENGTH), requires_grad=True), orders)


@pytest.mark.parametrize(("kind", "backwards"), [("offsets", False), ("labels", True)])
def test_scans(put, kind, backwards):
    def ours(x):
        options = {"reverse": backwards, "exclusive": backwards}
        return xscan.cumulative_prod(x, axis=0, by=grouping(kind, put), **options)

    def theirs(x):
        groups = [next((m for m in MEMBERS[kind] if t in m), [t]) for t in range(LENGTH)]
        seen = ([u for u in group if (u > t) == backwards] for t, group in enumerate(groups))
        return torch.stack([x[places].prod(0) for places in seen])

    assert_same_derivatives(ours, theirs, put(values(LENGTH, 2), requires_grad=True))


@pytest.mark.parametrize("kind", MEMBERS)
def test_float32_whose_engines_may_accumulate_in_float64(put, kind):
    def function(x):
        return xscan.mean(x, by=grouping(kind, put)).nan_to_num()

    x = put(values(LENGTH), requires_grad=True)
    narrow = x.detach().float().requires_grad_()
    got, expected = (derivatives(function, each, 1)[0] for each in (narrow, x))
    torch.testing.assert_close(got, expected.float())


def test_a_window_of_matrices_keeps_their_order(put):
    def ours(x):
        by = grouping("window", put)
        return xscan.associative_reduce(operator.matmul, x, axis=0, element_ndim=2, by=by)

    def theirs(x):
        return torch.stack([reduce(operator.matmul, x[places]) for places in MEMBERS["window"]])

    assert_same_derivatives(ours, theirs, put(values(LENGTH, 2, 2), requires_grad=True))


def slope(function, x):
    x = x.requires_grad_()
    y = function(x)
    return torch.autograd.grad(y, x, (~y.isnan()).to(y))[0].tolist()


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (partial(xscan.mean, skipna=True), [1, nan, 3], [0.5, 0, 0.5]),
        (partial(xscan.max, skipna=True), [nan, 2, 2], [0, 1, 0]),
        (partial(xscan.var, skipna=True), [1, nan, 3], [-1, 0, 1]),
        (partial(xscan.std, skipna=True, correction=1), [1, nan], [0, 0]),
        (partial(xscan.var, skipna=True), [nan, nan], [0, 0]),
        (partial(xscan.cumulative_prod, skipna=True), [2, nan, 3], [5, 0, 2]),
        (xscan.std, [2, 2], [0, 0]),
        (partial(xscan.fill_forward, limit=1), [1, nan, nan, 4], [2, 0, 0, 1]),
        (partial(xscan.sum, by=Window(2), skipna=True, min_count=2), [1, 2, nan], [1, 1, 0]),
        (partial(xscan.prod, by=Window(2)), [nan, 2, 3], [0, 3, 2]),
        (partial(xscan.max, by=Offsets([0, 2, 4])), [1, 1, inf, nan], [1, 0, 0, 0]),
        (partial(xscan.sum, by=Labels([], 2)), [], []),
    ],
)
def test_missing_values_ties_and_nothing_at_all(put, function, x, expected):
    assert slope(function, put(x, dtype=torch.float64)) == pytest.approx(expected)


def test_nothing_crosses_a_reset(put):
    def returns(rewards):
        done = put([False, True, False, False])
        return xscan.linear_recurrence(0.5, rewards, reverse=True, reset=done)

    assert slope(returns, put([1, 1, 1, 1.0])) == [1, 1.5, 1, 1.5]
    assert slope(returns, put([1, 1, nan, 1.0])) == [1, 1.5, 0, 1]


def test_vmap_over_values_and_over_labels(put):
    def loss(x, labels):
        return xscan.mean(x, by=Labels(labels, 3), skipna=True).nan_to_num().square().sum()

    x, labels = put(values(2, LENGTH)), put([LABELS, LABELS[::-1]])
    gradient = torch.func.grad(loss)
    for mapped, rows in ((0, labels), (None, labels[[0, 0]])):
        found = torch.vmap(gradient, (0, mapped))(x, labels if mapped == 0 else labels[0])
        torch.testing.assert_close(found, torch.stack(list(map(gradient, x, rows))))
    assert torch.vmap(lambda row: xscan.sum(x[0], by=Labels(row, 3)))(labels[:0]).shape == (0, 3)
    places = torch.vmap(partial(xscan.argmax, by=Window(3)))(x)
    assert torch.equal(places, xscan.argmax(x, axis=1, by=Window(3)))


def test_one_compiled_graph_serves_every_length_and_number_of_groups(put):
    from torch._dynamo.testing import CompileCounterWithBackend

    def model(x, offsets):
        smooth = xscan.mean(x, by=Window(9))
        return xscan.logsumexp(smooth, by=Offsets(offsets)).sum() + xscan.std(smooth)

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, backend=counter, dynamic=True, fullgraph=True)
    counts = set()
    for length, offsets in ((5, [0, 2, 5]), (12, [0, 1, 5, 12]), (30, [0, 9, 10, 11, 30])):
        x = put(values(length), requires_grad=True)
        got, expected = (torch.autograd.grad(f(x, put(offsets)), x) for f in (compiled, model))
        torch.testing.assert_close(got, expected)
        counts.add(counter.frame_count)
    assert len(counts) == 1


@pytest.mark.parametrize(
    ("name", "kind"), [("mean", "labels"), ("prod", "offsets"), ("max", "window")]
)
def test_jax_agrees_in_both_modes_under_jit(name, kind):
    jax = pytest.importorskip("jax")
    x, filled = np.float32(values(LENGTH)), np.flatnonzero(list(map(len, MEMBERS[kind])))

    def ours(x):
        return getattr(xscan, name)(x, by=grouping(kind, jax.numpy.asarray))[filled]

    def theirs(x):
        return torch.stack([REFERENCES[name](x[MEMBERS[kind][n]]) for n in filled])

    expected = torch.func.jacrev(theirs)(torch.tensor(x))
    for mode in (jax.jacrev, jax.jacfwd):
        np.testing.assert_allclose(jax.jit(mode(ours))(x), expected, rtol=1e-5)


def test_labels_and_counts_past_jaxs_32_bits():
    jax = pytest.importorskip("jax")
    x, by = jax.numpy.ones(3), Labels([0, 1, 0], 10**15)
    assert jax.grad(lambda x: xscan.cumulative_sum(x, by=by).sum())(x).tolist() == [2, 1, 1]
    with pytest.raises(ValueError, match="labels must fit in int32"):
        xscan.sum(x, by=Labels([0, 2**32, 1], 2))


def test_gradients_repeat_their_bits(put):
    x = put(np.float32(values(200_000)))
    by = Labels(put(np.random.default_rng(1).integers(0, 5, 200_000)), 5)

    def tangent():
        return torch.func.jvp(partial(xscan.sum, by=by), (x,), (x,))[1]

    first = tangent()
    torch.testing.assert_close(first, xscan.sum(x, by=by), rtol=1e-5, atol=0)
    assert all(torch.equal(first, tangent()) for _ in range(3))
