"""The CPU's backward pass against the adjoint of the recurrence, one token at a time."""

import numpy as np
import pytest

from tests.adjoint import backward, reference, sample
from xscan.conformance.checks import relative_error
from xscan_numpy import backend

BOUNDS = {"float64": 1e-12, "float32": 2e-6, "bfloat16": 3e-3}


def check(operands):
    found, expected = backward(backend, operands), reference(operands)
    for name, gradient in found.items():
        assert relative_error(gradient, expected[name]) <= BOUNDS[gradient.dtype.name], name
    return found


@pytest.mark.parametrize(
    "sizes",
    [
        (2, 70, 4, 32, 2, 16),
        (1, 33, 3, 80, 1, 129),
        (2, 1100, 14, 5, 2, 3),
        (3, 512, 1, 1, 1, 1),
        (1, 1, 2, 3, 1, 4),
        (2, 0, 2, 3, 1, 4),
        (0, 5, 2, 3, 1, 4),
        (2, 5, 0, 3, 1, 4),
        (2, 5, 2, 0, 1, 4),
        (2, 5, 2, 3, 1, 0),
    ],
    ids=str,
)
@pytest.mark.parametrize("D", ["H", "HP"])
def test_sizes(sizes, D):
    check(sample(*sizes, D=D))


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_other_types_and_no_options(dtype):
    check(sample(1, 600, 4, 24, 2, 20, dtype, D="", states=False))


def test_packed_sequences():
    check(sample(1, 2400, 2, 8, 1, 8, offsets=[0, 0, 513, 1030, 1031, 1031, 2400]))


def test_any_strides():
    operands = sample(2, 70, 4, 24, 2, 20)
    turned = {name: np.asfortranarray(getattr(operands, name)) for name in ("B", "state", "step")}
    turned["x"] = np.moveaxis(np.moveaxis(operands.x, 1, -1).copy(), -1, 1)
    check(operands._replace(dy=np.broadcast_to(np.float32(1), operands.x.shape), **turned))


def test_an_infinite_decay_has_no_gradient():
    operands = sample(1, 100, 2, 8, 1, 8)
    operands.log_decay[:, [0, 31, 32, 50, 99]] = -np.inf
    assert not check(operands)["log_decay"][:, [0, 31, 32, 50, 99]].any()


def test_the_gradient_of_a_strong_decay_does_not_cancel():
    operands = sample(1, 600, 2, 8, 1, 8)
    operands.log_decay[...] = -20
    check(operands)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_growth_and_decay_in_turn(dtype):
    operands = sample(2, 600, 4, 21, 2, 5, dtype)
    operands.log_decay[:, 40:140, 1:3] = np.tile([0.5, -0.5], 50)[:, None]
    operands.log_decay[:, 70] = -np.inf
    check(operands)


@pytest.mark.parametrize("rate", [0.5, 3, 1000])
def test_growth_times_nothing(rate):
    """The last token alone has an x. Earlier states are zero, and their gradients overflow."""
    operands = sample(1, 1000, 2, 21, 1, 5, D="", states=False)
    operands.x[:, :-1] = 0
    per_token = {name: x[:, -1:] for name, x in operands._asdict().items() if x is not None}
    expected = reference(operands._replace(**per_token))
    operands.log_decay[...] = rate
    found = backward(backend, operands)
    for name in "step", "log_decay", "B", "C":
        assert not found[name][:, :-1].any(), name
        np.testing.assert_allclose(found[name][:, -1:], expected[name], 1e-4)


def test_threads_change_no_bit(monkeypatch):
    operands, runs = sample(2, 600, 16, 32, 1, 32), []
    for threads in "1", "5":
        monkeypatch.setenv("XSCAN_NUM_THREADS", threads)
        runs.append(backward(backend, operands))
    np.testing.assert_equal(*runs)
