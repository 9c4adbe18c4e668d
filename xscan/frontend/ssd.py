"""The Mamba-2 state space layer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xscan import dispatch
from xscan.contract import Adapter, Array, Problem
from xscan.frontend.calls import Statement, run, under_dynamo
from xscan.frontend.layers import state_sequence, state_step
from xscan.layers.ssd.problem import SSDProblem, SSDSizes


class SSDResult(NamedTuple):
    """What `ssd` and `ssd_step` return."""

    y: Array
    """The output, with the shape and dtype of `x`."""
    state: Array
    """The state after the last token: `(b, H, P, N)`, in float32 unless `x` is float64."""


def ssd(
    x: Any,
    dt: Any,
    A: Any,
    B: Any,
    C: Any,
    *,
    D: Any = None,
    z: Any = None,
    dt_bias: Any = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] | None = None,
    log_decay: Any = None,
    initial_state: Any = None,
    cu_seqlens: Any = None,
) -> SSDResult:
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
    """
    operands = x, dt, A, B, C, D, z, dt_bias, log_decay, initial_state, cu_seqlens
    return SSDResult(*run_layer(state_sequence, operands, (dt_softplus, _plain_limit(dt_limit))))


def ssd_step(
    x: Any,
    dt: Any,
    A: Any,
    B: Any,
    C: Any,
    *,
    state: Any,
    D: Any = None,
    z: Any = None,
    dt_bias: Any = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] | None = None,
    log_decay: Any = None,
    inplace: bool = False,
    state_indices: Any = None,
) -> SSDResult:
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
    """
    operands = x, dt, A, B, C, D, z, dt_bias, log_decay, state, state_indices
    options = dt_softplus, _plain_limit(dt_limit), inplace
    out = (None, state) if inplace else ()
    return SSDResult(*run_layer(state_step, operands, options, out))


def run_layer(
    statement: Statement,
    operands: Sequence[Any],
    options: tuple[Any, ...],
    out: Sequence[Array | None] = (),
) -> Sequence[Array]:
    """Run with the last operand uploaded if it is a list, and checked if it is on the host."""
    indices, host = operands[-1], None
    if indices is None:
        return run(statement, operands, options, out)
    if under_dynamo():
        from xscan.interop.torch.dynamo import record

        return record(run_layer, statement, operands, options, out)
    step = statement is state_step
    if isinstance(indices, list | tuple):
        indices = host = np.asarray(indices) if indices else np.zeros(0, np.int64)
        if host.dtype.kind not in "iu":
            name = "state_indices" if step else "cu_seqlens"
            raise TypeError(f"{name} has dtype {host.dtype}, but must be integers")
        if owner := dispatch.adapter_for(operands[0]):
            indices = owner.upload(host, operands[0])

    def check(adapter: Adapter, problem: Problem) -> None:
        assert isinstance(problem, SSDProblem)
        values = host
        if values is None:
            values = adapter.peek(indices) if dispatch.adapter_for(indices) else np.asarray(indices)
        if values is not None:
            (_check_slots if step else check_offsets)(values, problem.sizes)

    return run(statement, (*operands[:-1], indices), options, out, check)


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


def check_offsets(offsets: NDArray[Any], sizes: SSDSizes) -> None:
    """Refuse values of `cu_seqlens` that do not split the length."""
    if offsets[0] != 0 or offsets[-1] != sizes.length or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"cu_seqlens is {offsets}, but must rise from 0 to L = {sizes.length}")


def _check_slots(slots: NDArray[Any], sizes: SSDSizes) -> None:
    if slots.size and slots.max() >= sizes.states:
        raise ValueError(
            f"state_indices holds {slots.max()}, but state has only {sizes.states} rows"
        )
