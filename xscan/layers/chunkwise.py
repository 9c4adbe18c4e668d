"""Runs a layer's Array API form on many chunks at once, and scans the states between them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xscan.arrayapi import tree
from xscan.arrayapi.space import Space
from xscan.arrayapi.tree import State
from xscan.contract import Array, LayerProblem
from xscan.layers.chunks import Chunks


class Carry(NamedTuple):
    """What reaches some chunks: the state `before` each that `opens` a sequence or a piece."""

    xp: Any
    opens: Array
    before: Array

    def through(
        self,
        transition: Array,
        added: Array,
        composed: Callable[[Array, Array], Array],
        applied: Callable[[Array, Array], Array],
    ) -> State:
        """Return the state before and after each chunk: `applied(transition, state) + added`."""
        xp, opens, before = self

        def combine(earlier: State, later: State) -> State:
            opens, transition, added = later
            carried = applied(transition, xp.where(opens, 0.0, earlier[2]))
            opens = earlier[0] | opens
            return opens, xp.where(opens, 0.0, composed(earlier[1], transition)), carried + added

        added = added + applied(transition, xp.where(opens, before, 0.0))
        *_, leaving = tree.scan(xp, combine, (opens, xp.where(opens, 0.0, transition), added))
        return xp.where(opens, before, xp.roll(leaving, 1, axis=0)), leaving


def chunkwise(
    space: Space,
    problem: LayerProblem,
    chunks: Chunks,
    compute: Callable[..., State],
    tokens: Sequence[Array | None],
    initial: Array,
    numbers: int,
) -> State:
    """Return `y` and the final states.

    Args:
        space: Where the arrays are.
        problem: Of a sequence.
        chunks: Of its length.
        compute: From a `Carry` and the `tokens` of some chunks, as `Chunks.split` lays them out and
            in `problem.real`, to their `y` and the state after each.
        tokens: The arrays that have a batch and a length, with heads `grouped`.
        initial: The initial states, likewise.
        numbers: About how many temporaries a chunk of one row takes.
    """
    xp, (y_spec, state_spec) = space.xp, problem.results
    initial, batch = space.cast(initial, problem.real), y_spec.shape[0]
    initial = xp.reshape(initial, (initial.shape[0] // batch, batch, *initial.shape[1:]))
    groups_of_rows, runs = chunks.pieces(batch, numbers)

    def read(x: Array | None, rows: slice, run: slice) -> Array | None:
        return x if x is None else space.cast(chunks.split(x[rows, ...], run), problem.real)

    def each(flags: Array) -> Array:
        return xp.reshape(flags, (-1, *(1,) * (initial.ndim - 1)))

    def take_through(rows: slice) -> State:
        ys, final = [], initial[:, rows, ...]
        carried = final[:1, ...]
        for run in runs:
            opens, count = each(chunks.opens[run]), run.stop - run.start
            own = xp.take(initial[:, rows, ...], chunks.sequence[run], axis=0)
            before, opens = xp.where(opens, own, carried), opens | each(space.arange(count) == 0)
            y, leaving = compute(Carry(xp, opens, before), *(read(x, rows, run) for x in tokens))
            ys.append(space.cast(y, y_spec.dtype))
            last = space.clamp(chunks.last - run.start, 0, count - 1)
            ended = each(last + run.start == chunks.last)
            final = xp.where(ended, xp.take(leaving, last, axis=0), final)
            carried = leaving[-1:, ...]
            del y, own, before
        return chunks.merge(ys), xp.moveaxis(final, (0,), (1,))

    parts = list(map(take_through, groups_of_rows))
    y, final = tree.joined(xp, *parts) if parts[1:] else parts[0]
    return xp.reshape(y, y_spec.shape), xp.reshape(final, state_spec.shape)


def grouped(xp: Any, groups: int, x: Array | None, axis: int = 2) -> Array:
    """Split an axis of heads into (group, head in the group). One of groups gets a head each."""
    if x is None:
        return x
    return xp.reshape(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))
