"""The two functions of causal-conv1d 1.7, with its arguments, defaults and return values."""

from functools import partial
from typing import Any, Literal

import torch

import xscan
from xscan.compat._common import expect, expect_axes, separately
from xscan.interop.torch.autograd import needs_derivative

__all__ = ["causal_conv1d_fn", "causal_conv1d_update"]

ACTIVATIONS: dict[str | None, Literal["silu"] | None] = {
    None: None,
    "silu": "silu",
    "swish": "silu",
}


def causal_conv1d_fn(
    x: Any,
    weight: Any,
    bias: Any = None,
    seq_idx: Any = None,
    initial_states: Any = None,
    return_final_states: bool = False,
    final_states_out: Any = None,
    activation: str | None = None,
) -> Any:
    """Convolve each channel over time, looking only backwards.

    Args:
        x: `(b, E, L)`.
        weight: `(E, W)`.
        bias: `(E,)`.
        seq_idx: `(b, L)`. A new sequence starts wherever it changes. A negative one gives `y = 0`.
        initial_states: `(b, E, W - 1)`: the inputs before each row's first.
        return_final_states: Also return each row's last inputs, likewise.
        final_states_out: Where to write those.
        activation: `None`, `"silu"` or `"swish"`.

    Returns:
        `y`, shaped like `x`, or `y` and the final states.
    """
    expect_axes(x, "x", "b, E, L")
    layer = partial(xscan.causal_conv, weight=weight, bias=bias, activation=_own(activation))
    y, final = separately(layer, seq_idx, initial_states, x=x.mT)
    if seq_idx is not None:
        y = y.masked_fill(seq_idx[..., None] < 0, 0)
    if not return_final_states:
        return y.mT
    expect(final_states_out, "final_states_out", final.shape)
    return y.mT, final if final_states_out is None else final_states_out.copy_(final)


def causal_conv1d_update(
    x: Any,
    conv_state: Any,
    weight: Any,
    bias: Any = None,
    activation: str | None = None,
    cache_seqlens: Any = None,
    conv_state_indices: Any = None,
) -> Any:
    """Advance `conv_state` in place, and return `y`.

    Args:
        x: `(b, E)`, or `(b, E, L)` for several tokens.
        conv_state: `(b, E, S)`: the last `S >= W - 1` inputs, oldest first. With
            `conv_state_indices` it is a pool of such rows.
        weight: `(E, W)`.
        bias: `(E,)`.
        activation: `None`, `"silu"` or `"swish"`.
        cache_seqlens: `(b,)`. Makes each row a ring, whose next place is this modulo `S`.
        conv_state_indices: `(b,)`: rows of the pool. A negative one gives `y = 0`.
    """
    expect_axes(x, "x", "b, E", "b, E, L")
    expect_axes(conv_state, "conv_state", "b, E, S")
    held, needed = conv_state.shape[2], weight.shape[-1] - 1
    if held < needed:
        raise ValueError(f"conv_state holds {held} inputs, but must hold W - 1 = {needed} or more")
    options: Any = {"weight": weight, "bias": bias, "activation": _own(activation)}
    # transformers and mamba-ssm keep one input more than the convolution needs.
    one_spare = held == needed + 1 and needed and conv_state_indices is None
    if (
        (held == needed or one_spare)
        and (x.ndim == 2 or x.shape[2] == 1)
        and cache_seqlens is None
        and not needs_derivative((x, conv_state, weight, bias))
    ):
        state = conv_state[..., 1:] if one_spare else conv_state
        leaving = state[..., 0].clone() if one_spare else None
        token = x if x.ndim == 2 else x[..., 0]
        y, _ = xscan.causal_conv_step(
            token, state=state, inplace=True, state_indices=conv_state_indices, **options
        )
        if one_spare:
            conv_state[..., 0] = leaving
    else:
        tokens = x[..., None] if x.ndim == 2 else x
        y = _advance(tokens, conv_state, cache_seqlens, conv_state_indices, needed, options)
    return y.view(x.shape)


def _advance(x: Any, pool: Any, ring: Any, indices: Any, needed: int, options: Any) -> Any:
    """Take any number of tokens into a state of any length."""
    (batch, channels, length), held = x.shape, pool.shape[2]
    expect(ring, "cache_seqlens", (batch,))
    expect(indices, "conv_state_indices", (batch,))
    stored = before = pool if indices is None else pool[indices.clamp(min=0)]
    expect(stored, "conv_state", (batch, channels, held))
    if ring is not None:
        places = (torch.arange(held, device=x.device) + ring[:, None, None]).expand_as(stored)
        before = stored.gather(2, places % held)
    inputs = torch.cat([before, x.to(pool.dtype)], dim=2)
    y = xscan.causal_conv(x.mT, initial_state=inputs[..., held - needed : held], **options).y.mT
    after = inputs[..., length:]
    if ring is not None:
        after = after.scatter(2, (places + length) % held, after)
    if indices is None or not batch:
        stored.copy_(after)
        return y
    # To leave a row out would take a wait for the device, so it repeats another's write.
    live = indices >= 0
    rows = torch.where(live, torch.arange(batch, device=x.device), live.int().argmax())
    pool[indices[rows].clamp(min=0)] = torch.where(live[:, None, None], after, stored)[rows]
    return y.masked_fill(~live[:, None, None], 0)


def _own(activation: str | None) -> Literal["silu"] | None:
    if activation not in ACTIVATIONS:
        raise NotImplementedError(
            f"activation is {activation!r}, but must be None, 'silu' or 'swish'"
        )
    return ACTIVATIONS[activation]
