"""The CPU's backward pass against the adjoint of the recurrence, one token at a time."""

from itertools import pairwise

import ml_dtypes  # noqa: F401  Importing it gives NumPy the name "bfloat16".
import numpy as np
import pytest

import xscan_numpy
from xscan.conformance.checks import relative_error
from xscan.contract import BackwardOperands, BackwardProblem, Spec, SSDSizes

BOUNDS = {"float64": 1e-12, "float32": 2e-6, "bfloat16": 3e-3}
WRT = ("x", "step", "log_decay", "B", "C", "D", "state")


def sample(b, L, H, P, G, N, dtype="float32", D="HP", states=True, offsets=None):
    random, wide = np.random.default_rng(0), "float64" if dtype == "float64" else "float32"

    def normal(*shape, dtype=dtype):
        return random.standard_normal(shape).astype(dtype)

    step = (10 ** random.uniform(-3, -1, (b, L, H))).astype(wide)
    rows = b if offsets is None else len(offsets) - 1
    return BackwardOperands(
        x=normal(b, L, H, P),
        step=step,
        log_decay=step * -random.uniform(0.1, 16, H).astype(wide),
        B=normal(b, L, G, N),
        C=normal(b, L, G, N),
        dy=normal(b, L, H, P),
        D=normal(*(H, P)[: len(D)], dtype=wide) if D else None,
        state=normal(rows, H, P, N, dtype=wide) if states else None,
        indices=None if offsets is None else np.array(offsets),
        dstate=normal(rows, H, P, N, dtype=wide) if states else None,
    )


def backward(operands):
    backend, given = xscan_numpy.backend, operands._asdict()
    rows = len(operands.x) if operands.indices is None else len(operands.indices) - 1
    names = [name for name in WRT if given[name] is not None]
    problem = BackwardProblem(
        function="ssd",
        operands=tuple(x if x is None else backend.describe(x) for x in operands),
        results=tuple(Spec(given[name].shape, given[name].dtype.name) for name in names),
        sizes=SSDSizes(*operands.x.shape, *operands.B.shape[2:], rows),
    )
    return dict(zip(names, backend.plan(problem)(operands, ()), strict=True))


def reference(operands):
    x, step, log_decay, B, C, dy, D, state, _, dstate = (
        None if each is None else each.astype(np.float64) for each in operands
    )
    (b, L, H, P), (G, N) = x.shape, B.shape[2:]
    sequences = [(row, 0, L) for row in range(b)]
    if operands.indices is not None:
        sequences = [(0, *ends) for ends in pairwise(operands.indices)]
    decay, B, C = np.exp(log_decay), B.repeat(H // G, 2), C.repeat(H // G, 2)
    dx, dstep, dlog_decay, dB, dC = map(np.zeros_like, (x, step, step, B, C))
    dinitial = np.zeros((len(sequences), H, P, N))
    for row, (batch, begin, end) in enumerate(sequences):
        tokens = [(batch, t) for t in range(begin, end)]
        history = [np.zeros((H, P, N)) if state is None else state[row]]
        for t in tokens:
            added = np.einsum("h,hp,hn->hpn", step[t], x[t], B[t])
            history.append(decay[t][:, None, None] * history[-1] + added)
        dS = np.zeros((H, P, N)) if dstate is None else dstate[row]
        for t in reversed(tokens):
            dS = dS + np.einsum("hp,hn->hpn", dy[t], C[t])
            dC[t] = np.einsum("hp,hpn->hn", dy[t], history.pop())
            dx[t] = np.einsum("h,hpn,hn->hp", step[t], dS, B[t])
            dB[t] = np.einsum("h,hpn,hp->hn", step[t], dS, x[t])
            dstep[t] = np.einsum("hpn,hp,hn->h", dS, x[t], B[t])
            dS = decay[t][:, None, None] * dS
            dlog_decay[t] = np.einsum("hpn,hpn->h", dS, history[-1])
        dinitial[row] = dS
    dD = (dy * x).sum((0, 1))
    if D is not None:
        dx, dD = (dx + dy * D, dD) if D.ndim == 2 else (dx + dy * D[:, None], dD.sum(1))
    dB, dC = (each.reshape(b, L, G, H // G, N).sum(3) for each in (dB, dC))
    return dict(zip(WRT, (dx, dstep, dlog_decay, dB, dC, dD, dinitial), strict=True))


def check(operands):
    found, expected = backward(operands), reference(operands)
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
        runs.append(backward(operands))
    np.testing.assert_equal(*runs)
