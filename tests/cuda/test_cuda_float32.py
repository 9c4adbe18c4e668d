"""SSD in float32 on tensor cores: rounds over a wide state, and the fused backward pass."""

import numpy as np
import pytest

from tests import adjoint
from tests.cuda import test_cuda_backward_paths as backward
from tests.cuda import test_cuda_ssd_paths as forward
from xscan.conformance.layers import SSD


@pytest.mark.parametrize("multiprocessors", [1, 64], ids=["whole", "split"])
@pytest.mark.parametrize(
    ("N", "gpu"), [(256, "sm_90a"), (201, "sm_90a"), (150, "99KB")], ids=["256", "201", "99KB"]
)
def test_a_wide_state_takes_rounds(cuda, pretend, N, gpu, multiprocessors):
    pretend(**backward.GPUS[gpu], multiprocessors=multiprocessors)
    arguments = SSD.full(1, 1000, 2, 80, 1, N)
    log_decay = np.full((1, 1000, 2), -0.03, np.float32)
    log_decay[:, 300, 0] = 1
    forward.check(cuda, arguments | {"A": None, "log_decay": log_decay}, "rounds", slack=2)


@pytest.mark.parametrize(("P", "N", "D"), [(64, 128, "H"), (81, 131, "HP")])
@backward.SPLITS
def test_gradients(cuda, pretend, P, N, D, multiprocessors):
    pretend(architecture=90, multiprocessors=multiprocessors)
    backward.check(cuda, adjoint.sample(2, 330, 40, P, 2, N, D=D))


@pytest.mark.parametrize("log_decay", [-20, -1, -1e-4, 0])
def test_gradients_do_not_drift(cuda, pretend, log_decay):
    pretend(architecture=90)
    operands = adjoint.sample(1, 4000, 2, 64, 1, 128, D="H")
    operands.log_decay[...] = log_decay
    backward.check(cuda, operands)


def test_gradients_of_packed_sequences_with_resets(cuda, pretend):
    pretend(architecture=90)
    operands = adjoint.sample(1, 700, 3, 32, 1, 16, offsets=backward.OFFSETS)
    operands.log_decay[:, [9, 100, 300, 301]] = -np.inf
    backward.check(cuda, operands)


def test_gradients_of_mixed_types(cuda, pretend):
    pretend(architecture=90)
    operands = adjoint.sample(1, 200, 3, 64, 1, 64, "bfloat16", D="H")
    backward.check(cuda, operands._replace(B=operands.B.astype(np.float32)))
