"""Gradients of users' operators, against torch's autograd of a plain loop."""

import itertools
import operator
import random
from functools import partial

import numpy as np
import pytest

import xscan
from xscan.math import conj, exp, log1p, logaddexp, maximum, where

torch = pytest.importorskip("torch")


def affine(earlier, later):
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def matrices(size, add=operator.add, multiply=operator.mul):
    """Return the product of matrices that are tuples of their entries, in some semiring."""

    def product(a, b):
        def entry(i, j):
            total, *terms = (multiply(a[size * i + k], b[size * k + j]) for k in range(size))
            for term in terms:
                total = add(total, term)
            return total

        return tuple(itertools.starmap(entry, itertools.product(range(size), repeat=2)))

    return product


def best(earlier, later):
    better = later[0] > earlier[0]
    return tuple(where(better, *pair) for pair in zip(later, earlier, strict=True))


OPERATORS = {
    "sum": (1, lambda a, b: (a[0] + b[0],)),
    "affine": (2, affine),
    "last": (2, lambda a, b: (a[0] + b[0], b[1])),
    "best": (2, best),
    "heisenberg": (3, lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2] + a[0] * b[1])),
    "matrices": (4, matrices(2)),
    "log matrices": (4, matrices(2, logaddexp, operator.add)),
    "diagonal": (5, lambda a, b: tuple(map(logaddexp, a, b))),
}


def looped(
    fn, xs, *, reverse=False, exclusive=False, initial=None, segment_ids=None, identity=None
):
    """Scan the last axis."""
    xs = torch.broadcast_tensors(*xs)
    order = range(xs[0].shape[-1])[:: -1 if reverse else 1]
    state, outputs = initial, {}
    for previous, t in zip([None, *order], order, strict=False):
        if (
            segment_ids is not None
            and previous is not None
            and segment_ids[t] != segment_ids[previous]
        ):
            state = None
        own = tuple(x[..., t] for x in xs)
        before, state = state, own if state is None else fn(state, own)
        output = (before or identity) if exclusive else state
        outputs[t] = [
            torch.as_tensor(y).to(x).expand(x.shape) for y, x in zip(output, own, strict=True)
        ]
    return tuple(
        torch.stack(each, -1) for each in zip(*map(outputs.get, sorted(order)), strict=True)
    )


def draw(put, shapes, seed=0, dtype=float):
    rng = np.random.default_rng(seed)
    parts = (rng.uniform(0.3, 1, shape) + 1j * rng.uniform(-0.5, 0.5, shape) for shape in shapes)
    return tuple(put(z if dtype is complex else z.real, requires_grad=True) for z in parts)


def derivatives(function, operands, orders=2, used=slice(None)):
    """Return the gradients of a loss, then those of a loss of the gradients."""
    values, found = function(*operands)[used], []
    for _ in range(orders):
        loss = sum((y * (k + 1) * 0.1).real.sin().sum() for k, y in enumerate(values))
        values = torch.autograd.grad(loss, operands, create_graph=True, materialize_grads=True)
        found += values
    return found


def assert_same_derivatives(ours, theirs, operands, **options):
    got, expected = (derivatives(function, operands, **options) for function in (ours, theirs))
    torch.testing.assert_close(got, expected, rtol=1e-9, atol=1e-10)


def scans(fn, count, **options):
    """Return our scan and the loop, of `count` members and then maybe their initial values."""

    def function(scan, *operands):
        return scan(fn, operands[:count], initial=operands[count:] or None, **options)

    return partial(function, partial(xscan.associative_scan, axis=-1)), partial(function, looped)


@pytest.mark.parametrize("name", OPERATORS)
def test_scans(put, name):
    count, fn = OPERATORS[name]
    assert_same_derivatives(*scans(fn, count), draw(put, [(2, 9)] * count))


@pytest.mark.parametrize(
    ("name", "reverse", "exclusive", "seeded", "segments"),
    [
        ("affine", True, False, True, False),
        ("affine", False, True, False, False),
        ("affine", True, True, True, True),
        ("affine", False, False, False, True),
        ("matrices", False, True, True, False),
        ("matrices", True, False, True, True),
    ],
)
def test_options_and_broadcasts(put, name, reverse, exclusive, seeded, segments):
    count, fn = OPERATORS[name]
    ids = put([0, 0, 0, 1, 2, 2, 2]) if segments else None
    options = {"reverse": reverse, "exclusive": exclusive, "identity": (0.5,) * count}
    shapes = [(2, 1)] + [(3, 2, 7)] * (count - 1) + [(2,), *[(3, 2)] * (count - 1)] * seeded
    assert_same_derivatives(*scans(fn, count, segment_ids=ids, **options), draw(put, shapes))


@pytest.mark.parametrize(
    ("name", "axis"), [("sum", (0, 2)), ("affine", 2), ("affine", (0, 2)), ("matrices", 2)]
)
def test_reductions(put, name, axis):
    count, fn = OPERATORS[name]

    def theirs(*xs):
        xs = torch.broadcast_tensors(*xs)
        rows = xs if axis == 2 else [x.transpose(0, 1).flatten(1) for x in xs]
        return [y[..., -1] for y in looped(fn, rows)]

    operands = draw(put, [(2, 3, 4)] + [(3, 1)] * (count - 1))
    assert_same_derivatives(
        lambda *xs: xscan.associative_reduce(fn, xs, axis=axis), theirs, operands
    )


@pytest.mark.parametrize("conjugating", [False, True])
def test_complex_states(put, conjugating):
    def reflections(earlier, later):
        """Compose maps `z -> a * z + b * conj(z)`."""
        (a, b), (c, d) = earlier, later
        return c * a + d * conj(b), c * b + d * conj(a)

    fn = reflections if conjugating else affine
    assert_same_derivatives(*scans(fn, 2), draw(put, [(6,)] * 2, dtype=complex))


def random_operator(seed):
    """Return a known operator, seen through a random change of coordinates."""
    rng = random.Random(seed)
    count, fn = OPERATORS[rng.choice(["affine", "heisenberg", "matrices"])]
    bends = [log1p, lambda x: exp(-x), lambda x: 1 / (1 + x * x), lambda x: maximum(x, 0.6)]
    shears = [(*rng.sample(range(count), 2), rng.choice(bends)) for _ in range(2)]

    def sheared(state, sign):
        state = list(state)
        for target, source, bend in shears[::sign]:
            state[target] = state[target] + sign * 0.1 * bend(abs(state[source]) + 0.1)
        return tuple(state)

    return count, lambda a, b: sheared(fn(sheared(a, 1), sheared(b, 1)), -1)


@pytest.mark.parametrize("seed", range(4))
def test_random_operators(put, seed):
    count, fn = random_operator(seed)
    operands = draw(put, [(2, 7)] * count, seed)
    assert_same_derivatives(
        *scans(fn, count, reverse=seed % 2), operands, orders=1, used=slice(1, None)
    )


@pytest.mark.parametrize("name", ["affine", "log matrices"])
def test_long_lines_agree_with_forward_mode_and_vmap(put, name):
    count, fn = OPERATORS[name]
    ours, _ = scans(fn, count)
    operands, directions, weights = (draw(put, [(2, 3000)] * count, seed) for seed in range(3))
    _, tangents = torch.func.jvp(ours, operands, directions)
    moved = ([x + h * d for x, d in zip(operands, directions, strict=True)] for h in (1e-6, -1e-6))
    for tangent, above, below in zip(tangents, *itertools.starmap(ours, moved), strict=True):
        torch.testing.assert_close(tangent, (above - below) / 2e-6, rtol=1e-5, atol=1e-5)

    def loss(xs, weights):
        return sum((y * w).sum() for y, w in zip(ours(*xs), weights, strict=True))

    found = torch.vmap(torch.func.grad(loss))(operands, weights)
    torch.testing.assert_close(
        sum((g * d).sum() for g, d in zip(found, directions, strict=True)),
        sum((t * w).sum() for t, w in zip(tangents, weights, strict=True)),
    )


def test_elements_with_axes_between_a_lift_and_a_finish(put):
    def lift(x):
        return x["rate"] * x["step"]

    def finish(state):
        return xscan.math.tanh(state[..., 0, :])

    def ours(rate, step, identity):
        options = {"axis": 0, "lift": lift, "finish": finish, "identity": identity}
        xs, ndims = {"rate": rate, "step": step}, {"rate": 0, "step": 2}
        scan = partial(xscan.associative_scan, operator.matmul, xs, element_ndim=ndims, **options)
        ids = put([0, 0, 1, 1, 1])
        return scan(include_initial=True), scan(exclusive=True, segment_ids=ids)

    def theirs(rate, step, identity):
        a = [each * step for each in rate]
        whole = [identity, *itertools.accumulate(a, operator.matmul)]
        cut = [identity, a[0], identity, a[2], a[2] @ a[3]]
        return finish(torch.stack(whole)), finish(torch.stack(cut))

    assert_same_derivatives(ours, theirs, draw(put, [(5,), (2, 2), (2, 2)]), orders=1)


def test_maps(put):
    def fn(a, b):
        return exp(a) * b, a - b

    assert_same_derivatives(partial(xscan.map, fn), fn, draw(put, [(3, 1), (2, 3, 4)]))


def test_members_that_are_not_floats_and_floats_of_a_closure(put):
    rate = 0.5

    def fading(earlier, later):
        return earlier[0] + later[0], earlier[1] * rate ** later[0] + later[1]

    def function(x):
        return xscan.associative_scan(fading, (put([1, 2, 1]), x))[1]

    x = put([1.0, 2.0, 3.0], dtype=torch.float64)
    expected = [[1, 0, 0], [0.25, 1, 0], [0.125, 0.5, 1]]
    assert torch.func.jacrev(function)(x).tolist() == expected
    assert torch.func.jacfwd(function)(x).tolist() == expected


def backward_calls(monkeypatch, results, operands):
    """Return the operator of each kernel of a backward pass."""
    from xscan.interop.torch.plan import TorchPlan

    seen, call = [], TorchPlan.__call__
    monkeypatch.setattr(
        TorchPlan, "__call__", lambda plan, *rest: seen.append(plan._problem) or call(plan, *rest)
    )
    torch.autograd.grad(results, operands, [torch.ones_like(y) for y in results])
    monkeypatch.undo()
    return seen


def arrays_moved(problem):
    return len({x.slot for x in problem.inputs if hasattr(x, "slot")}) + len(problem.results)


def test_a_backward_pass_is_one_kernel_that_moves_only_what_it_needs(put, monkeypatch):
    xs = draw(put, [(5,)] * 2)
    for used, arrays, members in ((slice(None), 7, 3), (slice(1, 2), 5, 2)):
        (problem,) = backward_calls(monkeypatch, xscan.associative_scan(affine, xs)[used], xs)
        assert (arrays_moved(problem), len(problem.operator.state)) == (arrays, members)

    xs = draw(put, [(5,)] * 9)
    (problem,) = backward_calls(monkeypatch, xscan.associative_scan(matrices(3), xs), xs)
    assert len(problem.operator.state) == 18
