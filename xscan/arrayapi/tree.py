"""Scans and reductions down axis 0 of a tuple of arrays: linear work, in logarithmic depth."""

from collections.abc import Callable
from typing import Any, TypeAlias

from xscan.contract import Array

State: TypeAlias = tuple[Array, ...]
Combine: TypeAlias = Callable[[State, State], State]
"""Joins the earlier and the later state, and keeps the shape of each member."""


def part(state: State, start: int | None, stop: int | None = None, step: int = 1) -> State:
    """Slice every member."""
    return tuple(member[start:stop:step, ...] for member in state)


def joined(xp: Any, *states: State) -> State:
    """Concatenate every member."""
    return tuple(xp.concat(members) for members in zip(*states, strict=True))


def scan(xp: Any, combine: Combine, state: State) -> State:
    """Return the inclusive scan: that of the pairs gives every second output, and each the next."""
    length = state[0].shape[0]
    if length < 2:
        return state
    odd = scan(xp, combine, _pairs(combine, state))
    even = part(state, 0, 1)
    if length > 2:
        even = joined(xp, even, combine(part(odd, 0, (length - 1) // 2), part(state, 2, None, 2)))
    half = length // 2
    woven = tuple(
        xp.reshape(xp.stack(members, axis=1), (2 * half, *members[0].shape[1:]))
        for members in zip(part(even, 0, half), odd, strict=True)
    )
    return joined(xp, woven, part(even, half)) if length % 2 else woven


def reduce(xp: Any, combine: Combine, state: State) -> State:
    """Return the scan's last output, with an axis of length one. There must be an element."""
    while (length := state[0].shape[0]) > 1:
        pairs = _pairs(combine, state)
        state = joined(xp, pairs, part(state, -1)) if length % 2 else pairs
    return state


def _pairs(combine: Combine, state: State) -> State:
    return combine(part(state, 0, -1, 2), part(state, 1, None, 2))
