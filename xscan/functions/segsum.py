"""The sums of all segments."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import inf
from typing import Any

from xscan.contract import Array, Described, Problem, ReduceProblem, Shape, Traits
from xscan.frontend.annotations import ArrayT, Plain
from xscan.frontend.arguments import scan_axis
from xscan.frontend.folds import Fold
from xscan.frontend.framework import Framework
from xscan.frontend.function import Arrays, Call, Point
from xscan.frontend.options import ScanOptions
from xscan.functions.compiled import COMPILED, Index, Layout, Read, Wiring
from xscan.functions.families import BuiltIn, inexact
from xscan.functions.sums import SUM, cumulative_sum
from xscan.operators import DType, dtypes
from xscan.operators.recipe import Feed, Recipe, build
from xscan.operators.tracer import where

_BELOW_DIAGONAL = Recipe(
    lambda earlier, later: (earlier[0] + later[0], later[1]),
    lift=lambda x, below: (where(below > 0, x, 0), below >= 0),
    finish=lambda total, inside: (where(inside, total, -inf),),
    widens=True,
)
"""Scanned down the rows of a matrix, on `x[row]` and `row - column`."""


_LEFT_OF_DIAGONAL = replace(SUM.recipe, lift=lambda x, row, column: (where(column < row, x, 0),))


def _gradient(point: Point, g: Array) -> Arrays:
    """`x[k]` is in the sums at `[i, j]` for `j < k <= i`."""
    dtype = point.on.dtype(g)
    below = cumulative_sum(g, axis=-2, reverse=True, dtype=dtypes.computed_as(dtype))
    return COMPILED.run((below,), _row_sums(g.ndim, dtype))


@lru_cache(maxsize=64)
def _row_sums(rank: int, dtype: DType) -> Wiring:
    computed, index = dtypes.computed_as(dtype), Feed("int64", "int64")
    operator = build(_LEFT_OF_DIAGONAL, (Feed(computed, computed), index, index), (dtype,))
    inputs = Read(0), Index((rank - 2,)), Index((rank - 1,))
    layouts, results = (Layout(tuple(range(rank))),), (((), dtype),)
    return Wiring(ReduceProblem, operator, rank, layouts, inputs, results, axes=(rank - 1,))


class _Segsum(BuiltIn):
    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        checked, dtype = self.start(traits, operands, None)
        shape, rows = checked.shape, scan_axis(-1, checked.shape)
        fold = Fold(self.name, operands, (*shape, shape[-1]))
        fold.read(0, dtype, (*shape, 1))
        fold.count([*[0] * rows, 1, -1])
        return replace(fold.scan(self.recipe, (dtype,), ScanOptions(rows)), call=Call(self, ()))

    def shapes(self, call: Call, operands: Sequence[Any]) -> Sequence[Shape]:
        return ((*operands[0], operands[0][-1]),)

    def batch(self, on: Framework, call: Call, operands: Arrays, size: int) -> Sequence[Array]:
        return call(*operands)


SEGSUM = _Segsum(
    name="segsum",
    recipe=_BELOW_DIAGONAL,
    dtype=inexact,
    computes_in=dtypes.FLOATS,
    gradient=_gradient,
    unread=(0,),
)


def segsum(x: ArrayT | Plain, /) -> ArrayT:
    """Return the sums of all segments of the last axis: `(..., L)` gives `(..., L, L)`.

    Element `[i, j]` is `x[j + 1] + ... + x[i]`, which is 0 on the diagonal, and `-inf` above it.
    Its `exp` is SSD's decay matrix. Nothing is subtracted, so `-inf` in `x` gives no NaN.

    Examples:
        >>> xscan.segsum([1.0, 2.0, 3.0])
        array([[  0., -inf, -inf],
               [  2.,   0., -inf],
               [  5.,   3.,   0.]])
    """
    y: ArrayT = SEGSUM.run((x,), ())[0]
    return y
