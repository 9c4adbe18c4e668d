"""The declaration of the causal convolution, and its public functions."""

from operator import add
from typing import Literal

import numpy as np

from xscan.contract import Array
from xscan.frontend.annotations import ArrayT, Operand, Plain
from xscan.layers.causal_conv import portable
from xscan.layers.causal_conv.problem import CausalConvProblem
from xscan.layers.layer import LayerResult, declare
from xscan.layers.transitions import Transitions


def _pushed_out(tokens: int, state: Array) -> Array:
    """Return the inputs that are still held some tokens later, in their new places."""
    return np.concatenate([state[..., tokens:], np.zeros_like(state[..., :tokens])], axis=-1)


CAUSAL_CONV, CAUSAL_CONV_STEP = declare(
    "causal_conv",
    operands={"x": "b L E", "weight": "E W", "bias": "E"},
    optional=("bias",),
    y="x",
    state="E W-1",
    holds_inputs=True,
    heads="E",
    form=portable.forward,
    transitions=Transitions(lambda _, operands: operands[0].shape[1], add, _pushed_out),
    problem=CausalConvProblem,
)


def causal_conv(
    x: ArrayT | Plain,
    weight: Operand,
    *,
    bias: Operand = None,
    activation: Literal["silu"] | None = None,
    initial_state: Operand = None,
    cu_seqlens: Operand = None,
) -> LayerResult[ArrayT]:
    """Convolve each channel of a sequence with its own weights, looking only backwards.

        y[t] = activation(bias + sum(weight[:, i] * x[t - W + 1 + i] for i in range(W)))

    Sizes are batch `b`, length `L`, channels `E` and width `W`. The operands may have any strides,
    and may differ in float dtype.

    Args:
        x: `(b, L, E)`.
        weight: `(E, W)`. The last column weighs the current token.
        bias: `(E,)`.
        activation: `"silu"` or `None`.
        initial_state: `(b, E, W - 1)`: the inputs before the first, oldest first. By default zeros.
            The final state is the last inputs, in the dtype of `x`.
        cu_seqlens: As for `ssd`.

    Examples:
        >>> y, state = xscan.causal_conv(np.array([[[1.0], [2.0], [4.0]]]), np.array([[-1.0, 1.0]]))
        >>> y.ravel(), state.ravel()
        (array([1., 1., 2.]), array([4.]))
    """
    operands = x, weight, bias, initial_state, cu_seqlens
    return CAUSAL_CONV.apply(operands, (_is_silu(activation),))


def causal_conv_step(
    x: ArrayT | Plain,
    weight: Operand,
    *,
    state: Operand,
    bias: Operand = None,
    activation: Literal["silu"] | None = None,
    inplace: bool = False,
    state_indices: Operand = None,
) -> LayerResult[ArrayT]:
    """Advance the convolution by one token, continuing where `causal_conv` stopped.

    Args:
        x: `(b, E)`.
        weight: `(E, W)`.
        state: `(b, E, W - 1)`, or a pool of any number of such rows with `state_indices`.
        bias: As for `causal_conv`.
        activation: As for `causal_conv`.
        inplace: As for `ssd_step`.
        state_indices: As for `ssd_step`.

    Examples:
        >>> x, state = np.array([[7.0]]), np.array([[[4.0]]])
        >>> xscan.causal_conv_step(x, np.array([[-1.0, 1.0]]), state=state)
        LayerResult(y=array([[3.]]), state=array([[[7.]]]))
    """
    operands = x, weight, bias, state, state_indices
    return CAUSAL_CONV_STEP.apply(operands, (_is_silu(activation),), inplace)


def _is_silu(activation: str | None) -> bool:
    if activation not in (None, "silu"):
        raise ValueError(f"activation is {activation!r}, but must be 'silu' or None")
    return activation is not None
