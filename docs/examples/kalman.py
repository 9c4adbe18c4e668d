"""A Kalman filter and smoother, each one scan. Arguments: backends (default: all here).

A point starts at rest at the origin of a plane, and its position is read with noise. The scans are
those of Särkkä and García-Fernández, "Temporal parallelization of Bayesian smoothers" (2021).
"""

import sys
from typing import Any, NamedTuple

import numpy as np

import xscan
from xscan.math import solve

F = np.eye(4) + 0.1 * np.eye(4, k=2)  # The state is a position and a velocity.
Q = np.diag([0.001, 0.001, 0.01, 0.01])
H = np.eye(4)[:2]


class Run(NamedTuple):
    """Some steps, as a function of the state `x` before them.

    The state after them has mean `A @ x + b` and covariance `C`. What their readings say of `x`
    is `eta` and `J`, in information form.
    """

    A: Any
    b: Any
    C: Any
    eta: Any
    J: Any


def one_step(element):
    """Make a run of one reading, whose noise has the given variance."""
    reading, noise = element
    weights = solve(H @ Q @ H.T + noise * np.eye(2), H).mT
    kept, evidence = np.eye(4) - Q @ weights @ H, F.T @ weights
    return Run(kept @ F, Q @ weights @ reading, kept @ Q, evidence @ reading, evidence @ H @ F)


def join(first, second):
    """Make one run of two."""
    coupling = np.eye(4) + first.C @ second.J
    forth, back = solve(coupling.mT, second.A.mT).mT, solve(coupling, first.A).mT
    return Run(
        forth @ first.A,
        forth @ (first.b + first.C @ second.eta) + second.b,
        forth @ first.C @ second.A.mT + second.C,
        back @ (second.eta - second.J @ first.b) + first.eta,
        back @ second.J @ first.A + first.J,
    )


def kalman_filter(readings, noise):
    """Return each state's mean and covariance, given the readings up to it. `noise` is 0-d."""
    return xscan.associative_scan(
        join, (readings, noise), element_ndim=(1, 0), lift=one_step, finish=lambda r: (r.b, r.C)
    )


def smoother(means, covariances):
    """Return them given all the readings, from what the filter returns."""

    def given_the_next(element):
        """Given the next state `x`, this one has mean `E @ x + g` and covariance `L`."""
        mean, P = element
        E = solve(F @ P @ F.T + Q, F @ P).mT
        return E, mean - E @ F @ mean, P - E @ F @ P

    def chain(after, before):
        (E2, g2, L2), (E1, g1, L1) = after, before
        return E1 @ E2, E1 @ g2 + g1, E1 @ L2 @ E1.mT + L1

    return xscan.associative_scan(
        chain,
        (means[:-1, ...], covariances[:-1, ...]),
        element_ndim=(1, 2),
        lift=given_the_next,
        finish=lambda state: state[1:],
        initial=(0.0, means[-1, ...], covariances[-1, ...]),
        include_initial=True,
        reverse=True,
    )


def simulate(length, noise):
    """Return the readings of a random track."""
    random = np.random.default_rng(0)
    states = [np.zeros(4)]
    for push in random.multivariate_normal(np.zeros(4), Q, length):
        states.append(F @ states[-1] + push)
    return random.normal(np.array(states[1:]) @ H.T, np.sqrt(noise))


def step_by_step(readings, noise):
    """Return the filtered and the smoothed states, and each reading's log-likelihood, by loops."""
    mean, P, filtered, scores = np.zeros(4), np.zeros((4, 4)), [], []
    for reading in readings:
        mean, P = F @ mean, F @ P @ F.T + Q
        miss, S = reading - H @ mean, H @ P @ H.T + noise * np.eye(2)
        gain = P @ H.T @ np.linalg.inv(S)
        mean, P = mean + gain @ miss, P - gain @ H @ P
        filtered.append((mean, P))
        scores.append(-(miss @ np.linalg.solve(S, miss) + np.log(np.linalg.det(2 * np.pi * S))) / 2)
    smoothed = [filtered[-1]]
    for mean, P in filtered[-2::-1]:
        (next_mean, next_P), predicted = smoothed[-1], F @ P @ F.T + Q
        gain = P @ F.T @ np.linalg.inv(predicted)
        smoothed.append(
            (mean + gain @ (next_mean - F @ mean), P + gain @ (next_P - predicted) @ gain.T)
        )
    return (*zip(*filtered, strict=True), *zip(*smoothed[::-1], strict=True)), scores


if __name__ == "__main__":
    readings, noise = simulate(2000, 0.25), np.array(0.25)
    expected, _ = step_by_step(readings, noise)
    for backend in sys.argv[1:] or xscan.available_backends():
        filtered = kalman_filter(*(xscan.asarray(x, backend=backend) for x in (readings, noise)))
        results = [xscan.asarray(x, backend="numpy") for x in (*filtered, *smoother(*filtered))]
        error = max(abs(x - right).max() for x, right in zip(results, expected, strict=True))
        assert error < 1e-9
        print(f"{backend}: filter and smoother within {error:.1e} of the loops")
