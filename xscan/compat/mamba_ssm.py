"""The two Mamba-2 functions of mamba-ssm 2.3, with its arguments, defaults and return values."""

from math import inf
from typing import Any

import torch

import xscan
from xscan.interop.torch.autograd import needs_derivative

__all__ = ["mamba_chunk_scan_combined", "selective_state_update"]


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
    """Run the layer over a sequence. Shapes are those of `xscan.ssd`.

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

    `dt`, `A` and `dt_bias` must hold one value for each head, as the broadcasts that Mamba-2 passes
    do. Mamba-1's, which differ within a head, raise `ValueError`. The axes `H` and `G` may be left
    out where they have length one.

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
    if state.ndim not in (3, 4) or x.ndim not in (2, 3):
        shapes = f"{tuple(state.shape)} and {tuple(x.shape)}"
        raise ValueError(f"state and x have shapes {shapes}, but must be (b, H, P, N), (b, H, P)")
    has_heads = state.ndim == 4
    state = state if has_heads else state.unsqueeze(1)
    x, dt, B, C, z = [t if t is None or t.ndim != 2 else t.unsqueeze(1) for t in (x, dt, B, C, z)]
    D, dt_bias = [t if t is None or t.ndim != 1 else t.unsqueeze(0) for t in (D, dt_bias)]
    A = _per_head(A.unsqueeze(0) if A.ndim == 2 else A, "A", state.shape[1:], 1)
    dt = _per_head(dt, "dt", x.shape, 2)
    dt_bias = None if dt_bias is None else _per_head(dt_bias, "dt_bias", x.shape[1:], 1)

    options = {"D": D, "z": z, "dt_bias": dt_bias, "dt_softplus": dt_softplus}
    if state_batch_indices is None and needs_derivative((state, x, dt, A, B, C, D, z, dt_bias)):
        y, after = xscan.ssd_step(x, dt, A, B, C, state=state.clone(), **options)
        state.copy_(after)
    else:
        y, _ = xscan.ssd_step(
            x, dt, A, B, C, state=state, inplace=True, state_indices=state_batch_indices, **options
        )
    return y if has_heads else y.squeeze(1)


def _expect(values: Any, name: str, shape: Any) -> None:
    if values is not None and values.shape != shape:
        raise ValueError(f"{name} has shape {tuple(values.shape)}, but must be {tuple(shape)}")


def _per_head(values: Any, name: str, shape: Any, leading: int) -> Any:
    """Undo a broadcast along all but the leading axes."""
    _expect(values, name, shape)
    first = values[..., 0] if values.ndim == leading + 1 else values[..., 0, 0]
    strides = zip(values.shape[leading:], values.stride()[leading:], strict=True)
    if any(size > 1 and stride for size, stride in strides) and (
        needs_derivative([values]) or not (values.flatten(leading) == first[..., None]).all()
    ):
        raise ValueError(
            f"{name} can differ within a head, as in Mamba-1, but xscan computes Mamba-2: "
            "pass one value for each head, broadcast with .expand()"
        )
    return first


def _step(x: Any, dt: Any, A: Any, dt_bias: Any, softplus: bool, limit: Any) -> Any:
    _expect(dt, "dt", x.shape[:3])
    _expect(A, "A", x.shape[2:3])
    _expect(dt_bias, "dt_bias", x.shape[2:3])
    step = dt.to(torch.promote_types(x.dtype, torch.float32))
    step = step if dt_bias is None else step + dt_bias
    step = torch.nn.functional.softplus(step) if softplus else step
    return step if limit is None else step.clamp(*limit)


def _restarts(x: Any, seq_idx: Any) -> Any:
    """Return where the state is forgotten. Before the first token comes the sequence numbered 0."""
    _expect(seq_idx, "seq_idx", x.shape[:2])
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
