"""Any operator's scan, reduction or map, as one private function that frameworks can transform.

Users' operators run through it under torch and JAX. Its gradient is made of calls of itself, so
every order of derivative runs compiled kernels, and so do the gradients of the built-in functions.
"""

from dataclasses import replace
from typing import TypeVar

from xscan.contract import FoldProblem, GroupProblem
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

    A window must not have been cut to the length yet, since the call serves other lengths too.
    """
    if isinstance(problem, GroupProblem):
        call = Call(GROUPED, Grouping.of(problem), len(problem.shape))
    else:
        call = Call(COMPILED, Wiring.of(problem), len(problem.shape))
    return replace(problem, call=call)
