"""A hidden Markov model's forward pass as a scan. Arguments: backends (default: all here)."""

import sys

import numpy as np

import xscan

K = 3
START = np.array([0.6, 0.3, 0.1])
MOVE = np.array([[0.9, 0.08, 0.02], [0.1, 0.8, 0.1], [0.05, 0.15, 0.8]])
EMIT = np.array([[0.7, 0.2, 0.05, 0.05], [0.1, 0.6, 0.2, 0.1], [0.05, 0.05, 0.3, 0.6]])


def multiply(earlier, later):
    """Multiply two matrices, each held as the log of a scale and then its entries.

    The loops run once, when xscan traces this. What is left becomes one kernel.
    """
    (a_scale, *a), (b_scale, *b) = earlier, later
    product = [
        sum(a[K * i + k] * b[K * k + j] for k in range(K)) for i in range(K) for j in range(K)
    ]
    total = sum(product)
    return (a_scale + b_scale + xscan.math.log(total), *(entry / total for entry in product))


def forward(symbols, backend):
    """Return each step's belief about the state, and the log-likelihood of all the symbols."""
    steps = MOVE * EMIT.T[symbols, None, :]  # [t, i, j]: move from i to j, and emit symbol t
    steps[0] = START * EMIT[:, symbols[0]]
    members = np.zeros(len(symbols)), *steps.reshape(-1, K * K).T
    xs = tuple(xscan.asarray(x.astype(np.float32), backend=backend) for x in members)

    scanned = xscan.associative_scan(multiply, xs)

    scale, *first_row = (xscan.asarray(x, backend="numpy") for x in scanned[: 1 + K])
    weights = np.stack(first_row, axis=1)
    return weights / weights.sum(axis=1, keepdims=True), scale[-1] + np.log(weights[-1].sum())


def step_by_step(symbols):
    """Compute the same with the textbook's loop, in float64."""
    beliefs, log_likelihood, prediction = [], 0.0, START
    for symbol in symbols:
        joint = prediction * EMIT[:, symbol]
        log_likelihood += np.log(joint.sum())
        beliefs.append(joint / joint.sum())
        prediction = beliefs[-1] @ MOVE
    return np.array(beliefs), log_likelihood


symbols = np.random.default_rng(0).integers(0, 4, 2000).repeat(5)
expected_beliefs, expected = step_by_step(symbols)
for backend in sys.argv[1:] or xscan.available_backends():
    beliefs, log_likelihood = forward(symbols, backend)
    assert abs(beliefs - expected_beliefs).max() < 1e-5
    assert abs(log_likelihood / expected - 1) < 1e-5
    print(f"{backend}: log-likelihood {log_likelihood:.2f}, and {expected:.2f} by the loop")
