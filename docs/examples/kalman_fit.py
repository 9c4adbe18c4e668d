"""Fits the sensor's noise in kalman.py, by the gradient of the likelihood through the filter."""

import numpy as np
import torch
from kalman import F, H, Q, kalman_filter, simulate, step_by_step

import xscan
from xscan.math import log, solve


def score(mean, P, reading, noise):
    """Return the log-likelihood of a reading, from the filtered state before it."""
    miss, S = reading - H @ F @ mean, H @ (F @ P @ F.T + Q) @ H.T + noise * np.eye(2)
    determinant = S[0, 0] * S[1, 1] - S[0, 1] * S[1, 0]
    return -(miss @ solve(S, miss) + log(determinant)) / 2 - np.log(2 * np.pi)


def loss(readings, noise):
    """Return minus the mean log-likelihood of the readings after the first."""
    before = kalman_filter(readings[:-1], noise)
    return -xscan.map(score, *before, readings[1:], noise, element_ndim=(1, 2, 1, 0)).mean()


def slope_by_the_loop(readings, log_noise, h=1e-5):
    """Return the derivative of the same, by finite differences."""
    low, high = (step_by_step(readings, np.exp(log_noise + d))[1][1:] for d in (-h, h))
    return (np.mean(low) - np.mean(high)) / (2 * h)


readings = simulate(2000, noise=0.25)
log_noise = torch.zeros((), dtype=torch.float64, requires_grad=True)
optimizer = torch.optim.SGD([log_noise], lr=1)
for iteration in range(15):
    optimizer.zero_grad()
    loss(torch.tensor(readings), log_noise.exp()).backward()
    if iteration == 0:
        assert abs(log_noise.grad.item() - slope_by_the_loop(readings, 0)) < 1e-7
    optimizer.step()

assert abs(slope_by_the_loop(readings, log_noise.item())) < 1e-6
print(f"torch: the noise's variance is fitted as {log_noise.exp().item():.3f}, and was 0.25")
