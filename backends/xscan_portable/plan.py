"""Runs a problem in the namespace of its operands."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xscan.arrayapi.space import ArrayDevice, Space
from xscan.contract import (
    Array,
    ArrayProblem,
    Explanation,
    FoldProblem,
    GroupProblem,
    LayerProblem,
    MapProblem,
    Problem,
    ReduceProblem,
    ScanProblem,
    Spec,
    UnsupportedError,
)
from xscan.operators import Graph
from xscan_portable import folds

_SOLVERS: dict[type[Problem], tuple[Callable[..., Sequence[Array]], str]] = {
    ScanProblem: (folds.scan, "a tree of pairs, up and then down"),
    ReduceProblem: (folds.reduce, "a tree of pairs"),
    MapProblem: (folds.elementwise, "elementwise"),
    GroupProblem: (folds.grouped, "trees of pairs that restart at each group or block"),
}


class PortablePlan:
    """It takes the namespace from the operands, so any library's adapter can use it."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        if isinstance(problem, LayerProblem) and problem.form:
            self._solve, self._schedule = problem.form, "the layer's Array API form"
        elif isinstance(problem, ArrayProblem):
            self._solve, self._schedule = problem.form, problem.schedule
        elif type(problem) in _SOLVERS:
            self._solve, self._schedule = _SOLVERS[type(problem)]
        else:
            raise UnsupportedError(f"the portable backend cannot run {problem.function}")
        self._leader = [isinstance(operand, Spec) for operand in problem.operands].index(True)

    def __call__(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Sequence[Array]:
        """Return the results. All are computed before any is written, so overlaps do no harm."""
        space, specs = Space(ArrayDevice.of(operands[self._leader])), self._problem.results
        if all(0 in spec.shape for spec in specs):
            computed: Sequence[Array] = [space.full(spec.shape, False, "bool") for spec in specs]
        else:
            # Libraries built on NumPy would warn of the values that a `where` goes on to discard.
            with np.errstate(all="ignore"):
                computed = self._solve(space, self._problem, operands)
        # What was computed may be a view of an operand, or a broadcast.
        results = [
            space.xp.astype(y, space.dtype(spec.dtype), copy=True)
            for y, spec in zip(computed, specs, strict=True)
        ]
        for number, target in enumerate(out):
            if target is not None:
                target[...] = results[number]
                results[number] = target
        return results

    def explain(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Explanation:
        """Say what the same call would do. Temporaries are the library's, and are not counted."""
        if isinstance(self._problem, FoldProblem):
            operator = self._problem.operator
            names = ("lift", "combine", "emit" if operator.emit else "finish")
            source = "\n".join(_listing(name, getattr(operator, name)) for name in names)
        elif isinstance(self._problem, ArrayProblem):
            source = self._problem.source
        else:
            form = self._solve
            while isinstance(form, partial):  # Each wraps its first argument.
                form = form.args[0]
            source = inspect.getsource(form)
        schedule = f"Array API calls: {self._schedule}"
        return Explanation("portable", sum(self._problem.given), source, schedule)


def _listing(name: str, graph: Graph) -> str:
    lines = [f"{name}:"]
    for at, node in enumerate(graph.nodes):
        leaf = node.value if node.op == "constant" else node.payload
        operands = ", ".join(f"v{used}" for used in node.operands) or repr(leaf)
        lines.append(f"    v{at}: {node.dtype} = {node.op}({operands})")
    lines.append(f"    return {', '.join(f'v{at}' for at in graph.results)}")
    return "\n".join(lines)
