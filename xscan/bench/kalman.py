"""The Kalman filter as a scan (Särkkä and García-Fernández, 2021), for a point in a plane.

An element stands for a run of steps. Given the state `x` before them, the state after them is
normal with mean `A @ x + b` and covariance `C`, and what they observed says `eta` and `J` of `x`,
in information form. Vectors are columns, so that every member is a matrix.
"""

from collections.abc import Sequence
from typing import Any

import array_api_compat
import numpy as np

import xscan
from xscan.bench.cases import Check
from xscan.bench.checks import Values, relative_error
from xscan.bench.devices import Device
from xscan.contract import Array

_EYE = np.eye(4)
_MOVE, _OBSERVE = 0.95 * _EYE + 0.5 * np.eye(4, k=2), _EYE[:2]
_MOVE_NOISE, _SENSOR_NOISE = 0.1 * _EYE, 0.5 * np.eye(2)
_PERIOD, _SETTLED, _CHECKED = 4099, 384, 128


def combine(earlier: Any, later: Any) -> tuple[Any, ...]:
    """Join two runs of steps."""
    (A1, b1, C1, eta1, J1), (A2, b2, C2, eta2, J2) = earlier, later
    solve, eye = xscan.math.solve, _EYE
    if array_api_compat.is_array_api_obj(A1):  # A peer solves with its own function.
        xp = array_api_compat.array_namespace(A1)
        solve, eye = xp.linalg.solve, xp.asarray(_EYE, device=array_api_compat.device(A1))
    coupling = eye + C1 @ J2
    forth, back = solve(coupling.mT, A2.mT).mT, solve(coupling, A1).mT
    return (
        forth @ A1,
        forth @ (b1 + C1 @ eta2) + b2,
        forth @ C1 @ A2.mT + C2,
        back @ (eta2 - J2 @ b1) + eta1,
        back @ J2 @ A1 + J1,
    )


def elements(device: Device, length: int) -> list[Array]:
    """Return an element for each step."""
    weights = _OBSERVE.T @ np.linalg.inv(_OBSERVE @ _MOVE_NOISE @ _OBSERVE.T + _SENSOR_NOISE)
    gain, seen = _MOVE_NOISE @ weights, _observations()
    kept, evidence = _EYE - gain @ _OBSERVE, _MOVE.T @ weights
    J = evidence @ _OBSERVE @ _MOVE
    members = kept @ _MOVE, gain @ seen, kept @ _MOVE_NOISE, evidence @ seen, J
    return [device.tiled(x.ravel(), (length, *x.shape[-2:])) for x in members]


def expect(*members: Array) -> Check:
    """Check the last means against the usual loop. A filter forgets, so that may start late."""
    length = members[0].shape[0]
    steps = np.arange(max(length - _SETTLED - _CHECKED, 0), length)
    means = _filtered(_observations()[steps % _PERIOD])[-_CHECKED:]
    index = (slice(length - len(means), None),)
    return lambda result, fetch: relative_error([(fetch(result[1], index), np.array(means))])


def _observations() -> Values:
    return np.random.default_rng(0).normal(size=(_PERIOD, 2, 1))


def _filtered(observations: Values) -> Sequence[Values]:
    mean, covariance, means = np.zeros((4, 1)), np.zeros((4, 4)), []
    for seen in observations:
        mean, covariance = _MOVE @ mean, _MOVE @ covariance @ _MOVE.T + _MOVE_NOISE
        spread = _OBSERVE @ covariance @ _OBSERVE.T + _SENSOR_NOISE
        gain = covariance @ _OBSERVE.T @ np.linalg.inv(spread)
        mean = mean + gain @ (seen - _OBSERVE @ mean)
        covariance = covariance - gain @ _OBSERVE @ covariance
        means.append(mean)
    return means
