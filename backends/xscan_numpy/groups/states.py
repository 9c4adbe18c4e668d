"""Tables of states in a thread's scratch memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xscan.operators import DType
from xscan.operators.dtypes import ITEMSIZE
from xscan_numpy.fold.states import State
from xscan_numpy.ir import BYTE, Value, access
from xscan_numpy.ir.casts import cast


def state_bytes(dtypes: Sequence[DType]) -> int:
    """Return the size of a state."""
    return sum(ITEMSIZE[dtype] for dtype in dtypes)


class States(NamedTuple):
    """A state for each slot and line."""

    start: Value
    pitch: Value
    dtypes: Sequence[DType]
    lanes: int

    def get(self, slot: Value, line: Value) -> State:
        """Return the states of a vector of lines."""
        members = self._members(slot, line)
        return [cast(at.load(access.stored(dtype, self.lanes)), dtype) for at, dtype in members]

    def put(self, slot: Value, line: Value, state: State) -> None:
        """Replace them."""
        for (at, dtype), member in zip(self._members(slot, line), state, strict=True):
            at.store(cast(member, access.stored(dtype).dtype))

    def _members(self, slot: Value, line: Value) -> Iterator[tuple[Value, DType]]:
        at = self.start.offset(slot * self.pitch + line * state_bytes(self.dtypes), BYTE)
        for dtype in self.dtypes:
            yield at, dtype
            at = at.offset(self.lanes * ITEMSIZE[dtype], BYTE)
