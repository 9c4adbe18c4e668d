"""Every mode of differentiation under torch, and vmap."""

from functools import partial
from itertools import accumulate, product

import numpy as np
import pytest

import xscan
from tests.interop.cases import BY_NAME, CASES, PUBLIC, REPRESENTATIVE, inner, layer, like
from xscan.frontend import calls
from xscan.layers.layer import Layer

torch = pytest.importorskip("torch")

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
some_cases = pytest.mark.parametrize("case", REPRESENTATIVE, ids=lambda case: case.name)


def host(tensors):
    return [x.numpy(force=True) for x in tensors]


def leaves(case, put):
    return case.operands(partial(put, requires_grad=True))


def gradients(function, operands, seed=20):
    results = function(*operands)
    cotangents = like(host(y.double() if y.is_floating_point() else y for y in results), seed)
    pairs = zip(cotangents, results, strict=True)
    return torch.autograd.grad(results, operands, [torch.tensor(g).to(y) for g, y in pairs])


@every_case
def test_gradcheck_in_reverse_and_forward_mode(case, put):
    function, operands = case.bind(put), leaves(case, put)
    for got, expected in zip(host(function(*operands)), case(*case.floats.values()), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-12)
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(function, operands, fast_mode=True, check_forward_ad=True)


@every_case
def test_second_derivatives(case, put):
    torch.manual_seed(0)
    function, operands = case.bind(put), leaves(case, put)
    # A layer's many operands make forward mode slow to check here. The Hessians below do it.
    forward = not isinstance(PUBLIC[case.covers], Layer)
    assert torch.autograd.gradgradcheck(
        function, operands, fast_mode=True, check_fwd_over_rev=forward
    )


@some_cases
def test_func_jvp_and_grad_match_differences(case, put):
    function, operands = case.bind(put), case.operands(put)
    directions = like(case.floats.values(), 10)
    expected = case.slope(directions)
    _, tangents = torch.func.jvp(function, operands, tuple(map(put, directions)))
    for got, slope in zip(host(tangents), expected, strict=True):
        np.testing.assert_allclose(got, slope, atol=1e-6)

    weights = like(expected, 20)

    def loss(operands):
        return sum((y * put(w)).sum() for y, w in zip(function(*operands), weights, strict=True))

    found = host(torch.func.grad(loss)(operands))
    assert inner(found, directions) == pytest.approx(inner(weights, expected), rel=1e-6)


@every_case
def test_vmap_equals_a_loop(case, put):
    function, operands = case.bind(put), case.operands(put)
    count = len(operands)
    for mapped in {(0,), (count - 1,), tuple(range(count))}:
        axes = tuple(-1 if k in mapped else None for k in range(count))
        second = [x * 0.75 if k in mapped else x for k, x in enumerate(operands)]
        stacked = [
            x if axis is None else torch.stack([x, other], -1)
            for x, other, axis in zip(operands, second, axes, strict=True)
        ]
        pairs = zip(function(*operands), function(*second), strict=True)
        torch.testing.assert_close(
            torch.vmap(function, axes)(*stacked), tuple(map(torch.stack, pairs))
        )


@some_cases
def test_all_four_ways_to_a_hessian_agree(case, put):
    function, operands = case.bind(put), case.operands(put)

    def loss(scales):
        scaled = (x * scales[k % 2] for k, x in enumerate(operands))
        return sum(y.sin().sum() for y in function(*scaled))

    at, slope = put([0.9, 1.1], dtype=torch.float64), torch.func.grad(loss)
    steps = 1e-6 * torch.eye(2).to(at)
    expected = torch.stack([(slope(at + h) - slope(at - h)) / (2 * h.sum()) for h in steps])
    assert expected.abs().max() > 0.01
    for outer in (torch.func.jacfwd, torch.func.jacrev):
        for first in (torch.func.jacfwd, torch.func.jacrev):
            torch.testing.assert_close(outer(first(loss))(at), expected, rtol=1e-5, atol=1e-5)


def test_vmap_of_integer_operands_and_results(put):
    x = put(np.random.default_rng(0).standard_normal((2, 4, 5)))
    assert torch.equal(torch.vmap(xscan.argmax)(x), x.flatten(1).argmax(1))
    assert torch.vmap(partial(xscan.argmin, keepdims=True))(x).shape == (2, 1, 1)
    assert torch.equal(torch.vmap(partial(xscan.argmin, axis=0))(x), x.argmin(1))

    def scan(ids):
        return xscan.cumulative_sum(x[0], axis=0, segment_ids=ids)

    ids = put([[0, 0, 1, 1], [0, 1, 1, 1]])
    torch.testing.assert_close(torch.vmap(scan)(ids), torch.stack(list(map(scan, ids))))

    def packed(offsets):
        operands = {name: put(value) for name, value in layer(batch=1, rows=2).items()}
        return xscan.ssd(**operands, dt_softplus=True, cu_seqlens=offsets).state

    offsets = put([[0, 2, 9], [0, 7, 9]])
    torch.testing.assert_close(torch.vmap(packed)(offsets), torch.stack(list(map(packed, offsets))))


def slope(function, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(function(x).sum(), x)[0].tolist()


def test_no_nan_where_the_result_has_none(put):
    inf = float("inf")
    assert slope(xscan.logsumexp, put([-inf, -inf])) == [0, 0]
    assert slope(xscan.cumulative_logsumexp, put([-inf, -inf, 1.0, -inf])) == [0, 0, 2, 0]
    assert slope(xscan.cumulative_prod, put([2.0, 0, 3, 0])) == [1, 8, 0, 0]
    assert slope(xscan.cumulative_prod, put([0, 0, 1e30, 1e30])) == [1, 0, 0, 0]
    assert slope(xscan.cumulative_prod, put([0, 0] + [2.0] * 999)) == [1] + [0] * 1000
    assert slope(xscan.prod, put([0, 0, 1e30, 1e30])) == [0, 0, 0, 0]
    assert slope(lambda x: xscan.segsum(x).exp(), put([0, -inf, 0.0])) == [0, 0, 1]


@pytest.mark.parametrize("value", [-1e30, 1e8])
def test_a_masked_or_huge_row_shares_the_gradient_of_logsumexp(put, value):
    x = put([value] * 2)
    assert slope(xscan.logsumexp, x) == [0.5, 0.5]
    assert slope(xscan.cumulative_logsumexp, x) == [1.5, 0.5]


def test_the_gradient_of_an_extreme_goes_to_the_first_nan_or_tie(put):
    nan = float("nan")
    assert slope(xscan.max, put([1.0, 3, 3])) == [0, 1, 0]
    assert slope(xscan.min, put([1.0, nan, 0, nan])) == [0, 1, 0, 0]
    assert slope(xscan.cumulative_max, put([0.0, 3, 3, nan, 5, nan])) == [1, 2, 0, 3, 0, 0]
    assert slope(partial(xscan.cumulative_min, reverse=True), put([1.0, 1, 2])) == [0, 2, 1]


def test_nothing_crosses_a_segment_backwards(put):
    x, ids = put([1.0, 2, float("nan"), 4]), put([0, 0, 1, 1])
    for scan in (xscan.cumulative_prod, xscan.cumulative_logsumexp, xscan.cumulative_max):
        for options in ({}, {"reverse": True}, {"exclusive": True}):
            alone = slope(partial(scan, **options), x[:2])
            together = slope(partial(scan, segment_ids=ids, **options), x)
            assert together[:2] == pytest.approx(alone)


@pytest.mark.parametrize("length", [0, 1])
def test_short_axes(put, length):
    x, initial = put(np.ones((2, length)), requires_grad=True), put([2.0, 3.0], requires_grad=True)
    for scan, per_output in ((xscan.cumulative_sum, 1), (xscan.cumulative_prod, 1)):
        y = scan(x, axis=1, initial=initial, include_initial=True)
        assert torch.autograd.grad(y.sum(), initial)[0].tolist() == [per_output * (length + 1)] * 2
    h = xscan.linear_recurrence(x, x, axis=1, initial=initial)
    dx, dinitial = torch.autograd.grad(h.sum(), (x, initial))
    assert dx.tolist() == [[3] * length, [4] * length]
    assert dinitial.tolist() == [length] * 2
    operands = [put(each, requires_grad=True) for each in layer(length=length).values()]
    names = list(layer())

    def function(*operands):
        return tuple(xscan.ssd(**dict(zip(names, operands, strict=True))))

    *others, dstate = host(gradients(function, operands))
    if length:
        assert torch.autograd.gradcheck(function, operands, fast_mode=True)
    else:
        assert not any(gradient.any() for gradient in others)
        np.testing.assert_allclose(dstate, *like([dstate], 21))


@pytest.mark.parametrize(
    "name",
    [
        "cumulative_logsumexp",
        "logsumexp-keepdims",
        "linear_recurrence-scalars",
        "ssd",
        "ssd-packed",
    ],
)
def test_bfloat16_gradients_are_near_float64s(name, put):
    case = BY_NAME[name]
    narrow = [x.bfloat16().requires_grad_() for x in case.operands(put)]
    wide = [x.detach().double().requires_grad_() for x in narrow]
    for got, expected in zip(*(gradients(case.bind(put), x) for x in (narrow, wide)), strict=True):
        assert got.dtype == torch.bfloat16
        assert (got - expected).norm() < 2e-2 * expected.norm()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_layer_of_model_size_has_accurate_and_repeatable_gradients(put, dtype):
    floats = layer(length=300, size=64, groups=1, state=128)
    case = BY_NAME["ssd"]._replace(floats=floats, function=partial(xscan.ssd, dt_softplus=True))
    narrow = [x.to(getattr(torch, dtype)).requires_grad_() for x in case.operands(put)]
    wide = [x.detach().double().cpu().requires_grad_() for x in narrow]
    first, again, expected = (gradients(case.bind(put), x) for x in (narrow, narrow, wide))
    for name, one, other, exact in zip(floats, first, again, expected, strict=True):
        assert torch.equal(one, other), name
        assert (one.cpu() - exact).norm() < (5e-5 if dtype == "float32" else 2e-2) * exact.norm(), (
            name
        )


def test_a_sum_keeps_nothing_for_its_backward_pass(put):
    x = put([1.0, 2.0], requires_grad=True)
    y = xscan.cumulative_sum(between := x * 1)
    between.zero_(), y.mul_(2)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [4, 2]


def test_checkpointing(put):
    from torch.utils.checkpoint import checkpoint

    case = BY_NAME["ssd"]
    recomputed = partial(checkpoint, case.bind(put), use_reentrant=False)
    expected = gradients(case.bind(put), leaves(case, put))
    torch.testing.assert_close(gradients(recomputed, leaves(case, put)), expected)


def test_writing_where_a_gradient_is_needed_raises_and_writes_nothing(put):
    x, out = put([1.0, 2.0], requires_grad=True), put([0.0, 0.0])
    step = {name: put(value) for name, value in BY_NAME["ssd_step"].floats.items()}
    step["A"].requires_grad_()
    before = step["state"].clone()
    for call in (
        lambda: xscan.cumulative_sum(x, out=out),
        lambda: xscan.cumulative_sum(out, out=x),
        lambda: torch.func.jvp(partial(xscan.cumulative_sum, out=out), (out,), (out,)),
        lambda: xscan.ssd_step(**step, inplace=True),
    ):
        with pytest.raises(ValueError, match="gradient is needed"):
            call()
    assert out.tolist() == [0, 0]
    assert torch.equal(step["state"], before)
    with torch.no_grad():
        assert xscan.cumulative_sum(x, out=out).tolist() == [1, 3]


def test_autograd_notices_when_out_overwrites_what_it_saved(put):
    x, factor = put([1.0, 2.0], requires_grad=True), put([3.0, 4.0])
    y = x * factor
    xscan.cumulative_sum(factor, out=factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@every_case
def test_a_repeated_backward_pass_reads_the_new_tensors(case, put):
    function = case.bind(put)
    gradients(function, leaves(case, put))
    others = [(x.detach() * 0.75).requires_grad_() for x in leaves(case, put)]
    replayed = gradients(function, others, seed=21)
    calls._prepare.cache_clear()
    torch.testing.assert_close(replayed, gradients(function, others, seed=21), rtol=0, atol=0)


def test_a_repeated_backward_pass_heeds_layouts_aliases_and_what_is_wanted(put):
    a, b, g = put(np.random.default_rng(0).uniform(0.5, 1, (3, 4, 4))).unbind()

    def looped(a, b):
        rows = accumulate(range(1, 4), lambda h, t: a[t] * h + b[t], initial=b[0])
        return torch.stack(list(rows))

    a, b = a.clone().requires_grad_(), b.clone().requires_grad_()
    trials = [(a, a, g), (a, b, a), (a, b, g), (a, b, g.T), (a, b, g[0].expand(4, 4))]
    for *operands, dy in 2 * [*trials, (a.detach(), b, g), (a, b.detach(), g)]:
        wanted = [x for x in operands if x.requires_grad]
        found = torch.autograd.grad(xscan.linear_recurrence(*operands, axis=0), wanted, dy)
        torch.testing.assert_close(found, torch.autograd.grad(looped(*operands), wanted, dy))


def test_a_rule_is_replayed_only_if_it_is_nothing_but_calls(put):
    from xscan.interop.torch.replay import Replays

    rules = {
        "calls": lambda x: xscan.cumulative_max(xscan.cumulative_sum(x)),
        "before": lambda x: xscan.cumulative_sum(x + 1),
        "after": lambda x: xscan.cumulative_sum(x) + 1,
        "in place": lambda x: xscan.cumulative_sum(x).add_(1),
        "through a view": lambda x: xscan.cumulative_sum(x)[:1].add_(1),
        "views": lambda x: xscan.cumulative_sum(x[1:].expand(3))[1:],
        "number": lambda x: xscan.cumulative_sum(x, initial=2.0),
    }
    replays, ran = Replays(), []

    def noted(name, x):
        ran.append(name)
        return [rules[name](x)]

    for name, x in product(rules, (put([1.0, 2.0]), put([0.0, 0.0, 5.0, -1.0])[2:])):
        assert replays(name, [x], partial(noted, name, x))[0].tolist() == rules[name](x).tolist()
    assert [ran.count(name) for name in rules] == [1, 2, 2, 2, 2, 1, 1]


def test_a_view_that_two_tensors_could_give_is_not_replayed(put):
    from xscan.interop.torch.replay import Replays

    replays, whole = Replays(), put([1.0, 2.0, 3.0, 4.0])
    for a, b in (whole.split(2), (put([5.0, 6.0]), put([7.0, 8.0]))):
        assert replays((), [a, b], lambda b=b: [b[1:]])[0].tolist() == b[1:].tolist()


@pytest.mark.parametrize("name", ["sum", "mean", "var", "std"])
def test_the_rules_of_the_moments_run_once(put, name, monkeypatch):
    x = put(np.random.default_rng(0).normal(size=(2, 3, 7)), requires_grad=True)
    function, g, ran = getattr(xscan, name), x.detach()[:, 0].clone(), []
    first = torch.autograd.grad(function(x, axis=1), x, g)
    monkeypatch.setattr("xscan.interop.gradients.backward", ran.append)
    torch.testing.assert_close(torch.autograd.grad(function(x, axis=1), x, g), first)
    assert not ran


def test_a_repeated_backward_pass_heeds_new_scalars(put):
    x = put([1.0, 2.0, 4.0], requires_grad=True)
    for a in (0.5, 0.5, 2.0):
        for y in (
            xscan.linear_recurrence(a, x),
            xscan.map(lambda x, a=a: a * x, x)[0] * a + x[1] * a + x[2],
        ):
            assert torch.autograd.grad(y.ravel()[-1], x)[0].tolist() == [a * a, a, 1]
