"""The passes that take a problem of groups or windows from elements to states to outputs."""

from dataclasses import replace
from typing import Any, NamedTuple

from xscan.contract import MapProblem
from xscan.interop.dask.folds import Fold, results_of
from xscan.interop.dask.operators import optional, unfinished
from xscan.interop.dask.passes import Pass


class Stages(NamedTuple):
    """The states are those of the `optional` operator, so a group may be empty at any stage."""

    whole: Pass
    """Elements to outputs."""
    lift: Pass
    """Elements to a state each."""
    first: Pass
    """Elements to a state for each group."""
    again: Pass
    """States to a state for each group."""
    last: Pass
    """States to outputs."""

    @classmethod
    def of(cls, fold: Fold) -> "Stages":
        """Restate a `GroupProblem`."""
        problem, finishing = fold.problem, optional(fold.problem.operator)
        operator = unfinished(finishing)
        common: Any = {"operator": operator, "results": results_of(operator), "element_ndims": ()}
        first = replace(problem, scans=False, reverse=False, exclusive=False, **common)
        kept = {
            name: getattr(problem, name) for name in ("function", "operands", "shape", "inputs")
        }
        again = fold.on_states(first, operator.resumed())
        last = fold.on_states(replace(problem, reverse=False), finishing.resumed())
        return cls._make(
            map(fold.bound, (problem, MapProblem(**kept, **common), first, again, last))
        )
