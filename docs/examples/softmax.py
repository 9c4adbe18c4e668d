"""Softmax, written once for every backend. Arguments: backends (default: all here)."""

import sys

import numpy as np

import xscan


def softmax(x, axis=-1):
    """Take any array that xscan does. It is two kernels, and nothing overflows."""
    total = xscan.logsumexp(x, axis=axis, keepdims=True)
    return xscan.map(lambda logit, total: xscan.math.exp(logit - total), x, total)


logits = np.random.default_rng(0).normal(100, 5, (64, 5000)).astype(np.float32)
logits[:, ::7] = -np.inf  # masked
weights = np.exp(logits.astype(np.float64))
expected = weights / weights.sum(axis=1, keepdims=True)
for backend in sys.argv[1:] or xscan.available_backends():
    result = xscan.asarray(softmax(xscan.asarray(logits, backend=backend)), backend="numpy")
    assert np.allclose(result, expected, rtol=1e-4, atol=0)
    print(f"{backend}: largest error {abs(result - expected).max():.1e}")
