"""Three functions of mamba-ssm 2.3, with its arguments, defaults and return values."""

from collections.abc import Callable
from math import inf, lcm
from typing import Any

import torch

import xscan
from xscan.compat._common import expect, expect_axes
from xscan.interop.torch.autograd import needs_derivative

__all__ = ["mamba_chunk_scan_combined", "selective_scan_fn", "selective_state_update"]


def mamba_chunk_scan_combined(
    x: Any,
    dt: Any,
    A: Any,
    B: Any,
    C: Any,
    chunk_size: int,
    D: Any = None,
    z: Any = None,
    dt_bias: Any = None,
    initial_states: Any = None,
    seq_idx: Any = None,
    cu_seqlens: Any = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, inf),
    return_final_states: bool = False,
    return_varlen_states: bool = False,
    state_dtype: Any = None,
) -> Any:
    """Run Mamba-2 over a sequence. Shapes are those of `xscan.ssd`.

    Args:
        x: `(b, L, H, P)`.
        dt: `(b, L, H)`.
        A: `(H,)`.
        B: `(b, L, G, N)`.
        C: Like `B`.
        chunk_size: A hint, which no backend needs.
        D: `(H,)` or `(H, P)`.
        z: Like `x`.
        dt_bias: `(H,)`.
        initial_states: `(b, H, P, N)`. With `seq_idx`, it belongs to the sequence numbered 0.
        seq_idx: `(b, L)`. The state restarts wherever it changes.
        cu_seqlens: Offsets into a batch of one. It only says which states to return.
        dt_softplus: Whether to apply softplus.
        dt_limit: The step is always clamped to this.
        return_final_states: Also return the state after the last token, in float32.
        return_varlen_states: Also return the state at the end of each span of `cu_seqlens`.
        state_dtype: The dtype of those states, by default that of `C`. In mamba-ssm it is also that
            of the states between chunks, which xscan always carries in float32 or wider.

    Returns:
        `y`, or a tuple of `y` and the states that were asked for, in the order above.
    """
    if return_varlen_states and cu_seqlens is None:
        raise ValueError("cu_seqlens is None, but return_varlen_states=True needs it")
    if state_dtype is not None and not getattr(state_dtype, "is_floating_point", False):
        raise TypeError(f"state_dtype is {state_dtype!r}, but must be one of torch's float dtypes")
    options = {"dt_bias": dt_bias, "dt_softplus": dt_softplus, "dt_limit": dt_limit}
    log_decay = None
    if seq_idx is not None or return_varlen_states:
        dt = _step(x, dt, A, dt_bias, dt_softplus, dt_limit)
        log_decay = dt * A
        if seq_idx is not None:
            log_decay = log_decay.masked_fill(_restarts(x, seq_idx)[..., None], -inf)
        A, options = None, {"log_decay": log_decay}
    y, final = xscan.ssd(x, dt, A, B, C, D=D, z=z, initial_state=initial_states, **options)
    results = [y, final] if return_final_states else [y]
    if return_varlen_states:
        states = _states_at(cu_seqlens, x, dt, log_decay, B, C, initial_states)
        results.append(states.to(state_dtype or C.dtype))
    return y if len(results) == 1 else tuple(results)


def selective_scan_fn(
    u: Any,
    delta: Any,
    A: Any,
    B: Any,
    C: Any,
    D: Any = None,
    z: Any = None,
    delta_bias: Any = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Any:
    """Run Mamba-1 over a sequence. Unlike in `xscan.selective_scan`, time is the last axis.

    Args:
        u: `(b, E, L)`.
        delta: Like `u`.
        A: `(E, N)`, and real.
        B: `(b, N, L)`, `(b, G, N, L)`, or `(E, N)` if it is the same for every token.
        C: Any of those.
        D: `(E,)`.
        z: Like `u`.
        delta_bias: `(E,)`.
        delta_softplus: Whether to apply softplus.
        return_last_state: Also return the state after the last token, `(b, E, N)` in float32.
    """
    if A.is_complex():
        raise NotImplementedError("xscan cannot compute a selective scan with a complex A")
    expect_axes(u, "u", "b, E, L")
    expect(delta, "delta", u.shape)
    expect(z, "z", u.shape)
    B, C = _in_groups(B, "B", u), _in_groups(C, "C", u)
    if B.shape[2] != C.shape[2]:
        groups = lcm(B.shape[2], C.shape[2])
        B, C = [
            x.unsqueeze(3).expand(-1, -1, -1, groups // x.shape[2], -1).flatten(2, 3)
            for x in (B, C)
        ]
    options = {"D": D, "dt_bias": delta_bias, "dt_softplus": delta_softplus}
    y, state = xscan.selective_scan(u.mT, delta.mT, A, B, C, z=z if z is None else z.mT, **options)
    return (y.mT, state) if return_last_state else y.mT


def selective_state_update(
    state: Any,
    x: Any,
    dt: Any,
    A: Any,
    B: Any,
    C: Any,
    D: Any = None,
    z: Any = None,
    dt_bias: Any = None,
    dt_softplus: bool = False,
    state_batch_indices: Any = None,
) -> Any:
    """Advance `state` by one token, in place, and return `y`.

    The step is Mamba-2's if `dt`, `A` and `dt_bias` are expanded from one value for each head, and
    otherwise Mamba-1's. The axes `H` and `G` may be left out where they have length one.

    Args:
        state: `(b, H, P, N)`, or a pool of such rows with `state_batch_indices`.
        x: `(b, H, P)`.
        dt: Like `x`.
        A: `(H, P, N)`.
        B: `(b, G, N)`.
        C: Like `B`.
        D: `(H, P)`.
        z: Like `x`.
        dt_bias: `(H, P)`.
        dt_softplus: Whether to apply softplus. The step is not clamped.
        state_batch_indices: `(b,)`: rows of the pool. A negative one gives `y = 0`.
    """
    expect_axes(state, "state", "b, H, P, N", "b, P, N")
    expect_axes(x, "x", "b, H, P", "b, P")
    B, C = [t.unsqueeze(1) if t.ndim == 2 else t for t in (B, C)]
    rest = dt_softplus, state_batch_indices
    per_head = _is_expanded(A, 2) and _is_expanded(dt, 1) and _is_expanded(dt_bias, 1)
    if not per_head and state.ndim == 3 and x.ndim == dt.ndim == A.ndim == 2:
        return _advance(xscan.selective_scan_step, state, x, dt, A, B, C, D, z, dt_bias, *rest)

    has_heads = state.ndim == 4
    state = state if has_heads else state.unsqueeze(1)
    x, dt, z = [t if t is None or t.ndim != 2 else t.unsqueeze(1) for t in (x, dt, z)]
    D, dt_bias = [t if t is None or t.ndim != 1 else t.unsqueeze(0) for t in (D, dt_bias)]
    A = A.unsqueeze(0) if A.ndim == 2 else A
    expect(A, "A", state.shape[1:])
    expect(dt, "dt", x.shape)
    expect(dt_bias, "dt_bias", x.shape[1:])
    if per_head:
        dt, A, dt_bias = dt[..., 0], A[..., 0, 0], dt_bias if dt_bias is None else dt_bias[..., 0]
        y = _advance(xscan.ssd_step, state, x, dt, A, B, C, D, z, dt_bias, *rest)
    else:
        _, heads, size, _ = state.shape
        expect(x, "x", (x.shape[0], heads, size))
        flat, A = state.flatten(1, 2), A.flatten(0, 1)
        x, dt, D, z, dt_bias = [t if t is None else t.flatten(-2) for t in (x, dt, D, z, dt_bias)]
        y = _advance(xscan.selective_scan_step, flat, x, dt, A, B, C, D, z, dt_bias, *rest)
        if state.stride(1) != size * state.stride(2):  # Then `flat` may be a copy.
            state.copy_(flat.unflatten(1, (heads, size)))
        y = y.unflatten(1, (heads, size))
    return y if has_heads else y.squeeze(1)


def _advance(step: Callable[..., Any], state: Any, *arguments: Any) -> Any:
    """Take a step in place, even if it needs a gradient."""
    *floats, D, z, dt_bias, softplus, indices = arguments
    options = {"D": D, "z": z, "dt_bias": dt_bias, "dt_softplus": softplus}
    if indices is None and needs_derivative((state, *arguments)):
        y, after = step(*floats, state=state.clone(), **options)
        state.copy_(after)
        return y
    return step(*floats, state=state, inplace=True, state_indices=indices, **options).y


def _is_expanded(values: Any, axes: int) -> bool:
    """Return whether an operand is absent, or a broadcast along its last axes."""
    if values is None:
        return True
    strides = zip(values.shape[-axes:], values.stride()[-axes:], strict=True)
    return all(size == 1 or (size and not stride) for size, stride in strides)


def _in_groups(values: Any, name: str, u: Any) -> Any:
    """View Mamba-1's `B` or `C` as `(b, L, G, N)`."""
    expect_axes(values, name, "b, N, L", "b, G, N, L", "E, N")
    if values.ndim == 2:
        return values.expand(u.shape[0], u.shape[2], -1, -1)
    return (values.unsqueeze(1) if values.ndim == 3 else values).permute(0, 3, 1, 2)


def _step(x: Any, dt: Any, A: Any, dt_bias: Any, softplus: bool, limit: Any) -> Any:
    expect(dt, "dt", x.shape[:3])
    expect(A, "A", x.shape[2:3])
    expect(dt_bias, "dt_bias", x.shape[2:3])
    step = dt.to(torch.promote_types(x.dtype, torch.float32))
    step = step if dt_bias is None else step + dt_bias
    step = torch.nn.functional.softplus(step) if softplus else step
    return step if limit is None else step.clamp(*limit)


def _restarts(x: Any, seq_idx: Any) -> Any:
    """Return where the state is forgotten. Before the first token comes the sequence numbered 0."""
    expect(seq_idx, "seq_idx", x.shape[:2])
    return seq_idx != torch.nn.functional.pad(seq_idx, (1, 0))[:, :-1]


def _states_at(
    offsets: Any, x: Any, step: Any, log_decay: Any, B: Any, C: Any, initial: Any
) -> Any:
    """Return the state at the end of each span, or zeros for an empty one.

    Each span is run from nothing, and then takes what is left of the state before it.
    """
    length = x.shape[1]
    offsets = torch.cat([offsets.new_zeros(1), offsets, offsets.new_full((1,), length)])
    own = xscan.ssd(x, step, None, B, C, log_decay=log_decay, cu_seqlens=offsets).state
    tokens = torch.arange(length, device=x.device)
    spans = torch.searchsorted(offsets, tokens, right=True)
    decays = xscan.cumulative_sum(log_decay[0], axis=0, segment_ids=spans)
    filled = (offsets[1:] > offsets[:-1])[:, None]
    kept = torch.where(filled, decays[(offsets[1:] - 1).clamp(0, length - 1)], 0).exp()
    before = None if initial is None else initial[0]
    states = xscan.linear_recurrence(kept[..., None, None], own, axis=0, initial=before)
    return torch.where(filled[..., None, None], states, 0)[1:-1]
