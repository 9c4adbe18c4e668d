"""A hidden Markov model's forward pass and Viterbi path. Arguments: backends (default: all here).

Both are running products of matrices of logarithms. The forward pass adds over the state in
between, and Viterbi takes the best one. Before the first reading, all states are equally likely.
"""

import sys
from functools import partial

import numpy as np

import xscan
from xscan import math

MEANS = np.array([-2.0, -1.0, 0.0, 1.5, 3.0])
MOVE = 0.9 * np.eye(5) + 0.1 * np.random.default_rng(0).dirichlet(np.ones(5), 5)
START = -np.log(5)


def step(reading):
    """Return, at `[i, j]`, the log of the chance of moving from `i` to `j` and reading this."""
    return np.log(MOVE / np.sqrt(2 * np.pi)) - (reading - MEANS) ** 2 / 2


def product(over, a, b):
    """Multiply two matrices, with `+` in place of `*` and `over` in place of the sum."""
    return over(a[..., :, :, None] + b[..., None, :, :], axis=-2)


def forward(readings, over=math.logsumexp):
    """Return the log of the chance of each state together with the readings up to it."""
    return xscan.associative_scan(
        partial(product, over), readings, lift=step, initial=START, finish=lambda run: run[0]
    )


def viterbi(readings):
    """Return the likeliest path: at each step, the state with the best way in and way on."""
    onward = xscan.associative_scan(
        lambda after, before: product(math.max, before, after),
        readings,
        lift=step,
        initial=0.0,
        finish=lambda run: run[:, 0],
        reverse=True,
        exclusive=True,
    )
    return xscan.argmax(forward(readings, math.max) + onward, axis=1)


def step_by_step(readings):
    """Return the beliefs, the log-likelihood and the path, by the textbook's loops."""
    belief, best = np.full(5, 1 / 5), np.zeros(5)
    beliefs, pointers, log_likelihood = [], [], 0.0
    for density in np.exp(-((readings[:, None] - MEANS) ** 2) / 2) / np.sqrt(2 * np.pi):
        joint = belief @ MOVE * density
        belief, log_likelihood = joint / joint.sum(), log_likelihood + np.log(joint.sum())
        ways = best[:, None] + np.log(MOVE * density)
        best = ways.max(axis=0)
        beliefs.append(belief)
        pointers.append(ways.argmax(axis=0))
    path = [best.argmax()]
    for came_from in pointers[:0:-1]:
        path.append(came_from[path[-1]])
    return np.array(beliefs), log_likelihood, path[::-1]


random = np.random.default_rng(1)
readings = random.normal(random.choice(MEANS, 400).repeat(10))
expected_beliefs, expected, expected_path = step_by_step(readings)
for backend in sys.argv[1:] or xscan.available_backends():
    on_device = xscan.asarray(readings, backend=backend)
    joint = xscan.asarray(forward(on_device), backend="numpy")
    totals = xscan.logsumexp(joint, axis=1, keepdims=True)
    assert abs(np.exp(joint - totals) - expected_beliefs).max() < 1e-9
    assert abs(totals[-1, 0] / expected - 1) < 1e-12
    path = xscan.asarray(viterbi(on_device), backend="numpy")
    assert path.tolist() == expected_path
    changes = np.count_nonzero(np.diff(path))
    print(f"{backend}: log-likelihood {totals[-1, 0]:.2f}, and a path with {changes} changes")
