"""Runs a layer in its Array API form, for a backend that has no kernels for it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from xscan import dispatch
from xscan.contract import Adapter, Array, Explanation, Plan, Problem, UnsupportedError
from xscan.functions.sums import sum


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
        self._copies = len(problem.results) + len([x for x in problem.operands if x])

    def __call__(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Sequence[Array]:
        if _has_namespace(like := operands[0]):
            return self._portable(operands, out)
        host = [x if x is None else self._adapter.to_numpy(x) for x in operands]
        y, state = (self._adapter.upload(each, like) for each in self._portable(host, ()))
        return y, sum(state, axis=(), out=out[1]) if out else state  # That sum is a copy.

    def explain(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Explanation:
        told = self._portable.explain(operands, out)
        if _has_namespace(operands[0]):
            return told
        return replace(told, copies=self._copies, schedule=f"on the host, {told.schedule}")


def _has_namespace(x: Array) -> bool:
    import array_api_compat

    return bool(array_api_compat.is_array_api_obj(x))
