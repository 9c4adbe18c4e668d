"""What runs of tokens do to the state that reaches them, so that Dask can run them side by side."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xscan.arrayapi.space import ArrayDevice, Space
from xscan.contract import Array


class Transitions(NamedTuple):
    """The linear part of a layer, on NumPy's and CuPy's arrays."""

    of: Callable[[Any, Sequence[Array]], Array]
    """From a problem, and the operands of a run within one sequence, to its transition."""
    composed: Callable[[Array, Array], Array]
    """From an earlier and a later transition to that of both."""
    applied: Callable[[Array, Array], Array]
    """From a transition and a state to what is left of that state."""


def decays(total: Callable[[Space, Any, Sequence[Array]], Array]) -> Transitions:
    """Return the transitions of a layer that scales its state, by `exp` of a run's `total`."""

    @np.errstate(all="ignore")
    def of(problem: Any, operands: Sequence[Array]) -> Array:
        return total(Space(ArrayDevice.of(operands[0])), problem, operands)

    return Transitions(of, _summed, _decayed)


def _summed(earlier: Array, later: Array) -> Array:
    return np.where(later == -np.inf, later, earlier + later)


def _decayed(log_decay: Array, state: Array) -> Array:
    """Not even a NaN gets past `-inf`, and a zero survives any growth."""
    return np.where((log_decay == -np.inf) | (state == 0), 0, np.exp(log_decay) * state)
