"""Scans, reductions and maps by an operator that is too large to compile."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from xscan.arrayapi import tree
from xscan.arrayapi.groups import Grouped
from xscan.arrayapi.space import Space
from xscan.arrayapi.tree import State, joined, part
from xscan.contract import Array, ArrayProblem, ByWindow, Shape
from xscan.contract.groups import Grouping
from xscan.elements.captures import Constant, Source
from xscan.elements.program import Operands, Program, Programs
from xscan.elements.whole import WholeArrays
from xscan.operators import dtypes


@dataclass(frozen=True, kw_only=True)
class TreeProblem(ArrayProblem):
    """Its operands are `Operands`."""

    programs: Programs
    sources: tuple[Source, ...]
    identity: tuple[Constant | None, ...]
    """The members of the identity that are not operands."""
    shape: Shape
    """What the leading axes broadcast to."""
    axes: tuple[int, ...] = ()
    """Those that are folded, in row-major order. With none, this is a map."""
    scans: bool = False
    reverse: bool = False
    exclusive: bool = False
    include_initial: bool = False
    ids_shape: Shape = ()
    """That of `segment_ids` at the problem's rank."""
    resets: bool = False
    """Whether they say instead where the scan starts afresh."""
    by: Grouping | None = None

    @property
    def axis(self) -> int:
        """The one that is scanned or grouped."""
        return self.axes[0]


def solve(space: Space, problem: TreeProblem, operands: Sequence[Any]) -> list[Array]:
    """Return the results, which may be views of the operands."""
    return _Tree(space, problem, operands).results()


def listing(programs: Programs) -> str:
    """Return the steps for a person to read."""
    return "\n".join(map(_listing, Programs._fields, programs))


class _Tree:
    """One call. Its arrays have the folded axes first, merged into one."""

    def __init__(self, space: Space, problem: TreeProblem, operands: Sequence[Any]) -> None:
        self._space, self._xp, self._problem = space, space.xp, problem
        plain = [x.item() if isinstance(x, np.generic) else x for x in operands]
        self._operands = Operands.of(plain, problem.programs)
        kept = tuple(axis for axis in range(len(problem.shape)) if axis not in problem.axes)
        self._flips = problem.reverse and not problem.by
        self._order = problem.axes + kept
        self._length = prod(problem.shape[axis] for axis in problem.axes)
        self._batch = tuple(problem.shape[axis] for axis in kept)
        self._walk = WholeArrays(space, 1 + len(kept), problem.sources, self._operands.floats)

    def results(self) -> list[Array]:
        xp, problem = self._xp, self._problem
        if problem.by:
            states = self._grouped(problem.by)
        elif problem.scans:
            states = self._scan()
        elif self._length:
            states = tree.reduce(xp, self.combine, self._lifted())
        else:
            states = self._identity()
        results = []
        finished = self._run(problem.programs.finish, states, states[0].shape[0])
        for y, spec in zip(finished, problem.results, strict=True):
            if problem.scans or problem.by:
                axis = problem.axis
                y = xp.flip(y, axis=0) if self._flips else y
                y = xp.permute_dims(y, (*range(1, axis + 1), 0, *range(axis + 1, y.ndim)))
            results.append(xp.reshape(y, spec.shape))
        return results

    def _scan(self) -> State:
        xp, problem, operands = self._xp, self._problem, self._operands
        states, seeded = self._lifted(), operands.initial[0] is not None
        if seeded:
            states = joined(xp, self._states(operands.initial), states)
        if operands.cut is None:
            states = tree.scan(xp, self.combine, states)
        else:
            ids = self._read(xp.reshape(operands.cut, problem.ids_shape), ())
            ids = xp.broadcast_to(ids, (self._length, *self._batch))
            starts = ids if problem.resets else ids != xp.concat([ids[:1, ...], ids[:-1, ...]])
            flags = xp.concat([starts[:1, ...], starts]) if seeded else starts
            states = self.scan(states, flags, reverse=False)
        if not (problem.exclusive or problem.include_initial):
            return part(states, 1) if seeded else states
        states = states if seeded else joined(xp, self._identity(), states)
        states = part(states, 0, -1) if problem.exclusive else states
        if operands.cut is None:
            return states
        return self._where(starts, self._identity(), states)

    def _grouped(self, by: Grouping) -> State:
        problem, index, length = self._problem, self._operands.cut, self._length
        if not length:
            size = problem.results[0].shape[problem.axis]
            return tuple(self._xp.broadcast_to(x, (size, *x.shape[1:])) for x in self._identity())
        groups, states = Grouped(self._space, self, 0, length), self._lifted()
        if isinstance(by, ByWindow):
            return groups.windows(states, ByWindow(*(min(reach, length - 1) for reach in by)))
        if problem.scans:
            states, filled = groups.scan(states, by, index, problem.reverse, problem.exclusive)
        else:
            states, filled = groups.reduce(states, by, index)
        return states if filled is None else groups.chosen(filled, states, self._identity())

    def _lifted(self) -> State:
        lift = self._problem.programs.lift
        inputs = [
            self._read(x, shape) if hasattr(x, "shape") else x
            for x, (shape, _) in zip(self._operands.xs, lift.arguments, strict=True)
        ]
        return self._run(lift, inputs, self._length)

    def combine(self, earlier: State, later: State) -> State:
        return self._run(self._problem.programs.combine, earlier + later, later[0].shape[0])

    def scan(self, state: State, starts: Array, *, reverse: bool, swap: bool = False) -> State:
        """Scan as `Folding` asks.

        Across a cut, the operator gets NaNs. So no gradient passes, and no solver finds a fault.
        """
        xp, types = self._xp, self._problem.programs.combine.types
        blanks = self._states([np.nan if dtype in dtypes.INEXACT else False for _, dtype in types])

        def restarting(earlier: State, later: State) -> State:
            sides = [self._where(later[0], blanks, side[1:]) for side in (earlier, later)]
            both = self.combine(*(sides[::-1] if swap else sides))
            return (earlier[0] | later[0], *self._where(later[0], later[1:], both))

        def directed(state: State) -> State:
            return tuple(xp.flip(member, axis=0) for member in state) if reverse else state

        return directed(tree.scan(xp, restarting, directed((starts, *state)))[1:])

    def _where(self, condition: Array, chosen: State, otherwise: State) -> State:
        return tuple(
            self._xp.where(condition[(..., *(None,) * (y.ndim - condition.ndim))], x, y)
            for x, y in zip(chosen, otherwise, strict=True)
        )

    def _identity(self) -> State:
        pairs = zip(self._problem.identity, self._operands.identity, strict=True)
        return self._states([constant or operand for constant, operand in pairs])

    def _states(self, members: Sequence[Any]) -> State:
        """Return one state for each line, from numbers, constants and arrays."""
        walk, states = self._walk, []
        for x, (shape, dtype) in zip(members, self._problem.programs.combine.types, strict=True):
            dtype = dtypes.computed_as(dtype)
            if not hasattr(x, "ndim"):
                x = walk.upload(x.array() if isinstance(x, Constant) else np.asarray(x), dtype)
                x = x[(0,) * walk.rank + (...,)]
            x = walk.cast(x, dtype)
            states.append(self._xp.broadcast_to(x, (1, *self._batch, *shape)))
        return tuple(states)

    def _read(self, x: Array, element: Shape) -> Array:
        xp, shape = self._xp, self._problem.shape
        x = xp.reshape(x, (1,) * (len(shape) + len(element) - x.ndim) + tuple(x.shape))
        x = xp.permute_dims(x, (*self._order, *range(len(shape), x.ndim)))
        if len(self._problem.axes) == 1:
            return xp.flip(x, axis=0) if self._flips else x
        folded = tuple(shape[axis] for axis in self._problem.axes)
        rest = tuple(x.shape[len(folded) :])
        return xp.reshape(xp.broadcast_to(x, folded + rest), (self._length, *rest))

    def _run(self, program: Program, arguments: Sequence[Array], length: int) -> State:
        results = zip(self._walk.run(program, arguments), program.types, strict=True)
        return tuple(
            self._xp.broadcast_to(y, (length, *self._batch, *own[0])) for y, own in results
        )


def _listing(name: str, program: Program) -> str:
    def named(positions: Sequence[int]) -> str:
        return ", ".join(f"v{position}" for position in positions)

    lines = [f"{name}({named(range(len(program.arguments)))}):"]
    for at, (op, operands, _, (shape, dtype)) in enumerate(program.steps, len(program.arguments)):
        lines.append(f"    v{at}: {dtype}{list(shape)} = {op}({named(operands)})")
    return "\n".join([*lines, f"    return {named(program.results)}"])
