"""What the drop-ins share: checks of their own operands, and packing by `seq_idx`."""

from collections.abc import Callable
from typing import Any

from torch.nn.functional import pad


def expect(values: Any, name: str, shape: Any) -> None:
    """Refuse an operand that is given, and has another shape."""
    if values is not None and values.shape != shape:
        raise ValueError(f"{name} has shape {tuple(values.shape)}, but must be {tuple(shape)}")


def expect_axes(values: Any, name: str, *choices: str) -> None:
    """Refuse an operand whose rank fits none of some lists of axes, such as `"b, E, L"`."""
    if values.ndim not in [axes.count(",") + 1 for axes in choices]:
        needed = " or ".join(f"({axes})" for axes in choices)
        raise ValueError(f"{name} has shape {tuple(values.shape)}, but must be {needed}")


def separately(
    layer: Callable[..., Any], seq_idx: Any, initial: Any, **per_token: Any
) -> tuple[Any, Any]:
    """Run a layer on each run of equal `seq_idx`, or without it on each row of the batch.

    The number of runs is read back from the device.

    Args:
        layer: One of xscan's, with the operands that have no length bound.
        seq_idx: `(b, L)` or `None`.
        initial: The state before each row's first sequence, or `None`.
        per_token: The other operands.

    Returns:
        `y`, and the state after each row's last sequence.
    """
    rows = next(iter(per_token.values())).shape[:2]
    expect(seq_idx, "seq_idx", rows)
    if seq_idx is None or 0 in rows:
        y, states = layer(**per_token, initial_state=initial)
        return y, states
    starts = pad(seq_idx[:, 1:] != seq_idx[:, :-1], (1, 0), value=True)
    offsets = pad(starts.flatten(), (0, 1), value=True).nonzero()[:, 0]
    counts = starts.sum(1)
    ends = counts.cumsum(0)
    if initial is not None:
        expect(initial, "the initial state", (rows[0], *initial.shape[1:]))
        zeros = initial.new_zeros(offsets.shape[0] - 1, *initial.shape[1:])
        initial = zeros.index_copy(0, ends - counts, initial)
    joined = {name: x if x is None else x.flatten(0, 1)[None] for name, x in per_token.items()}
    y, states = layer(**joined, initial_state=initial, cu_seqlens=offsets)
    return y[0].unflatten(0, rows), states[ends - 1]
