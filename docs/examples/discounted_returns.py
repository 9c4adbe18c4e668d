"""Discounted returns of rollouts with episode ends. Arguments: backends (default: all here)."""

import sys

import numpy as np

import xscan

GAMMA = 0.99


def returns(rewards, done, after):
    """Take (steps, environments) arrays, and the value of what comes after the last step."""
    return xscan.linear_recurrence(GAMMA, rewards, axis=0, reverse=True, initial=after, reset=done)


def step_by_step(rewards, done, after):
    """Compute the same from the definition, in float64."""
    result, future = np.empty(rewards.shape), after.astype(np.float64)
    for t in reversed(range(len(rewards))):
        result[t] = future = rewards[t] + GAMMA * np.where(done[t], 0, future)
    return result


random = np.random.default_rng(0)
rewards = random.normal(size=(2048, 256)).astype(np.float32)
done = random.random(rewards.shape) < 0.01
after = random.normal(size=256).astype(np.float32)  # a critic's estimate
expected = step_by_step(rewards, done, after)
for backend in sys.argv[1:] or xscan.available_backends():
    result = returns(*(xscan.asarray(x, backend=backend) for x in (rewards, done, after)))
    error = abs(xscan.asarray(result, backend="numpy") - expected).max()
    assert error < 1e-4
    print(f"{backend}: {done.sum():,} episode ends, largest error {error:.1e}")
