"""SSD's backward pass: sample operands, and the adjoint of the recurrence a token at a time."""

from itertools import pairwise

import ml_dtypes  # noqa: F401  Importing it gives NumPy the name "bfloat16".
import numpy as np

from xscan.conformance.layers import SSD
from xscan.contract import Spec
from xscan.frontend.function import REGISTRY
from xscan.layers.ssd.gradient import BACKWARD
from xscan.layers.ssd.problem import BackwardOperands, BackwardProblem, SSDSizes

WHOLE = REGISTRY["ssd_whole_backward"]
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


def state_problem(operands, describe):
    """Return the problem, and the names of its results."""
    given = operands._asdict()
    rows = len(operands.x) if operands.indices is None else len(operands.indices) - 1
    names = [name for name in WRT if given[name] is not None]
    specs = BackwardOperands._make(x if x is None else describe(x) for x in operands)
    problem = BackwardProblem(
        function="ssd_backward",
        operands=tuple(specs),
        names=tuple(BACKWARD.operands),
        results=tuple(Spec(*getattr(specs, name)[:3]) for name in names),
        sizes=SSDSizes(*operands.x.shape, *operands.B.shape[2:], rows),
    )
    return problem, names


def backward(backend, operands):
    problem, names = state_problem(operands, backend.describe)
    return dict(zip(names, backend.plan(problem)(operands, ()), strict=True))


def whole_backward(operands):
    """Find the same by the whole backward pass, of a layer whose `dt` is the step."""
    x, step, log_decay, B, C, dy, D, state, offsets, dstate = operands
    layer = x, step, None, B, C, D, None, None, log_decay, state, offsets
    names = ("x", "step", "B", "C", "D", "log_decay", "state")
    given = [name for name in names if getattr(operands, name) is not None]
    return dict(zip(given, WHOLE.run((*layer, dy, dstate), (False, None)), strict=True))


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


def whole_reference(operands, limit):
    """Return the gradients of a layer that has A, D of (H,), a gate, softplus and a limit."""
    x, dt, A, B, C, D, z, bias, _, state, _, dy, dstate = (
        None if each is None else each.astype(np.float64) for each in operands
    )
    unclamped, rise = np.logaddexp(dt + bias, 0), 1 / (1 + np.exp(-z))
    step = np.clip(unclamped, *limit)
    middle = BackwardOperands(x, step, step * A, B, C, dy * z * rise, D, state, None, dstate)
    dx, dstep, dlog_decay, dB, dC, dD, dinitial = reference(middle).values()
    layer = {"x": x, "dt": step, "A": A, "B": B, "C": C, "D": D, "initial_state": state}
    y, _ = SSD.expected(layer)
    ddt = (dstep + A * dlog_decay) * (step == unclamped) * -np.expm1(-unclamped)
    dA, dz = (step * dlog_decay).sum((0, 1)), dy * y * rise * (1 + z * (1 - rise))
    return dx, ddt, dA, dB, dC, dD, dz, ddt.sum((0, 1)), dinitial
