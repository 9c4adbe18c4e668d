"""The delta rule's backward pass on tensor cores, against the adjoint of the recurrence."""

from itertools import pairwise

import numpy as np
import pytest

from xscan.conformance.checks import relative_error
from xscan.conformance.layers import DELTA_RULE
from xscan.conformance.layers.delta_rule import unit
from xscan.conformance.layouts import LAYOUTS, Layout, Placed
from xscan.conformance.target import same_bits
from xscan.frontend.function import REGISTRY
from xscan_cuda.layers.delta_rule import backward

BOUNDS = {"float16": 3e-3, "bfloat16": 1.5e-2}
OFFSETS = np.array([0, 0, 5, 70, 71, 71, 199, 263, 400, 400])
PER_TOKEN = "q", "k", "v", "beta", "log_decay"
DECAYS = "log_decay", "log_decay[K]"
EITHER_DECAY = pytest.mark.parametrize("decay", DECAYS)
EITHER_TYPE = pytest.mark.parametrize("dtype", BOUNDS)


def sample(decay, dtype="bfloat16", offsets=None, extras="normalize_qk", **sizes):
    sizes = {"b": 1, "L": 150, "H": 4, "G": 2, "K": 128, "V": 128} | sizes
    given = DELTA_RULE.sample(dtype=dtype, extras=f"{decay} {extras}", **sizes)
    states = DELTA_RULE.states(given, sizes["b"] if offsets is None else len(offsets) - 1)
    dy = np.random.default_rng(1).standard_normal(given["v"].shape).astype(dtype)
    return given | {
        "initial_state": states / 4,
        "cu_seqlens": offsets,
        "dy": dy,
        "dstate": states[..., ::-1] / 32,
    }


def reference(given):
    q, k, v, beta, dy = (given[name].astype("d") for name in ("q", "k", "v", "beta", "dy"))
    (b, L, G, K), H, offsets = q.shape, v.shape[2], given["cu_seqlens"]
    log_decay = given.get("log_decay", 0 * beta).astype("d")
    decay, normalize = np.exp(log_decay).reshape(b, L, H, -1, 1), "normalize_qk" in given
    norms = [(np.sum(x * x, -1, keepdims=True) + 1e-6) ** (-0.5 * normalize) for x in (q, k)]
    units = q * norms[0], k * norms[1]
    q, k = (x.repeat(H // G, 2)[..., None] for x in units)
    dq, dk, dlog_decay = np.zeros((3, b, L, H, K))
    dv, dbeta, dinitial = np.zeros_like(v), np.zeros_like(beta), []
    spans = [(row, 0, L) for row in range(b)]
    spans = spans if offsets is None else [(0, *ends) for ends in pairwise(offsets)]
    for (row, begin, end), S, dS in zip(
        spans, given["initial_state"], given["dstate"], strict=True
    ):
        history = []
        for t in ((row, t) for t in range(begin, end)):
            faded = decay[t] * S
            error = v[t] - np.sum(k[t] * faded, 1)
            S = faded + k[t] * (beta[t][:, None] * error)[:, None]
            dq[t] = np.matvec(S, dy[t]) / K**0.5
            history.append((t, faded, error))
        for t, faded, error in reversed(history):
            dS = dS + q[t] * dy[t][:, None] / K**0.5
            credit = np.sum(k[t] * dS, 1)
            dv[t], dbeta[t] = beta[t][:, None] * credit, np.vecdot(credit, error)
            dk[t] = np.matvec(dS, beta[t][:, None] * error) - np.matvec(faded, dv[t])
            dS = dS - k[t] * dv[t][:, None]
            dlog_decay[t], dS = np.vecdot(dS, faded), decay[t] * dS
        dinitial.append(dS)
    found = {"v": dv, "beta": dbeta, "initial_state": np.array(dinitial)}
    for name, x, dx, norm in zip("qk", units, (dq, dk), norms, strict=True):
        summed = dx.reshape(b, L, G, -1, K).sum(3)
        found[name] = norm * (summed - normalize * x * np.vecdot(x, summed)[..., None])
    return found | {"log_decay": dlog_decay if log_decay.ndim == 4 else dlog_decay.sum(-1)}


def run(cuda, given):
    function, on_device = REGISTRY["gated_delta_rule_backward"], cuda.put(given)
    operands = tuple(map(on_device.get, function.operands))
    found = function.run(operands, (None, "normalize_qk" in given))
    names = [name for name in function.returns if name in given]
    return dict(zip(names, map(cuda.get, found), strict=True))


def check(cuda, given, **placed):
    """Require right gradients that repeat."""
    found, again, expected = run(cuda, given | placed), run(cuda, given | placed), reference(given)
    for name, gradient in found.items():
        assert relative_error(gradient, expected[name]) <= BOUNDS[given["v"].dtype.name], name
        assert same_bits(gradient, again[name]), name
    return found


@pytest.mark.parametrize("decay", ["", *DECAYS])
@pytest.mark.parametrize("multiprocessors", [1, 132], ids=["whole", "cut"])
def test_a_long_sequence(cuda, pretend, decay, multiprocessors):
    pretend(multiprocessors=multiprocessors)
    check(cuda, sample(decay, L=2100, H=2, G=1, extras=""))


@EITHER_DECAY
@pytest.mark.parametrize("kibibytes", [163, 99])
def test_older_gpus(cuda, pretend, decay, kibibytes):
    pretend(architecture=80, shared_bytes=kibibytes * 1024, multiprocessors=3)
    check(cuda, sample(decay, b=2))


@EITHER_DECAY
@pytest.mark.parametrize(("K", "V"), [(32, 16), (96, 192), (131, 33), (256, 256)])
def test_sizes(cuda, pretend, decay, K, V):
    pretend(multiprocessors=2)
    check(cuda, sample(decay, "float16", K=K, V=V))


@pytest.mark.parametrize("L", [1, 64, 65])
def test_lengths(cuda, pretend, L):
    pretend()
    check(cuda, sample("log_decay", L=L))


def test_uneven_rounds_of_groups(cuda, pretend, monkeypatch):
    pretend()
    monkeypatch.setattr(backward, "_RECORD_BUDGET", 0)
    check(cuda, sample("log_decay", H=10, G=5))


@pytest.mark.parametrize("layout", [LAYOUTS["strided"], Layout(order=(0, 2, 3, 1))], ids=str)
def test_layouts(cuda, pretend, layout):
    pretend()
    given = sample("log_decay[K]", L=136)
    names = "q", "k", "v", "log_decay", "dy"
    check(cuda, given, **{name: Placed(given[name], layout) for name in names})


@EITHER_DECAY
def test_packed_sequences_keep_a_nan_to_themselves(cuda, pretend, decay):
    pretend(multiprocessors=3)
    given = sample(decay, offsets=OFFSETS, L=400)
    clean = check(cuda, given)
    for name in (*PER_TOKEN, "dy"):
        given[name][0, [5, 69]] = np.nan
    spoiled, others = run(cuda, given), np.r_[:5, 70:400]
    for name in PER_TOKEN:
        assert np.isnan(spoiled[name]).any()
        assert same_bits(spoiled[name][:, others], clean[name][:, others])


@EITHER_DECAY
@EITHER_TYPE
class TestHardInputs:
    def test_strong_decays_do_not_drown_in_what_cancels(self, cuda, decay, dtype):
        given = sample(decay, dtype)
        given["log_decay"] -= 5
        check(cuda, given)

    def test_infinite_decays_beside_none(self, cuda, decay, dtype):
        given = sample(decay, dtype)
        given["log_decay"][..., ::2], given["log_decay"][..., 1::2] = -60, 0
        given["log_decay"][:, [0, 7, 31, 32, 63, 64, 149]] = -np.inf
        check(cuda, given)

    def test_growth(self, cuda, decay, dtype):
        given = sample(decay, dtype)
        given["log_decay"][:, ::3] *= -3
        check(cuda, given)

    def test_zero_keys(self, cuda, decay, dtype):
        given = sample(decay, dtype)
        given["k"][:, ::3] = given["q"][:, ::2] = 0
        check(cuda, given)

    def test_keys_that_are_alike(self, cuda, decay, dtype):
        given = sample(decay, dtype)
        keys = unit(given["k"].astype("d"))
        given["k"] = (0.9 * keys[:, :1] + 0.1 * keys).astype(dtype)
        check(cuda, given)

    def test_a_scaled_loss(self, cuda, decay, dtype):
        given = sample(decay, dtype)
        given["dy"] = (2000 * given["dy"].astype("d")).astype(dtype)
        check(cuda, given)
