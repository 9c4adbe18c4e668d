"""States the problem of any scan or reduction, once its recipe and types are settled."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xscan.contract import (
    Described,
    GroupProblem,
    MapProblem,
    Position,
    ReduceProblem,
    Scalar,
    ScanProblem,
    Shape,
    Spec,
    View,
)
from xscan.frontend import groups
from xscan.frontend.arguments import padded, shape_of
from xscan.frontend.operands import cast_scalar
from xscan.frontend.options import (
    ReduceOptions,
    ScanOptions,
    check_initial,
    reduced_shape,
    scanned_shape,
    segment_shape,
)
from xscan.operators import DType, dtypes
from xscan.operators.recipe import Feed, Recipe, build, with_blanks


class Fold:
    """Collects what feeds an operator: arrays become views, and scalars parameters.

    Each number of an element with axes is fed by itself, in row-major order.
    """

    def __init__(
        self,
        function: str,
        described: Sequence[Described],
        shape: Shape,
        elements: Sequence[Shape] = (),
    ) -> None:
        """`shape` is what the leading axes broadcast to. `elements` are those of the results."""
        self._function, self._described, self.shape = function, described, shape
        self._elements = elements
        self._parameters: dict[int, DType] = {}
        self._inputs, self._identity = _Feeds(), _Feeds()

    def parameter(self, slot: int, dtype: DType) -> Feed:
        """Pass a scalar operand to the kernel, in the type that `dtype` is computed in."""
        dtype = dtypes.computed_as(dtype)
        self._parameters[slot] = dtype
        return Feed(dtype, dtype, len(self._parameters) - 1)

    def read(
        self, slot: int, dtype: DType, shape: Shape | None = None, element: Shape = ()
    ) -> None:
        """Make an operand the next input, cast to `dtype` and seen with `shape`."""
        self._feed(self._inputs, slot, element, dtype, shape)

    def count(self, weights: Sequence[int], *, any_length: bool = False) -> None:
        """Make a weighted sum of the element's indices the next input.

        `any_length` is for an operator that a framework may go on to use for other shapes.
        """
        reach = sum(abs(weight) * size for weight, size in zip(weights, self.shape, strict=True))
        self._inputs.views.append(Position(tuple(weights)))
        self._inputs.feeds.append(
            Feed("int64", "int32" if reach < 2**30 and not any_length else "int64")
        )

    def identity(self, source: int | NDArray[Any], element: Shape, dtype: DType) -> None:
        """Make an operand or a constant the next member of the identity."""
        dtype = dtypes.computed_as(dtype)
        if isinstance(source, int):
            self._feed(self._identity, source, element, dtype)
        else:
            numbers = (cast_scalar(x, dtype) for x in np.broadcast_to(source, element).flat)
            self._identity.feeds += (Feed(dtype, dtype, constant=x.tobytes()) for x in numbers)

    def scan(
        self,
        recipe: Recipe,
        outputs: tuple[DType, ...],
        options: ScanOptions,
        initial: int | None = None,
        state: Sequence[tuple[Shape, DType]] = (),
        resets: bool = False,
    ) -> ScanProblem:
        """State a scan.

        From the slot `initial` come a carry for each member of `state`, which by default are like
        the outputs, and then segment ids or `resets`.
        """
        axis, _, include_initial, exclusive, reverse = options
        state = state or [((), dtype) for dtype in outputs]
        seeds, identity, ids = _Feeds(), self._identity, None
        if initial is not None:
            for slot, (element, dtype) in enumerate(state, start=initial):
                self._carry(seeds, slot, element, dtypes.computed_as(dtype), axis)
            ids = self._described[initial + len(state)]
        shape = scanned_shape(self.shape, options, ids)
        if identity.views and not seeds.feeds:
            recipe = with_blanks(recipe)
            identity.feeds.append(Feed("bool", "bool", constant=bytes([True])))
            seeds = _Feeds(list(identity.views), identity.feeds)
        if ids and initial is not None:
            view = View(initial + len(state), segment_shape(ids, self.shape, axis, resets))
            self._inputs.views += [*identity.views, view]
            seeds.views += [view] if seeds.feeds and not resets else []
        elif identity.views:
            self._identity = _Feeds()
        return ScanProblem(
            **self._common(
                recipe,
                outputs,
                shape,
                seeds=tuple(seeds.feeds),
                ids=ids and ids.dtype,
                resets=resets,
            ),
            axis=axis,
            reverse=bool(reverse),
            exclusive=bool(exclusive),
            include_initial=bool(include_initial),
            seeds=tuple(seeds.views),
        )

    def reduce(
        self, recipe: Recipe, outputs: tuple[DType, ...], options: ReduceOptions
    ) -> ReduceProblem:
        """State a reduction."""
        axes, _, keepdims = options
        common = self._common(recipe, outputs, reduced_shape(self.shape, options))
        return ReduceProblem(**common, axes=axes, keepdims=bool(keepdims))

    def grouped(
        self,
        recipe: Recipe,
        outputs: tuple[DType, ...],
        cuts: groups.Cuts,
        slot: int,
        axis: int,
        scan: ScanOptions | None = None,
    ) -> GroupProblem:
        """State a reduction or a `scan` of each group. `slot` is that of the offsets or labels."""
        by = groups.grouping(cuts, slot, self._described[slot], self.shape[axis])
        shape = self.shape if scan else groups.grouped_shape(self.shape, axis, by)
        return GroupProblem(
            **self._common(recipe, outputs, shape),
            axis=axis,
            by=by,
            scans=bool(scan),
            reverse=bool(scan and scan.reverse),
            exclusive=bool(scan and scan.exclusive),
        )

    def map(self, recipe: Recipe, outputs: tuple[DType, ...]) -> MapProblem:
        """State an elementwise function."""
        return MapProblem(**self._common(recipe, outputs, self.shape))

    def filled(self, recipe: Recipe, outputs: tuple[DType, ...]) -> MapProblem:
        """State the reduction of nothing to an identity that is an array, which a map can read."""
        self._inputs, self._identity = self._identity, _Feeds()
        return self.map(Recipe(recipe.combine, finish=recipe.finish), outputs)

    def _common(
        self,
        recipe: Recipe,
        outputs: tuple[DType, ...],
        shape: Shape,
        **weaving: Any,
    ) -> dict[str, Any]:
        results = [Spec(shape, dtype) for dtype in outputs]
        if self._elements:
            pairs = list(zip(self._elements, outputs, strict=True))
            results = [Spec((*shape, *element), dtype) for element, dtype in pairs]
            outputs = tuple(dtype for element, dtype in pairs for _ in range(prod(element)))
        operator = build(
            recipe,
            tuple(self._inputs.feeds),
            outputs,
            parameters=tuple(self._parameters.values()),
            identity=tuple(self._identity.feeds),
            **weaving,
        )
        # A scalar that nothing reads is left out, so that it is not converted at every call.
        operands: list[Described] = [x if isinstance(x, Spec) else None for x in self._described]
        for slot, dtype in self._parameters.items():
            operands[slot] = Scalar(dtype)
        return {
            "function": self._function,
            "operands": tuple(operands),
            "results": tuple(results),
            "operator": operator,
            "shape": self.shape,
            "inputs": tuple(self._inputs.views),
            "parameters": tuple(self._parameters),
            "element_ndims": tuple(map(len, self._elements)) if any(self._elements) else (),
        }

    def _carry(self, seeds: "_Feeds", slot: int, element: Shape, dtype: DType, axis: int) -> None:
        if (initial := self._described[slot]) is not None:
            check_initial(initial, self.shape, axis, element, dtype)
            own = shape_of(initial)
            if len(own) > len(element):
                own = padded(own, len(self.shape) - 1 + len(element))
                own = (*own[:axis], 1, *own[axis:])
            self._feed(seeds, slot, element, dtype, own)

    def _feed(
        self, to: "_Feeds", slot: int, element: Shape, dtype: DType, shape: Shape | None = None
    ) -> None:
        """Feed each number of an element from an operand, whose last axes broadcast to it."""
        operand = self._described[slot]
        if not isinstance(operand, Spec):
            to.feeds += [self.parameter(slot, dtype)] * prod(element)
            return
        shape = shape or operand.shape
        if not element:
            to.views.append(View(slot, padded(shape, len(self.shape))))
            to.feeds.append(Feed(operand.dtype, dtype))
            return
        split = max(len(shape) - len(element), 0)
        leading, own = padded(shape[:split], len(self.shape)), shape[split:]
        for index in product(*map(range, element)):
            at = tuple(
                i % size for i, size in zip(index[len(element) - len(own) :], own, strict=True)
            )
            to.views.append(View(slot, leading, at))
            to.feeds.append(Feed(operand.dtype, dtype))


@dataclass
class _Feeds:
    views: list[Any] = field(default_factory=list)
    """Where those of the feeds that are arguments are read."""
    feeds: list[Feed] = field(default_factory=list)
