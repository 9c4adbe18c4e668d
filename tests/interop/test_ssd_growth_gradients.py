"""Growth overflows neither a state of zero nor a gradient of zero."""

import numpy as np
import pytest

import xscan
from xscan import dispatch
from xscan.conformance.checks import relative_error
from xscan.conformance.layers import SSD

torch = pytest.importorskip("torch")


def gradients(arguments, device):
    """Differentiate the sum of the first two outputs."""
    leaves = {k: torch.asarray(v, device=device).requires_grad_() for k, v in arguments.items()}
    halved = {k: v.bfloat16() if k in "xBC" and device == "cuda" else v for k, v in leaves.items()}
    xscan.ssd(*halved.values()).y[:, :2].sum().backward()
    return {name: leaf.grad.cpu().numpy() for name, leaf in leaves.items()}


@pytest.mark.parametrize("where", ["cpu", "cuda", "portable"])
def test_gradients_are_finite(where, monkeypatch):
    if where == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    if where == "portable":
        monkeypatch.setitem(dispatch.adapters, torch.Tensor, dispatch.load("portable"))
    arguments = SSD.sample(1, 1000, 2, 32, 1, 16)
    arguments["A"][:], arguments["dt"][:], arguments["x"][:, :-1] = 3, 1, 0
    device = "cuda" if where == "cuda" else "cpu"
    start = {k: v.copy() for k, v in SSD.tokens(arguments, slice(2)).items()}
    actual, expected = gradients(arguments, device), gradients(start, device)
    assert relative_error(actual["x"][:, :2], expected["x"]) < (1e-2 if where == "cuda" else 1e-5)
    actual["x"][:, :2] = 0
    assert {name: np.count_nonzero(x) for name, x in actual.items()} == dict.fromkeys(actual, 0)
