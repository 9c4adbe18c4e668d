"""SSD's backward pass as it is made of forward calls, against the CPU's compiled one."""

from functools import partial

import numpy as np
import pytest

import xscan
from tests.interop.cases import BY_NAME, layer, normal
from xscan.layers.backward import Backward

torch = pytest.importorskip("torch")

from xscan.interop.torch.autograd import TORCH  # noqa: E402

# Boundaries before, at and after those of the pieces, with empty sequences at both ends too.
OFFSETS = [0, 0, 127, 128, 128, 129, 256, 700, 700]


def gradients(function, floats, put):
    leaves = {name: put(x, requires_grad=True) for name, x in floats.items()}
    results = function(**leaves)
    cotangents = [torch.tensor(normal(*y.shape, seed=7)).float().to(y) for y in results]
    found = torch.autograd.grad(results, list(leaves.values()), cotangents)
    return {name: each.cpu() for name, each in zip(leaves, found, strict=True)}


def composition(function, operands, options):
    return function.composed(TORCH, options, operands)


@pytest.fixture
def both(put, monkeypatch):
    """Return a function that gives the composed gradients, and the compiled ones in float64."""

    def find(function, floats, dtype=torch.float64):
        expected = gradients(function, floats, partial(torch.tensor, dtype=torch.float64))
        monkeypatch.setattr(Backward, "run", composition)
        return gradients(function, floats, partial(put, dtype=dtype)), expected

    return find


def slow(**sizes):
    """Return a layer whose state is remembered across pieces."""
    floats = layer(**sizes)
    return floats | {"A": 0.01 * floats["A"]}


@pytest.mark.parametrize("name", ["ssd", "ssd-packed", "ssd-log_decay"])
def test_every_option(both, name):
    case = BY_NAME[name]
    offsets = {name: value.tolist() for name, value in case.integers.items()}
    torch.testing.assert_close(*both(partial(case.function, **offsets), case.floats))


@pytest.mark.parametrize(("batch", "length"), [(0, 5), (2, 0), (3, 1), (2, 128), (3, 300)])
def test_rows_of_any_length(both, batch, length):
    floats = slow(batch=batch, length=length)
    torch.testing.assert_close(*both(partial(xscan.ssd, dt_softplus=True), floats))


def test_packed_sequences_of_any_length(both):
    function = partial(xscan.ssd, dt_softplus=True, cu_seqlens=OFFSETS)
    torch.testing.assert_close(*both(function, slow(batch=1, length=700, rows=8)))


def test_a_nan_stays_in_its_sequence(both):
    floats = slow(batch=1, length=700, rows=8)
    floats["x"][0, 200] = np.nan
    found, expected = both(partial(xscan.ssd, dt_softplus=True, cu_seqlens=OFFSETS), floats)
    others = np.r_[:129, 256:700]
    for name in ("x", "dt", "B", "C"):
        torch.testing.assert_close(found[name][:, others], expected[name][:, others])


@pytest.mark.parametrize("length", [300, 30_000])
def test_the_gradient_of_the_decay_is_accurate_at_any_length(both, length):
    random = np.random.default_rng(0)
    floats = layer(batch=1, length=length, size=16, state=16)
    floats = {name: floats[name] for name in ("x", "B", "C")} | {
        "dt": np.exp(random.uniform(np.log(0.001), np.log(0.1), (1, length, 4))),
        "A": random.uniform(-16, -1, 4),
    }
    floats = {name: x.astype(np.float32) for name, x in floats.items()}
    found, expected = both(xscan.ssd, floats, torch.float32)
    for name, exact in expected.items():
        assert (found[name] - exact).norm() < 2e-5 * exact.norm(), name
