"""Scans and reductions by groups or windows: their problem, and its loops."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from xscan.contract.geometry import Accessor, Geometry, Loop, element_strides, lines_along
from xscan.contract.problems import FoldProblem, Spec


class ByOffsets(NamedTuple):
    """Group `i` is `offsets[i]:offsets[i + 1]`. Those on a GPU may hold anything."""

    slot: int
    """Of the offsets: 1-D, of any integer type and stride, and one longer than `groups`."""
    groups: int


class ByLabels(NamedTuple):
    """Element `t` is in group `labels[t]`, if that is in `range(groups)`."""

    slot: int
    """Of the labels: 1-D, of any integer type and stride, and as long as the axis."""
    groups: int


class ByWindow(NamedTuple):
    """Output `t` is of those of the positions `t - behind` to `t + ahead` that exist."""

    behind: int
    ahead: int
    """Neither is negative, and both are less than the length."""


Grouping: TypeAlias = ByOffsets | ByLabels | ByWindow


@dataclass(frozen=True, kw_only=True)
class GroupProblem(FoldProblem):
    """A reduction or a scan of each group along one axis. Elements combine in index order.

    A reduction gives the axis a place for each group or window, and an empty group
    `operator.empty`. A scan leaves results in place, and an element in no group is a group of its
    own. The operator has no `seed` and no `emit`.
    """

    axis: int
    by: Grouping
    scans: bool = False
    """Never with a window."""
    reverse: bool = False
    exclusive: bool = False
    """The first element that is scanned in each group gets `operator.empty`."""


@dataclass(frozen=True, kw_only=True)
class GroupGeometry(Geometry):
    """The loops of a `GroupProblem`. No output overlaps an input."""

    axis: Loop
    """Its size is the inputs' length, which may be zero. `reverse` has not changed its strides."""
    by: Grouping
    index: Accessor | None
    """The offsets or the labels."""
    index_stride: int
    scans: bool
    reverse: bool
    exclusive: bool


def group_geometry(problem: GroupProblem) -> GroupGeometry:
    """Reduce a problem whose arrays all have strides, and whose results are not empty, to loops."""
    index, stride = None, 0
    if not isinstance(problem.by, ByWindow):
        spec = problem.operands[problem.by.slot]
        assert isinstance(spec, Spec)
        index = Accessor(problem.by.slot, spec.dtype, 0, spec.alignment)
        (stride,) = element_strides(spec)
    accessors, batch, axis = lines_along(problem, problem.axis)
    return GroupGeometry(
        operator=problem.operator,
        accessors=accessors,
        parameters=problem.parameters,
        batch=batch,
        axis=axis,
        by=problem.by,
        index=index,
        index_stride=stride,
        scans=problem.scans,
        reverse=problem.reverse,
        exclusive=problem.exclusive,
    )
