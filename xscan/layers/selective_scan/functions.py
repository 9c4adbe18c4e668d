"""The declaration of the selective scan, and its public functions."""

from xscan.frontend.annotations import ArrayT, Operand, Plain
from xscan.layers.layer import LayerResult, declare
from xscan.layers.selective_scan import portable
from xscan.layers.selective_scan.problem import SelectiveScanProblem
from xscan.layers.transitions import decays

SELECTIVE_SCAN, SELECTIVE_SCAN_STEP = declare(
    "selective_scan",
    operands={
        "x": "b L E",
        "dt": "b L E",
        "A": "E N",
        "B": "b L G N",
        "C": "b L G N",
        "D": "E",
        "z": "b L E",
        "dt_bias": "E",
    },
    optional=("D", "z", "dt_bias"),
    y="x",
    state="E N",
    heads="E G",
    form=portable.forward,
    step_form=portable.step,
    transitions=decays(portable.total_log_decay),
    problem=SelectiveScanProblem,
)


def selective_scan(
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
    initial_state: Operand = None,
    cu_seqlens: Operand = None,
) -> LayerResult[ArrayT]:
    """Run the Mamba-1 state space layer over a sequence.

    For each channel and token, with each optional part only if it is asked for:

        step = softplus(dt + dt_bias)
        S = exp(step * A) * S + step * x * B
        y = (S @ C + D * x) * z * sigmoid(z)

    Sizes are batch `b`, length `L`, channels `E`, groups `G` and state size `N`. The operands may
    have any strides, and may differ in float dtype.

    Args:
        x: `(b, L, E)`.
        dt: Like `x`.
        A: `(E, N)`: a rate for each number of the state.
        B: `(b, L, G, N)`. Channel `e` uses group `e // (E // G)`.
        C: Like `B`.
        D: `(E,)`: the skip connection.
        z: Like `x`: the gate.
        dt_bias: `(E,)`.
        dt_softplus: Whether to apply softplus.
        initial_state: `(b, E, N)`. By default zeros.
        cu_seqlens: As for `ssd`.

    Examples:
        >>> x, B = np.ones((1, 3, 1)), np.ones((1, 3, 1, 2))
        >>> xscan.selective_scan(x, x, np.log([[0.5, 1.0]]), B, B).y.ravel()
        array([2.  , 3.5 , 4.75])
    """
    operands = x, dt, A, B, C, D, z, dt_bias, initial_state, cu_seqlens
    return SELECTIVE_SCAN.apply(operands, (dt_softplus,))


def selective_scan_step(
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
    inplace: bool = False,
    state_indices: Operand = None,
) -> LayerResult[ArrayT]:
    """Advance the layer by one token, continuing where `selective_scan` stopped.

    Args:
        x: `(b, E)`.
        dt: Like `x`.
        A: `(E, N)`.
        B: `(b, G, N)`.
        C: Like `B`.
        state: `(b, E, N)`, or a pool of any number of such rows with `state_indices`.
        D: As for `selective_scan`.
        z: Like `x`.
        dt_bias: As for `selective_scan`.
        dt_softplus: As for `selective_scan`.
        inplace: As for `ssd_step`.
        state_indices: As for `ssd_step`.

    Examples:
        >>> x, B = np.ones((1, 1)), np.ones((1, 1, 2))
        >>> xscan.selective_scan_step(x, x, np.log([[0.5, 1.0]]), B, B, state=B).state
        array([[[1.5, 2. ]]])
    """
    operands = x, dt, A, B, C, D, z, dt_bias, state, state_indices
    return SELECTIVE_SCAN_STEP.apply(operands, (dt_softplus,), inplace)
