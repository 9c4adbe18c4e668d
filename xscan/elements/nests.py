"""Nests: tuples, named tuples and dicts around leaves. A list is a leaf, since it is an array.

A nest is its own description, and these few recursions are all that `torch.compile` has to read.
"""

from collections.abc import Iterator, Sequence
from typing import Any

_BRANCHES = (tuple, dict)


def leaves(nest: Any) -> list[Any]:
    """Return the leaves in order."""
    if not isinstance(nest, _BRANCHES):
        return [nest]
    return [leaf for member in _members(nest) for leaf in leaves(member)]


def rebuilt(nest: Any, values: Sequence[Any]) -> Any:
    """Return a nest of the same structure around other leaves."""
    return _filled(nest, iter(values)) if isinstance(nest, _BRANCHES) else values[0]


def matched(value: Any, nest: Any, *, prefix: bool = False) -> list[Any] | None:
    """Return the leaves of `value` in the order of `nest`'s, or `None` if the structures differ.

    Dicts match by key, and any tuple or list will do for a tuple. With `prefix`, one leaf may stand
    for a whole branch.
    """
    if not isinstance(nest, _BRANCHES):
        return None if isinstance(value, _BRANCHES) else [value]
    if isinstance(nest, tuple) and isinstance(value, (tuple, list)):
        members = value
    elif isinstance(nest, dict) and isinstance(value, dict):
        members = [value[key] for key in nest if key in value]
    elif prefix and not isinstance(value, _BRANCHES):
        return [value] * len(leaves(nest))
    else:
        return None
    if not len(value) == len(members) == len(nest):
        return None
    found: list[Any] = []
    for member, wanted in zip(members, _members(nest), strict=True):
        if (inner := matched(member, wanted, prefix=prefix)) is None:
            return None
        found += inner
    return found


def like(
    value: Any,
    nest: Any,
    name: str,
    model: str,
    *,
    error: type[Exception] = ValueError,
    prefix: bool = False,
) -> list[Any]:
    """Return what `matched` does, or show both structures: `name` and `model` are their names."""
    if (found := matched(value, nest, prefix=prefix)) is None:
        raise error(f"{name} is {_described(value)}, but must be like {model}, {_described(nest)}")
    return found


def paths(nest: Any) -> list[str]:
    """Return the text that leads to each leaf, such as `[0].mean`."""
    if not isinstance(nest, _BRANCHES):
        return [""]
    keys = nest if isinstance(nest, dict) else range(len(nest))
    steps = [f".{name}" for name in getattr(nest, "_fields", ())] or [f"[{key!r}]" for key in keys]
    members = zip(steps, _members(nest), strict=True)
    return [step + rest for step, member in members for rest in paths(member)]


def _members(nest: Any) -> Any:
    return nest.values() if isinstance(nest, dict) else nest


def _filled(nest: Any, values: Iterator[Any]) -> Any:
    if isinstance(nest, dict):
        return {key: _filled(member, values) for key, member in nest.items()}
    if not isinstance(nest, tuple):
        return next(values)
    members = [_filled(member, values) for member in nest]
    return type(nest)(*members) if hasattr(nest, "_fields") else tuple(members)


class _Leaf:
    def __repr__(self) -> str:
        return "*"


def _described(nest: Any) -> str:
    if not isinstance(nest, _BRANCHES):
        return "a single value"
    kind = "dict" if isinstance(nest, dict) else "tuple"
    return f"a {kind} {rebuilt(nest, [_Leaf()] * len(leaves(nest)))}"
