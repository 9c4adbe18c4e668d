"""A cascade of second-order IIR sections. Arguments: backends (default: all here)."""

import sys

import numpy as np
from scipy import signal

import xscan


def compose(earlier, later):
    """Compose two maps `state -> A @ state + b`."""
    (A1, b1), (A2, b2) = earlier, later
    return A2 @ A1, A2 @ b1 + b2


def section(x, b0, b1, b2, a0, a1, a2):
    """Filter the last axis, in transposed direct form II. `a0` is 1.

    The state is the output and the two delays. Its matrices exist only inside the kernel.
    """
    A = np.array([[0, 1, 0], [0, -a1, 1], [0, -a2, 0]])
    gain = np.array([b0, b1 - a1 * b0, b2 - a2 * b0])
    return xscan.associative_scan(
        compose, x, axis=-1, lift=lambda x: (A, gain * x), finish=lambda state: state[1][0]
    )


def sosfilt(sections, x):
    """Filter with each section in turn."""
    for coefficients in sections:
        x = section(x, *coefficients)
    return x


sections = signal.butter(8, 0.1, output="sos")
stereo = np.random.default_rng(0).normal(size=(2, 48_000))
expected = signal.sosfilt(sections, stereo)
for backend in sys.argv[1:] or xscan.available_backends():
    result = sosfilt(sections, xscan.asarray(stereo, backend=backend))
    error = abs(xscan.asarray(result, backend="numpy") - expected).max()
    assert error < 1e-11
    print(f"{backend}: {len(sections)} sections, within {error:.1e} of SciPy's sosfilt")
