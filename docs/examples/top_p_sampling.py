"""Top-p sampling over a vocabulary of 50,257 words. Arguments: backends (default: all here)."""

import sys

import numpy as np

import xscan

P = 0.9


def sample(logits, draws, backend):
    """Return each row's token, and the size of its nucleus: the fewest words with mass `P`."""
    order = np.argsort(-logits, axis=1)  # On the host, since not every array library can sort.
    ranked = xscan.asarray(np.take_along_axis(logits, order, axis=1), backend=backend)

    # In logarithms, no softmax is formed and nothing overflows.
    log_mass = xscan.asarray(xscan.cumulative_logsumexp(ranked, axis=1), backend="numpy")

    sizes = 1 + (log_mass < log_mass[:, -1:] + np.log(P)).sum(axis=1)
    rows = np.arange(len(logits))
    ranks = (log_mass < (log_mass[rows, sizes - 1] + np.log(draws))[:, None]).sum(axis=1)
    return order[rows, ranks], sizes


def check(logits, draw, token, size):
    """Compare one row with a float64 softmax. A draw on the edge of a word may go either way."""
    weights = np.exp(logits.astype(np.float64) - logits.max())
    weights /= weights.sum()
    nucleus = np.sort(weights)[::-1][:size]
    assert nucleus[:-1].sum() - 1e-4 < P < nucleus.sum() + 1e-4
    likelier = weights[weights > weights[token]].sum()
    assert likelier - 1e-4 < draw * nucleus.sum() < likelier + weights[token] + 1e-4


random = np.random.default_rng(0)
logits, draws = random.normal(0, 3, (16, 50_257)).astype(np.float32), random.random(16)
for backend in sys.argv[1:] or xscan.available_backends():
    tokens, sizes = sample(logits, draws, backend)
    for row in zip(logits, draws, tokens, sizes, strict=True):
        check(*row)
    print(f"{backend}: tokens {tokens[:4]} from nuclei of {sizes[:4]} words")
