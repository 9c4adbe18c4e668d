"""Runs a layer or a grouping on `portable`, for a backend that has no kernels for it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from xscan import dispatch
from xscan.contract import Adapter, Array, Explanation, Plan, Problem, Spec, UnsupportedError
from xscan.frontend.function import REGISTRY


def plan(adapter: Adapter, problem: Problem) -> Plan:
    """Return the backend's own plan if it has one."""
    try:
        return adapter.plan(problem)
    except UnsupportedError:
        return _Fallback(adapter, problem)


class _Fallback:
    """Arrays that have no Array API namespace go through the host."""

    def __init__(self, adapter: Adapter, problem: Problem) -> None:
        self._adapter, self._portable = adapter, dispatch.load("portable").plan(problem)
        self._arrays = [slot for slot, x in enumerate(problem.operands) if isinstance(x, Spec)]
        self._copies = len(problem.results) + len(self._arrays)

    def __call__(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Sequence[Array]:
        if has_namespace(like := operands[self._arrays[0]]):
            return self._portable(operands, out)
        host = list(operands)
        for slot in self._arrays:
            host[slot] = self._adapter.to_numpy(host[slot])
        results = []
        for computed, target in zip_longest(self._portable(host, ()), out):
            y = self._adapter.upload(computed, like)
            if target is not None:  # A sum over no axes is a copy.
                (y,) = REGISTRY["sum"].run((y,), ((), computed.dtype.name, False), (target,))
            results.append(y)
        return results

    def explain(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Explanation:
        told = self._portable.explain(operands, out)
        if has_namespace(operands[self._arrays[0]]):
            return told
        return replace(told, copies=self._copies, schedule=f"on the host, {told.schedule}")


def has_namespace(x: Array) -> bool:
    """Return whether `portable` can compute on an array where it is."""
    import array_api_compat

    return bool(array_api_compat.is_array_api_obj(x))
