"""Passing over elements that set no record.

If a total stays as it is when any one of some elements joins it, it does so when all of them do.
Where `combine` only selects, that is the usual case, and is checked with no joining of lanes.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import or_

from xscan.operators import dtypes
from xscan_numpy.fold.costs import selects
from xscan_numpy.fold.states import Fold, State
from xscan_numpy.ir import FLAG, Value, Variable


class Records:
    """Watches the total of one line. It looks only after a block that left the total alone."""

    def __init__(self, fold: Fold, total: Variable) -> None:
        self._fold, self._total = fold, total
        self._applies = fold.variant.depth > 1 and selects(fold.operator)
        self._calm = Variable(fold.f.constant(FLAG, False))

    def broken_by(self, inputs: Iterable[list[Value]]) -> Value:
        """Return whether the total would change for any lane of some vectors of inputs."""
        fold = self._fold
        held = [member.spread(fold.lanes) for member in self._total.get()]
        states = (fold.apply("lift", each, fold.lanes) for each in inputs)
        return reduce(or_, (_differs(fold.combine(held, each), held) for each in states)).any()

    def block(
        self,
        started: Value,
        is_broken: Callable[[], Value],
        extend: Callable[[], None],
        keep: Callable[[], None] = lambda: None,
    ) -> None:
        """Run `extend`, which adds a block to the total, or `keep` if that would change nothing."""
        if not self._applies:
            extend()
            return

        def watched() -> None:
            before = self._total.get()
            extend()
            self._calm.set(started & ~_differs(self._total.get(), before))

        f, (calm,) = self._fold.f, self._calm.get()
        (broken,) = f.either(calm, lambda: [is_broken()], lambda: [f.constant(FLAG, True)])
        f.either(broken, watched, keep)


def _differs(one: State, other: State) -> Value:
    """Compare bits, so that a NaN is itself and the zeros are two."""

    def bits(x: Value) -> Value:
        return x.view(f"int{8 * dtypes.ITEMSIZE[x.dtype]}") if x.dtype in dtypes.FLOATS else x

    return reduce(or_, (bits(a).differs(bits(b)) for a, b in zip(one, other, strict=True)))
