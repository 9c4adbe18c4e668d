"""The declaration of the gated delta rule, and its public functions."""

from collections.abc import Sequence
from operator import matmul
from typing import Any

import numpy as np

from xscan.contract import Array
from xscan.frontend.annotations import ArrayT, Operand, Plain
from xscan.layers.delta_rule import portable
from xscan.layers.delta_rule.problem import DeltaRuleProblem
from xscan.layers.layer import LayerResult, declare
from xscan.layers.transitions import Transitions


def _transition(problem: DeltaRuleProblem, operands: Sequence[Array]) -> Array:
    """Return what the tokens make of the identity matrix when they have nothing to store."""
    q, k, v, beta, log_decay, *_ = operands
    (batch, length, heads, _), size = v.shape, k.shape[-1]
    nothing = np.broadcast_to(np.zeros_like(v, shape=(size,)), (batch, length, heads, size))
    identity = np.zeros_like(v, problem.real, shape=(batch, heads, size, size))
    identity[..., np.arange(size), np.arange(size)] = 1
    return problem.call(q, k, nothing, beta, log_decay, identity, None)[1]


DELTA_RULE, DELTA_RULE_STEP = declare(
    "gated_delta_rule",
    operands={
        "q": "b L G K",
        "k": "b L G K",
        "v": "b L H V",
        "beta": "b L H",
        "log_decay": "b L H | b L H K",
    },
    optional=("log_decay",),
    y="v",
    state="H K V",
    heads="H G",
    form=portable.forward,
    step_form=portable.step,
    transitions=Transitions(_transition, portable.composed, matmul),
    problem=DeltaRuleProblem,
)


def gated_delta_rule(
    q: Operand,
    k: Operand,
    v: ArrayT | Plain,
    beta: Operand,
    *,
    log_decay: Operand = None,
    scale: float | None = None,
    normalize_qk: bool = False,
    initial_state: Operand = None,
    cu_seqlens: Operand = None,
) -> LayerResult[ArrayT]:
    """Run the gated delta rule over a sequence.

    For each head and token:

        S = exp(log_decay)[..., None] * S
        S = S + beta * outer(k, v - k @ S)
        y = scale * (q @ S)

    Sizes are batch `b`, length `L`, groups `G`, heads `H`, key size `K` and value size `V`. The
    operands may have any strides, and may differ in float dtype.

    Args:
        q: `(b, L, G, K)`. Head `h` uses group `h // (H // G)`.
        k: Like `q`.
        v: `(b, L, H, V)`. `y` has its shape and dtype.
        beta: `(b, L, H)`: how far to overwrite what `k` recalls.
        log_decay: `(b, L, H)` for Gated DeltaNet, `(b, L, H, K)` for Kimi Delta Attention, or
            `None` for DeltaNet. `-inf` forgets the state.
        scale: By default `K ** -0.5`.
        normalize_qk: First divide `q` and `k` by `sqrt(sum(x * x) + 1e-6)`.
        initial_state: `(b, H, K, V)`. By default zeros.
        cu_seqlens: As for `ssd`.

    Examples:
        >>> key, beta = np.ones((1, 3, 1, 1)), np.full((1, 3, 1), 0.5)
        >>> xscan.gated_delta_rule(key, key, np.full((1, 3, 1, 1), 8.0), beta).y.ravel()
        array([4., 6., 7.])
    """
    operands = q, k, v, beta, log_decay, initial_state, cu_seqlens
    return DELTA_RULE.apply(operands, (_plain_scale(scale), normalize_qk))


def gated_delta_rule_step(
    q: Operand,
    k: Operand,
    v: ArrayT | Plain,
    beta: Operand,
    *,
    state: Operand,
    log_decay: Operand = None,
    scale: float | None = None,
    normalize_qk: bool = False,
    inplace: bool = False,
    state_indices: Operand = None,
) -> LayerResult[ArrayT]:
    """Advance the layer by one token, continuing where `gated_delta_rule` stopped.

    Args:
        q: `(b, G, K)`.
        k: Like `q`.
        v: `(b, H, V)`.
        beta: `(b, H)`.
        state: `(b, H, K, V)`, or a pool of any number of such rows with `state_indices`.
        log_decay: `(b, H)`, `(b, H, K)` or `None`.
        scale: As for `gated_delta_rule`.
        normalize_qk: As for `gated_delta_rule`.
        inplace: As for `ssd_step`.
        state_indices: As for `ssd_step`.

    Examples:
        >>> key, state = np.ones((1, 1, 1)), np.full((1, 1, 1, 1), 4.0)
        >>> xscan.gated_delta_rule_step(key, key, 8 * key, np.array([[0.5]]), state=state).y
        array([[[6.]]])
    """
    operands = q, k, v, beta, log_decay, state, state_indices
    return DELTA_RULE_STEP.apply(operands, (_plain_scale(scale), normalize_qk), inplace)


def _plain_scale(scale: Any) -> float | None:
    # An array would be read back from its device, and lose its gradient.
    if scale is not None and not isinstance(scale, (int, float, np.integer, np.floating)):
        raise TypeError(f"scale is a {type(scale).__name__}, but must be a number or None")
    return scale if scale is None else float(scale)
