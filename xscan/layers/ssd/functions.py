"""The declaration of SSD, and its public functions."""

from typing import Any

import numpy as np

from xscan.frontend.annotations import ArrayT, Operand, Plain
from xscan.layers.layer import LayerResult, declare
from xscan.layers.ssd import gradient, portable
from xscan.layers.ssd.problem import SSDProblem
from xscan.layers.transitions import decays

SSD, SSD_STEP = declare(
    "ssd",
    operands={
        "x": "b L H P",
        "dt": "b L H",
        "A": "H",
        "B": "b L G N",
        "C": "b L G N",
        "D": "H | H P",
        "z": "b L H P",
        "dt_bias": "H",
        "log_decay": "b L H",
    },
    optional=("A", "D", "z", "dt_bias", "log_decay"),
    y="x",
    state="H P N",
    heads="H G",
    form=portable.forward,
    step_form=portable.step,
    adjoint=("ssd_whole_backward", gradient.around_the_middle),
    transitions=decays(portable.total_log_decay),
    problem=SSDProblem,
)


def ssd(
    x: ArrayT | Plain,
    dt: Operand,
    A: Operand,
    B: Operand,
    C: Operand,
    *,
    D: Operand = None,
    z: Operand = None,
    dt_bias: Operand = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] | None = None,
    log_decay: Operand = None,
    initial_state: Operand = None,
    cu_seqlens: Operand = None,
) -> LayerResult[ArrayT]:
    """Run the Mamba-2 state space layer over a sequence.

    For each head and token, with each optional part only if it is asked for:

        step = clamp(softplus(dt + dt_bias), dt_limit)
        S = exp(step * A) * S + step * outer(x, B)
        y = (S @ C + D * x) * z * sigmoid(z)

    Sizes are batch `b`, length `L`, heads `H`, head size `P`, groups `G` and state size `N`. The
    operands may have any strides, and may differ in float dtype.

    Args:
        x: `(b, L, H, P)`.
        dt: `(b, L, H)`.
        A: `(H,)`, or `None` if `log_decay` is given.
        B: `(b, L, G, N)`. Head `h` uses group `h // (H // G)`.
        C: Like `B`.
        D: `(H,)` or `(H, P)`: the skip connection.
        z: Like `x`: the gate.
        dt_bias: `(H,)`.
        dt_softplus: Whether to apply softplus.
        dt_limit: The lowest and the highest step.
        log_decay: `(b, L, H)`, in place of `step * A`. `-inf` forgets the state.
        initial_state: `(b, H, P, N)`. By default zeros.
        cu_seqlens: Rising offsets from 0 to `L` that split a batch of one into sequences, as a
            list or an integer array. Each sequence has its own row of both states.

    Examples:
        >>> x, dt, B = np.ones((1, 3, 1, 1)), np.ones((1, 3, 1)), np.ones((1, 3, 1, 1))
        >>> xscan.ssd(x, dt, np.log([0.5]), B, B).y.ravel()
        array([1.  , 1.5 , 1.75])
    """
    operands = x, dt, A, B, C, D, z, dt_bias, log_decay, initial_state, cu_seqlens
    return SSD.apply(operands, (dt_softplus, _plain_limit(dt_limit)))


def ssd_step(
    x: ArrayT | Plain,
    dt: Operand,
    A: Operand,
    B: Operand,
    C: Operand,
    *,
    state: Operand,
    D: Operand = None,
    z: Operand = None,
    dt_bias: Operand = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] | None = None,
    log_decay: Operand = None,
    inplace: bool = False,
    state_indices: Operand = None,
) -> LayerResult[ArrayT]:
    """Advance the layer by one token, continuing where `ssd` stopped.

    Args:
        x: `(b, H, P)`.
        dt: `(b, H)`.
        A: `(H,)`, or `None` if `log_decay` is given.
        B: `(b, G, N)`.
        C: Like `B`.
        state: `(b, H, P, N)`, or a pool of any number of such rows with `state_indices`.
        D: As for `ssd`.
        z: Like `x`.
        dt_bias: As for `ssd`.
        dt_softplus: As for `ssd`.
        dt_limit: As for `ssd`.
        log_decay: `(b, H)`.
        inplace: Update `state` itself, in its own dtype, and return it.
        state_indices: `(b,)`: the row of the pool for each of the batch, as a list or an integer
            array. Needs `inplace`. A negative index gives `y = 0` and writes nothing. The result
            for a repeated index is undefined.

    Examples:
        >>> x, dt, B = np.ones((1, 1, 1)), np.ones((1, 1)), np.ones((1, 1, 1))
        >>> xscan.ssd_step(x, dt, np.log([0.5]), B, B, state=np.ones((1, 1, 1, 1))).y
        array([[[1.5]]])
    """
    operands = x, dt, A, B, C, D, z, dt_bias, log_decay, state, state_indices
    return SSD_STEP.apply(operands, (dt_softplus, _plain_limit(dt_limit)), inplace)


def _plain_limit(limit: Any) -> tuple[float, float] | None:
    if limit is None:
        return None
    try:
        low, high = limit
        # An array would be read back from its device, and lose its gradient.
        if all(isinstance(end, (int, float, np.generic)) for end in (low, high)) and low <= high:
            return float(low), float(high)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"dt_limit is {limit!r}, but must be two numbers (low, high) with low <= high")
