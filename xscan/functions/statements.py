"""States the problem of a user's recorded operator, which is compiled if it is small enough."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from xscan.contract import (
    Adapter,
    Array,
    Described,
    Explanation,
    Plan,
    Problem,
    Shape,
    Spec,
    Traits,
)
from xscan.contract.problems import UNKNOWN
from xscan.elements import expansion, trees
from xscan.elements.captures import Constant, Source
from xscan.elements.program import Operands, Programs
from xscan.elements.trees import TreeProblem
from xscan.frontend import fallback, groups
from xscan.frontend.arguments import broadcast, broadcasts_to, reduced_axes, scan_axis, shape_of
from xscan.frontend.folds import Fold
from xscan.frontend.function import Function
from xscan.frontend.groups import Cuts
from xscan.frontend.options import (
    ReduceOptions,
    ScanOptions,
    check_initial,
    reduced_shape,
    scanned_shape,
    segment_shape,
)
from xscan.functions.compiled import with_call
from xscan.operators import DType, dtypes
from xscan.operators.recipe import Recipe, from_graphs


class Operation(NamedTuple):
    """All of a user's operator that is compiled in."""

    programs: Programs
    sources: tuple[Source, ...]
    identity: tuple[Constant | None, ...]
    """The members of the identity that are not operands."""


class _Statement:
    """What scans, reductions and maps share."""

    def __init__(
        self, name: str, traits: Traits, described: tuple[Described, ...], operation: Operation
    ) -> None:
        self.name, self.described, self.operation = name, described, operation
        self.doubles, programs = "float64" in traits.dtypes, operation.programs
        self.operands = Operands.of(described, programs)
        self.slots = Operands.of(range(len(described)), programs)
        self.state, self.outputs = programs.combine.types, programs.finish.types
        self.dtypes = tuple(dtype for _, dtype in self.outputs)
        self.excess = expansion.excess(programs)
        shapes = zip(map(shape_of, self.operands.xs), programs.lift.arguments, strict=True)
        leading = [shape[: len(shape) - len(element)] for shape, (element, _) in shapes]
        has_axes = any(element for element, _ in programs.lift.arguments)
        self.shape = broadcast(
            leading, "the leading axes of xs" if has_axes else "the members of xs"
        )
        self._identity = [
            Spec(constant.shape, constant.dtype.name) if constant else operand
            for constant, operand in zip(operation.identity, self.operands.identity, strict=True)
        ]
        self.has_identity = any(member is not None for member in self._identity)
        for member, (element, dtype) in zip(self._identity, self.state, strict=True):
            if not broadcasts_to(shape_of(member), element):
                wanted = f"broadcast to the state's, {element}" if element else "be a scalar"
                raise TypeError(
                    f"identity is an array of shape {shape_of(member)}, but must {wanted}"
                )
            if member and member.dtype in dtypes.COMPLEX and dtype not in dtypes.COMPLEX:
                raise TypeError(f"identity is complex, but must be real for a state of {dtype}")

    def require_identity(self, need: str) -> None:
        if not self.has_identity:
            raise ValueError(f"identity is None, but {need} needs one")

    def fold(self, with_identity: bool) -> tuple[Fold, Recipe, tuple[DType, ...]]:
        """Feed the members of `xs`, and perhaps the identity."""
        fold, recipe = self._started(self.shape)
        types = self.operation.programs.lift.arguments
        for slot, (element, dtype) in zip(self.slots.xs, types, strict=True):
            fold.read(slot, dtype, element=element)
        if with_identity:
            self._feed_identity(fold)
        return fold, recipe, self.dtypes

    def grouped(
        self, cuts: Cuts, axis: int, scan: ScanOptions | None, with_identity: bool
    ) -> Problem:
        """State a reduction or a `scan` of each group."""
        if not self.excess:
            fold, recipe, outputs = self.fold(with_identity)
            return with_call(fold.grouped(recipe, outputs, cuts, self.slots.cut, axis, scan))
        by = groups.grouping(cuts, self.slots.cut, self.operands.cut, self.shape[axis])
        if scan is None:
            return self.tree(groups.grouped_shape(self.shape, axis, by), axes=(axis,), by=by)
        flags = {"scans": True, "reverse": scan.reverse, "exclusive": scan.exclusive}
        return self.tree(self.shape, axes=(axis,), by=by, **flags)

    def identities(self, leading: Shape) -> Problem:
        """State the filling of results with the identity."""
        fold, recipe = self._started(leading)
        self._feed_identity(fold)
        return fold.filled(recipe, self.dtypes)

    def _started(self, leading: Shape) -> tuple[Fold, Recipe]:
        recipe, parameters = _recipe(self.operation.programs, self.operation.sources, self.doubles)
        fold = Fold(self.name, self.described, leading, [shape for shape, _ in self.outputs])
        for place, dtype in parameters.items():
            fold.parameter(self.slots.floats[place], dtype)
        return fold, recipe

    def _feed_identity(self, fold: Fold) -> None:
        members = zip(self.slots.identity, self.operation.identity, self.state, strict=True)
        for slot, constant, own in members:
            fold.identity(constant.array() if constant else slot, *own)

    def tree(self, leading: Shape, **options: Any) -> Problem:
        """State the problem of an operator that is too large. `leading` is of the results."""
        programs, sources, constants = self.operation
        return TreeProblem(
            function=self.name,
            operands=self.described,
            results=tuple(Spec(leading + element, dtype) for element, dtype in self.outputs),
            form=trees.solve,
            schedule=f"a tree of calls on whole arrays, as the operator has {self.excess}",
            source=trees.listing(programs),
            programs=programs,
            sources=sources,
            identity=constants,
            shape=self.shape,
            **options,
        )


@lru_cache(maxsize=256)
def _recipe(
    programs: Programs, sources: tuple[Source, ...], doubles: bool
) -> tuple[Recipe, dict[int, DType]]:
    (lift, combine, finish), parameters = expansion.expand(programs, sources, doubles)
    return from_graphs(lift, combine if combine.results else None, finish), parameters


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Users(Function):
    """Its options are an `Operation`, those of its family, and the `Cuts`."""

    def state(self, traits: Traits, operands: tuple[Described, ...], options: Any) -> Problem:
        return self.problem(_Statement(self.name, traits, operands, options[0]), *options[1:])

    @abstractmethod
    def problem(self, call: _Statement, options: Any, cuts: Cuts) -> Problem: ...

    def plan(self, adapter: Adapter, problem: Problem) -> Plan:
        plan = fallback.plan(adapter, problem)
        return _InNamespace(adapter, problem, plan) if isinstance(problem, TreeProblem) else plan


class _Scan(_Users):
    def problem(self, call: _Statement, options: Any, cuts: Cuts) -> Problem:
        axis, _, include_initial, exclusive, reverse = options
        options = ScanOptions(scan_axis(axis, call.shape), *options[1:])
        initial, ids = call.operands.initial, call.operands.cut
        if groups.is_grouping(cuts):
            groups.check_scan(cuts, initial[0] is not None, include_initial)
            if exclusive:
                call.require_identity("an exclusive scan by groups")
            return call.grouped(cuts, options.axis, options, exclusive)
        shape = scanned_shape(call.shape, options, ids)
        opens = (include_initial or exclusive) and (initial[0] is None or ids is not None)
        if needed := opens and 0 not in shape:
            exclusively = "an exclusive scan with segment_ids or reset, or without initial"
            call.require_identity(exclusively if exclusive else "include_initial without initial")
        if not call.excess:
            fold, recipe, outputs = call.fold(needed)
            first = call.slots.initial[0]
            return with_call(fold.scan(recipe, outputs, options, first, call.state, bool(cuts)))
        for member, (element, dtype) in zip(initial, call.state, strict=True):
            if member is not None:
                check_initial(member, call.shape, options.axis, element, dtype)
        return call.tree(
            shape,
            axes=(options.axis,),
            scans=True,
            reverse=reverse,
            exclusive=exclusive,
            include_initial=include_initial,
            ids_shape=segment_shape(ids, call.shape, options.axis, bool(cuts)) if ids else (),
            resets=bool(cuts),
        )


class _Reduce(_Users):
    def problem(self, call: _Statement, options: Any, cuts: Cuts) -> Problem:
        if cuts:
            axis = groups.grouped_axis(options[0], call.shape, options[2])
            if may_be_empty := cuts[0] != "window":
                call.require_identity("a reduction by groups, which may be empty,")
            return call.grouped(cuts, axis, None, may_be_empty)
        options = ReduceOptions(reduced_axes(options[0], call.shape), *options[1:])
        shape = reduced_shape(call.shape, options)
        if needed := 0 in call.shape and 0 not in shape:
            call.require_identity(f"an empty reduction of shape {call.shape}")
        if call.excess:
            return call.tree(shape, axes=options.axis)
        arrays = any(isinstance(member, Spec) for member in call.operands.identity)
        if needed and arrays:
            return call.identities(shape)
        may_be_needed = UNKNOWN in call.shape and call.has_identity and not arrays
        fold, recipe, outputs = call.fold(needed or may_be_needed)
        return with_call(fold.reduce(recipe, outputs, options))


class _Map(_Users):
    def problem(self, call: _Statement, options: Any, cuts: Cuts) -> Problem:
        if call.excess:
            return call.tree(call.shape)
        fold, recipe, outputs = call.fold(False)
        return with_call(fold.map(recipe, outputs))


BY_NAME = {
    function.name: function
    for function in (
        _Scan(name="associative_scan"),
        _Reduce(name="associative_reduce"),
        _Map(name="map"),
    )
}


class _InNamespace:
    """Refuses a tree of calls on arrays that would have to go through the host for it."""

    def __init__(self, adapter: Adapter, problem: TreeProblem, plan: Plan) -> None:
        self._library, self._schedule = adapter.library, problem.schedule
        self._portable = plan

    def __call__(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Sequence[Array]:
        return self._plan(operands)(operands, out)

    def explain(self, operands: Sequence[Any], out: Sequence[Array | None]) -> Explanation:
        return self._plan(operands).explain(operands, out)

    def _plan(self, operands: Sequence[Any]) -> Plan:
        if not all(fallback.has_namespace(x) for x in operands if x is not None):
            raise ValueError(
                f"the call would be {self._schedule}, but {self._library} has no Array API "
                "functions for that: make the operator smaller, or use another backend"
            )
        return self._portable
