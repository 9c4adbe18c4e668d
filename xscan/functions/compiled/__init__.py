"""Any operator's scan, reduction or map, as one private function that frameworks can transform.

Users' operators run through it under torch and JAX. Its gradient is made of calls of itself, so
every order of derivative runs compiled kernels, and so do the gradients of the built-in functions.
"""

from dataclasses import replace
from typing import TypeVar

from xscan.contract import FoldProblem, GroupProblem
from xscan.frontend.arguments import shape_of
from xscan.frontend.function import Call
from xscan.functions.compiled.function import COMPILED, gradients
from xscan.functions.compiled.grouping import Grouping
from xscan.functions.compiled.passes import Hints
from xscan.functions.compiled.regrouping import GROUPED
from xscan.functions.compiled.wiring import Index, Layout, Read, Wiring

__all__ = ["COMPILED", "Hints", "Index", "Layout", "Read", "Wiring", "gradients", "with_call"]

P = TypeVar("P", bound=FoldProblem)


def with_call(problem: P) -> P:
    """Let torch and JAX differentiate, map and compile any scan, reduction or map.

    A window is cut to the length only now, since the call serves other lengths too.
    """
    if not isinstance(problem, GroupProblem):
        return replace(problem, call=Call(COMPILED, Wiring.of(problem), len(problem.shape)))
    grouping = Grouping.of(problem)
    by = grouping.settled(list(map(shape_of, problem.operands)))
    return replace(problem, call=Call(GROUPED, grouping, len(problem.shape)), by=by)
