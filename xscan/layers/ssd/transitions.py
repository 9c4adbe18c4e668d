"""A run of tokens scales the state that reaches it. Its transition is the log of that factor."""

from collections.abc import Sequence

import numpy as np

from xscan.arrayapi.space import ArrayDevice, Space
from xscan.contract import Array
from xscan.layers.layer import Transitions
from xscan.layers.ssd.portable import steps
from xscan.layers.ssd.problem import SSDOperands, SSDProblem


@np.errstate(all="ignore")
def _of(problem: SSDProblem, operands: Sequence[Array]) -> Array:
    _, log_decay = steps(Space(ArrayDevice.of(operands[0])), problem, SSDOperands._make(operands))
    return log_decay.sum(axis=1, dtype=np.float64)[..., None, None]


def _composed(earlier: Array, later: Array) -> Array:
    return np.where(later == -np.inf, later, earlier + later)


def _applied(log_decay: Array, state: Array) -> Array:
    """Not even a NaN gets past `-inf`, and a zero survives any growth."""
    return np.where((log_decay == -np.inf) | (state == 0), 0, np.exp(log_decay) * state)


TRANSITIONS = Transitions(_of, _composed, _applied)
