"""The table of derivatives against torch's autograd, to second order."""

import numpy as np
import pytest

from xscan.arrayapi.interpreter import Interpreter
from xscan.arrayapi.space import ArrayDevice, Space
from xscan.operators import graph
from xscan.operators.derivatives import SLOPES, Tape, chain
from xscan.operators.tracer import Trace, apply, primitive, where

torch = pytest.importorskip("torch")


def named(op):
    return lambda *operands: apply(op, *operands), getattr(torch, op)


def both(function):
    return function, function


ANY = {
    **{op: (1, *named(op)) for op in ("negative", "abs", "sqrt", "exp", "expm1", "log", "log1p")},
    **{op: (1, *named(op)) for op in ("sin", "cos", "tanh", "conj", "real")},
    **{op: (2, *named(op)) for op in ("add", "subtract", "multiply", "divide", "pow")},
    "square": (1, *both(lambda a: a**2)),
    "sign": (1, lambda a: apply("sign", a) * a * a, lambda a: a.sgn() * a * a),
    "fma": (3, lambda *each: primitive("fma", *each), lambda a, b, c: a * b + c),
    "chain": (3, lambda a, b, c: chain(a, b, chain(b, c)), lambda a, b, c: a * b + b * c),
    "where": (2, lambda a, b: where(abs(a) > 1, a, b), lambda a, b: a.where(a.abs() > 1, b)),
}
REAL = {
    **{op: (2, *named(op)) for op in ("maximum", "minimum", "fmax", "fmin", "logaddexp")},
    **{op: (1, *named(op)) for op in ("floor", "ceil")},
    "remainder": (2, *named("remainder")),
    "floor_divide": (2, lambda a, b: a // b * a, lambda a, b: (a // b).detach() * a),
    "decay": (1, lambda a: primitive("decay", -a), lambda a: (-a).exp()),
    "copysign": (
        2,
        lambda a, b: primitive("copysign", a - 1, b - 1),
        lambda a, b: (a - 1).copysign(b - 1),
    ),
    "cast": (1, lambda a: a.astype("complex128") * (1 + 2j), lambda a: a * (1 + 2j)),
    "negative abs": (1, *both(lambda a: abs(-a))),
}
COMPLEX = {"imag": (1, *named("imag"))}


def traced(function, dtypes):
    trace = Trace()
    return trace.graph(function(*map(trace.argument, dtypes)))


def pulled_back(forward):
    """Return the graph from the arguments and the results' cotangents to the arguments'."""
    count = len(forward.arguments)

    def backward(*values):
        found = Tape(values[0].trace, forward, values[:count]).pull_back(values[count:])
        pairs = zip(found, values, strict=False)
        return [x.trace.value(0 if g is None else g, x.dtype) for g, x in pairs]

    return traced(backward, forward.arguments + forward.result_dtypes)


def run(forward, tensors):
    return Interpreter(Space(ArrayDevice.of(tensors[0])), ())(
        forward, [x.detach() for x in tensors]
    )


def draw(rng, dtype):
    values = rng.uniform(0.2, 2, 16) + (1j * rng.uniform(-1, 1, 16) if "complex" in dtype else 0)
    return torch.tensor(values, requires_grad=True)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float64") for name in ANY | REAL] + [(name, "complex128") for name in ANY | COMPLEX],
)
def test_first_and_second_derivatives(name, dtype):
    count, ours, theirs = (ANY | REAL | COMPLEX)[name]
    rng, forward = np.random.default_rng(0), traced(lambda *each: [ours(*each)], [dtype] * count)
    values = [draw(rng, dtype) for _ in range(count)]
    expected = [theirs(*values)]
    for _ in range(2):
        cotangents = [draw(rng, kind) for kind in forward.result_dtypes]
        change = sum((g * y).real.sum() for g, y in zip(cotangents, expected, strict=True))
        found = torch.autograd.grad(change, values, create_graph=True, materialize_grads=True)
        expected, forward, values = (
            [g.conj() for g in found],
            pulled_back(forward),
            values + cotangents,
        )
        for got, right in zip(run(forward, values), expected, strict=True):
            torch.testing.assert_close(got.expand(16), right, rtol=1e-11, atol=1e-12)


def test_every_inexact_operation_has_a_slope_and_a_test():
    exact = {op for op in graph.PRIMITIVES | graph.COMPOSITES if op.startswith(("bit", "c_", "is"))}
    only_in_lowering = {"fmod", "hypot", "atan2"}
    operations = (
        (graph.PRIMITIVES | graph.COMPOSITES) - graph.COMPARISONS - exact - only_in_lowering
    )
    assert SLOPES.keys() == operations <= (ANY | REAL | COMPLEX).keys()


def test_a_zero_cotangent_meets_no_nan_but_keeps_its_own_derivative():
    first = pulled_back(traced(lambda a: [apply("sqrt", a)], ["float64"]))
    a, zero = torch.tensor([[-1.0, 0.0, 4.0], [0.0, 0.0, 0.0]], dtype=torch.float64)
    assert run(first, [a, zero])[0].tolist() == [0, 0, 0]
    assert run(pulled_back(first), [a, zero, zero + 1])[1][2] == 0.25
