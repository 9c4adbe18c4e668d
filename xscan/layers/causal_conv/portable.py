"""The convolution: a sum of shifted inputs, which the initial state extends into the past."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

from xscan.arrayapi.space import Space
from xscan.arrayapi.tree import State
from xscan.contract import Array
from xscan.layers.causal_conv.problem import CausalConvProblem
from xscan.layers.elementwise import sigmoid


def forward(space: Space, problem: CausalConvProblem, operands: Sequence[Any]) -> State:
    """Return `y` and the final states."""
    xp, offsets = space.xp, operands[-1]
    x, weight, bias, state = space.cast_given(operands[:-1], problem.real)
    if offsets is None:
        shifted, final = _rows(xp.concat([state.mT, x], axis=1), x.shape[1])
    else:
        shifted, final = _packed(space, x, state.mT, space.cast(offsets, "int64"))
    y = reduce(add, (weight[:, tap] * shifted(tap) for tap in range(weight.shape[1])))
    y = y if bias is None else y + bias
    return y * sigmoid(xp, y) if problem.silu else y, final.mT


def _rows(inputs: Array, length: int) -> tuple[Callable[[int], Array], Array]:
    """Return what each tap reads, and the last inputs of each row."""
    return lambda tap: inputs[:, tap : tap + length, :], inputs[:, length:, :]


def _packed(
    space: Space, x: Array, before: Array, offsets: Array
) -> tuple[Callable[[int], Array], Array]:
    """Do the same for packed sequences."""
    xp, length, (rows, history, channels) = space.xp, x.shape[1], before.shape
    inputs = xp.concat([x[0, ...], xp.reshape(before, (rows * history, channels))])
    offsets, tokens = space.clamp(offsets, 0, length), space.arange(length)

    def read(sequences: Array, places: Array) -> Array:
        back = places - xp.take(offsets, sequences)
        index = xp.where(back < 0, length + (sequences + 1) * history + back, places)
        return xp.take(inputs, space.clamp(index, 0, inputs.shape[0] - 1), axis=0)

    def shifted(tap: int) -> Array:
        return read(owners, tokens - history + tap)[None, ...]

    found = xp.searchsorted(offsets[1:], tokens, side="right")
    owners = space.clamp(space.cast(found, "int64"), 0, rows - 1)
    ends = xp.reshape(offsets[1:, None] - history + space.arange(history), (rows * history,))
    final = read(space.arange(rows * history) // max(history, 1), ends)
    return shifted, xp.reshape(final, before.shape)
