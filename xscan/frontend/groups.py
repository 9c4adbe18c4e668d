"""The groupings that `by` takes, and their checks."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from xscan import dispatch
from xscan.contract import ByLabels, ByOffsets, ByWindow, Described, Shape, Spec
from xscan.contract.groups import Grouping
from xscan.frontend.arguments import reduced_axes, shape_of
from xscan.frontend.operands import check_offsets
from xscan.operators import dtypes

_LONGEST = 2**62
"""No axis is this long, so a larger window or limit means the same."""
_MOST_GROUPS = 2**63 - 1


@dataclass(frozen=True, eq=False)
class Offsets:
    """Groups that lie one after another: group `i` is `offsets[i]:offsets[i + 1]`.

    Attributes:
        offsets: A list or a 1-D array of integers, rising, within 0 and the axis's length. Equal
            neighbours make an empty group. On a GPU they are not checked, and bad ones give bad
            results but touch no other memory.

    Examples:
        >>> xscan.sum([1, 2, 4, 8], by=xscan.Offsets([0, 3, 3, 4]))
        array([7, 0, 8])
    """

    offsets: Any


@dataclass(frozen=True, eq=False)
class Labels:
    """Groups in any order: element `t` is in group `labels[t]`.

    Attributes:
        labels: A list or a 1-D array of integers, as long as the axis. An element whose label is
            outside `range(count)` is in no group.
        count: The number of groups, below `2**63`.

    Examples:
        >>> xscan.sum([1, 2, 4, 8], by=xscan.Labels([1, 0, 1, -1], 2))
        array([2, 5])
    """

    labels: Any
    count: int

    def __post_init__(self) -> None:
        whole_number(self.count, "the count of Labels", 0)
        if operator.index(self.count) > _MOST_GROUPS:
            raise ValueError(f"the count of Labels is {self.count}, but must be below 2**63")


@dataclass(frozen=True)
class Window:
    """A rolling window: output `t` is of those that exist of the `size` elements that end at `t`.

    Attributes:
        size: At least 1.
        center: Let the window end at `t + (size - 1) // 2`, as pandas does.

    Examples:
        >>> xscan.sum([1, 2, 4, 8], by=xscan.Window(2))
        array([ 1,  3,  6, 12])
    """

    size: int
    center: bool = False

    def __post_init__(self) -> None:
        whole_number(self.size, "the size of a Window", 1)


Groups: TypeAlias = Offsets | Labels
By: TypeAlias = Offsets | Labels | Window

Cuts: TypeAlias = tuple[Any, ...]
"""How an axis is cut, in a form that hashes: "reset", or a grouping's name and numbers, or none."""


def whole_number(value: Any, name: str, least: int) -> int:
    """Return an argument as a Python int. A 0-d array, such as `labels.max() + 1`, will do."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None:
        raise TypeError(f"{name} is {value!r}, but must be an integer")
    if number < least:
        raise ValueError(f"{name} is {number}, but must be at least {least}")
    return min(number, _LONGEST)


def cuts_of(by: Any, reset: Any = None, segment_ids: Any = None) -> tuple[Any, Cuts]:
    """Return the one operand that these arguments come to, and what it means."""
    if (by is not None) + (reset is not None) + (segment_ids is not None) > 1:
        raise ValueError("at most one of segment_ids, reset and by may be given")
    if by is None:
        return (segment_ids, ()) if reset is None else (reset, ("reset",))
    if isinstance(by, Offsets):
        return by.offsets, ("offsets",)
    if isinstance(by, Labels):
        return by.labels, ("labels", operator.index(by.count))
    if isinstance(by, Window):
        reach = min(operator.index(by.size), _LONGEST) - 1
        ahead = reach // 2 if by.center else 0
        return None, ("window", reach - ahead, ahead)
    raise TypeError(
        f"by is a {type(by).__name__}, but must be an xscan.Offsets, Labels or Window: "
        "for a label of each element, use Labels(labels, count)"
    )


def is_grouping(cuts: Cuts) -> bool:
    """Return whether `by` was given."""
    return bool(cuts) and cuts[0] != "reset"


def placed(index: Any, cuts: Cuts, operands: Sequence[Any]) -> tuple[Any, Any]:
    """Put offsets, labels or resets that are a list where the first array among the operands is.

    Returns:
        The operand, and the `check` for `calls.run`, since a GPU's offsets are not read back.
    """
    if not cuts or not isinstance(index, list | tuple | range):
        return index, None
    resets = cuts[0] == "reset"
    host = np.asarray(index, None if index else bool if resets else np.int64)
    if host.dtype.kind not in ("b" if resets else "iu"):
        wanted = "bool" if resets else "integers"
        raise TypeError(f"{cuts[0]} has dtype {host.dtype}, but must be {wanted}")
    for x in operands:
        if owner := dispatch.adapter_for(x):
            there = owner.upload(host, x)
            if (host.astype(dtype := owner.describe(there).dtype) != host).any():
                raise ValueError(f"{cuts[0]} must fit in {dtype} to go with a {owner.library}")
            return there, lambda _, problem: check_offsets(problem, lambda _: host)
    return host, None


def grouped_axis(axis: Any, shape: Shape, keepdims: bool) -> int:
    """Return the axis of a reduction by groups, counted from the front."""
    if keepdims:
        raise ValueError("keepdims=True cannot be combined with by, which keeps the axis already")
    if len(axes := reduced_axes(axis, shape)) != 1:
        raise ValueError(f"axis is {axis} for input of shape {shape}, but by needs a single axis")
    return axes[0]


def grouping(cuts: Cuts, slot: int, index: Described, length: int) -> Grouping:
    """Check the offsets or labels against the axis. A window is not yet cut to its length."""
    kind, *numbers = cuts
    if kind == "window":
        return ByWindow(*numbers)
    if index is None or index.dtype not in dtypes.INTEGERS:
        found = "is None" if index is None else f"has dtype {index.dtype}"
        raise TypeError(f"{kind} {found}, but must be integers")
    shape = shape_of(index)
    if kind == "labels":
        if not isinstance(index, Spec) or shape != (length,):
            raise ValueError(f"labels has shape {shape}, but must have the axis's, {(length,)}")
        return ByLabels(slot, *numbers)
    if len(shape) != 1 or shape == (0,):
        raise ValueError(f"offsets has shape {shape}, but must be 1-D, with at least one entry")
    return ByOffsets(slot, shape[0] - 1)


def check_scan(cuts: Cuts, initial: bool, include_initial: bool) -> None:
    """Refuse the options of a scan that do not go with groups."""
    if cuts[0] == "window":
        raise ValueError("by is a Window, but a scan takes Offsets or Labels: use its reduction")
    if initial or include_initial:
        name = "initial" if initial else "include_initial=True"
        raise ValueError(f"{name} cannot be combined with by: each group starts afresh")


def grouped_shape(shape: Shape, axis: int, by: Grouping) -> Shape:
    """Return the shape of a reduction's result."""
    return shape if isinstance(by, ByWindow) else (*shape[:axis], by.groups, *shape[axis + 1 :])
