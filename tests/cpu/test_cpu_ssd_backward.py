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


def test_threads_change_no_bit(monkeypatch):
    operands, runs = sample(2, 600, 16, 32, 1, 32), []
    for threads in "1", "5":
        monkeypatch.setenv("XSCAN_NUM_THREADS", threads)
        runs.append(backward(backend, operands))
    np.testing.assert_equal(*runs)
