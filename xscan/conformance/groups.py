"""References for groups, windows and missing values: NumPy on each group's own elements."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from xscan import Labels, Offsets, Window
from xscan.conformance.reference import Host


def _extreme(find: Callable[..., Any], nothing: float) -> Callable[..., Any]:
    return lambda x, at, skipna: find(x) if len(x) else np.nan if skipna else nothing


def _position(find: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, at, _: at[find(x)] if len(x) else -1


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, at, _, **options: function(x, **options)


def _variance(x: Host, correction: float = 0) -> Any:
    return np.var(x, correction=correction) if len(x) > max(correction, 0) else np.nan


_OF_A_GROUP: dict[str, Callable[..., Any]] = {
    **{name: _plain(getattr(np, name)) for name in ("sum", "prod", "mean")},
    **{name: _plain(getattr(np, name)) for name in ("count_nonzero", "any", "all")},
    "logsumexp": _plain(np.logaddexp.reduce),
    "var": _plain(_variance),
    "std": _plain(lambda x, **options: np.sqrt(_variance(x, **options))),
    "max": _extreme(np.max, -np.inf),
    "min": _extreme(np.min, np.inf),
    "argmax": _position(np.argmax),
    "argmin": _position(np.argmin),
}
"""From a group's values, their positions and `skipna` to its result."""


def members(by: Any, length: int) -> list[Host]:
    """Return the positions in each group. With no `by`, the whole axis is the one group."""
    at = np.arange(length)
    if isinstance(by, Offsets):
        return np.split(at, by.offsets)[1:-1]
    if isinstance(by, Labels):
        return [at[np.asarray(by.labels) == label] for label in range(by.count)]
    if isinstance(by, Window):
        ends = range(1 + (by.size - 1) // 2 * by.center, 2**100)
        return [at[max(end - by.size, 0) : end] for _, end in zip(at, ends, strict=False)]
    return [at]


def _of(name: str, line: Host, at: Host, skipna: bool, min_count: int, **options: Any) -> Any:
    at = at[~np.isnan(line[at])] if skipna else at
    with warnings.catch_warnings(action="ignore"):
        return (
            _OF_A_GROUP[name](line[at], at, skipna, **options) if len(at) >= min_count else np.nan
        )


def reduce(
    name: str,
    x: Host,
    *,
    axis: int = 0,
    by: Any = None,
    skipna: bool = False,
    min_count: int = 0,
    **options: Any,
) -> Host:
    """Reduce each group along an axis."""
    groups = members(by, x.shape[axis])

    def along(line: Host) -> list[Any]:
        return [_of(name, line, at, skipna, min_count, **options) for at in groups]

    lines = np.moveaxis(x, axis, -1)
    y = np.array([along(lines[index]) for index in np.ndindex(lines.shape[:-1])])
    y = y.reshape(*lines.shape[:-1], len(groups))
    return y[..., 0] if by is None else np.moveaxis(y, -1, axis)


def scan(
    name: str,
    x: Host,
    *,
    axis: int = 0,
    by: Any = None,
    reset: Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    skipna: bool = False,
    limit: int | None = None,
) -> Host:
    """Give each element the reduction of those that are scanned up to it in its group."""
    length, step = x.shape[axis], -1 if reverse else 1
    groups = [at[::step] for at in members(by, length)]
    if reset is not None:
        groups = np.split(groups[0], np.flatnonzero(reset[::step]))
    so_far = {t: np.array([t]) for t in range(length)}
    so_far |= {int(t): at[: count + 1] for at in groups for count, t in enumerate(at)}

    def one(line: Host, at: Host) -> Any:
        if name != "fill_forward":
            return _of(name.removeprefix("cumulative_"), line, at[: len(at) - exclusive], skipna, 0)
        near = line[at if limit is None else at[-limit - 1 :]]
        return [np.nan, *near[~np.isnan(near)]][-1]

    return np.apply_along_axis(lambda line: [one(line, at) for at in so_far.values()], axis, x)
