"""Runs again the plans that a rule came down to, without the Python that chose them.

A rule sees its tensors' shapes, types and layouts, and never their values. So if it did nothing but
hand them from one of xscan's calls to the next, it will do the same with any that are like them.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from xscan.contract import Plan
from xscan.frontend.calls import watcher

Tensors = Sequence[Any]

_MOST_KEYS = 16


class _Script(NamedTuple):
    """A place counts through `None`, the given tensors, and then each step's results."""

    steps: tuple[tuple[Plan, Sequence[int]], ...]
    """Each plan, and the places of its operands."""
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
        for plan, places in script.steps:
            known += plan([known[place] for place in places], ())
        return [known[place] for place in script.results]

    def _record(self, key: Hashable, tensors: Tensors, rule: Callable[[], Tensors]) -> Tensors:
        given = [id(x) for x in tensors if x is not None]
        if len(set(given)) < len(given):  # There would be no telling which of two a step read.
            return rule()
        known, depth = [None, *tensors], 0
        steps: list[tuple[Plan, Any]] = []

        def places(values: Tensors) -> Any:
            return [next((n for n, x in enumerate(known) if x is y), None) for y in values]

        def note(plan: Plan, operands: Tensors, out: Tensors) -> Tensors:
            nonlocal depth
            depth += 1
            results = plan(operands, out)
            if not (depth := depth - 1):  # A plan's own calls are part of it.
                steps.append((plan, [None] if out else places(operands)))
                known.extend(results)
            return results

        token = watcher.set(note)
        try:
            results = rule()
        finally:
            watcher.reset(token)
        script = _Script(tuple(steps), places(results))
        whole = all(None not in each for each in (script.results, *(at for _, at in steps)))
        whole &= all(map(_is_untouched, known[1 + len(tensors) :]))
        if len(self._scripts) >= _MOST_KEYS:
            self._scripts.clear()
        self._scripts[key] = script if whole else None
        return results


def _is_untouched(x: Any) -> bool:
    """Return whether a result is known not to have been changed in place."""
    return not (x.is_inference() or getattr(x, "_version", True))
