"""Runs again the plans that a rule came down to, without the Python that chose them.

A rule sees its tensors' shapes, types and layouts, and never their values. So if it did nothing but
hand them, or views of them, from one of xscan's calls to the next, it will do the same with any
that are like them.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from xscan.frontend.calls import watcher
from xscan.interop.torch.memory import describe

Tensors = Sequence[Any]
Step = Callable[[Tensors, Tensors], Tensors]
"""Is called as a `Plan` is."""

_MOST_KEYS = 16


class _Script(NamedTuple):
    """A place counts through `None`, the given tensors, and then each step's results."""

    steps: Sequence[tuple[Step, Sequence[int], Sequence[int]]]
    """Each step, the places of its operands, and those that nothing reads after it."""
    results: Sequence[int]


class Replays:
    """What one rule did for each key. Equal keys must mean that the tensors are alike."""

    def __init__(self) -> None:
        self._scripts: dict[Hashable, _Script | None] = {}

    def __call__(self, key: Hashable, tensors: Tensors, rule: Callable[[], Tensors]) -> Tensors:
        """Return `rule()`, which reads only `tensors`. Any of them may be `None`."""
        script = self._scripts.get(key, False)
        if script is None:
            return rule()
        if isinstance(script, bool):
            return self._record(key, tensors, rule)
        known = [None, *tensors]
        at = known.__getitem__
        for step, places, spent in script.steps:
            known += step([*map(at, places)], ())
            for place in spent:
                known[place] = None
        return [*map(at, script.results)]

    def _record(self, key: Hashable, tensors: Tensors, rule: Callable[[], Tensors]) -> Tensors:
        given = [id(x) for x in tensors if x is not None]
        if len(set(given)) < len(given):  # There would be no telling which of two a step read.
            return rule()
        recording = _Recording(tensors)
        token = watcher.set(recording.note)
        try:
            results = rule()
        finally:
            watcher.reset(token)
        if len(self._scripts) >= _MOST_KEYS:
            self._scripts.clear()
        self._scripts[key] = recording.script(results)
        return results


class _Recording:
    """The steps of one run of a rule."""

    def __init__(self, tensors: Tensors) -> None:
        self._known, self._depth = [None, *tensors], 0
        self._steps: list[tuple[Step, list[Any]]] = []
        self._given = [place for place, x in enumerate(self._known) if x is not None]
        self._computed: list[int] = []

    def note(self, step: Step, operands: Tensors, out: Tensors) -> Tensors:
        """Run a step."""
        self._depth += 1
        results = step(operands, out)
        self._depth -= 1
        if not self._depth:  # A plan's own calls are part of it.
            places = [None] if out else list(map(self._place, operands))
            self._computed += range(len(self._known), len(self._known) + len(results))
            self._add(step.__call__, places, results)  # type: ignore[operator]
        return results

    def script(self, results: Tensors) -> _Script | None:
        """Return what gives these results, unless something else had a part in them."""
        places: list[Any] = list(map(self._place, results))
        read, steps = set(places), []
        for step, operands in reversed(self._steps):
            steps.append((step, operands, tuple(set(operands) - read - {0})))
            read.update(operands)
        if None in read or not all(_is_untouched(self._known[at]) for at in self._computed):
            return None
        return _Script(steps[::-1], places)

    def _place(self, y: Any) -> int | None:
        """Find a value, or else add the step that makes it if it is a number or a view."""
        for place, x in enumerate(self._known):
            if x is y:
                return place
        if isinstance(y, np.generic):
            return self._add(lambda *_: (y,), [], [y])
        sources = [at for at in self._given + self._computed if _root(self._known[at]) is _root(y)]
        if len(sources) == 1 and (view := _viewing(self._known[sources[0]], y)):
            return self._add(view, sources, [y])
        return None

    def _add(self, step: Step, places: list[Any], results: Tensors) -> int:
        self._steps.append((step, places))
        self._known += results
        return len(self._known) - 1


def _root(x: Any) -> Any:
    return x if (base := getattr(x, "_base", None)) is None else base


def _viewing(x: Any, y: Any) -> Step | None:
    """Return what makes the view `y` of `x`, if that only moves about in plain memory."""
    if x.dtype != y.dtype or not all(
        type(z) is torch.Tensor and describe(z).alignment for z in (x, y)
    ):
        return None
    layout = tuple(y.shape), y.stride()
    if shift := y.storage_offset() - x.storage_offset():
        return lambda xs, _: (xs[0].as_strided(*layout, xs[0].storage_offset() + shift),)
    return lambda xs, _: (xs[0].as_strided(*layout),)


def _is_untouched(x: Any) -> bool:
    """Return whether a result is known not to have been changed in place."""
    return not (x.is_inference() or getattr(x, "_version", True))
