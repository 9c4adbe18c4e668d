"""Joins accessors into operands: the numbers of an element that lie side by side in memory."""

from collections.abc import Iterable, Sequence
from math import gcd
from typing import NamedTuple

from xscan.contract import Accessor, Loop
from xscan.operators import DType, Operator
from xscan.operators.dtypes import ITEMSIZE


class Operand(NamedTuple):
    """Successive accessors that have one address and one set of strides, and move together."""

    first: int
    """The number of the first accessor, whose fields follow."""
    numbers: int
    slot: int | None
    dtype: DType
    offset: int
    alignment: int
    shift: int

    @property
    def itemsize(self) -> int:
        """The bytes of a number."""
        return ITEMSIZE[self.dtype]

    @property
    def size(self) -> int:
        """The bytes of an element."""
        return self.numbers * self.itemsize

    @property
    def unit(self) -> int:
        """The fewest elements that are a whole number of 16-byte accesses."""
        return 16 // gcd(self.size, 16)

    def stride(self, loop: Loop) -> int:
        """Return the stride along a loop, in numbers."""
        return loop.strides[self.first]

    def width(self, *multiples: int) -> int:
        """Return the most numbers that one aligned access moves, which divide all `multiples`."""
        return max(gcd(gcd(self.alignment, 16) // self.itemsize, *multiples), 1)


class Operands(NamedTuple):
    """The operands of a kernel."""

    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    seeds: tuple[Operand, ...]

    @property
    def all(self) -> tuple[Operand, ...]:
        """In the order of the kernel's arguments."""
        return self.inputs + self.outputs + self.seeds


def join(operator: Operator, accessors: Sequence[Accessor], loops: Iterable[Loop]) -> Operands:
    """Return the operands of a geometry."""
    strides = list(zip(*(loop.strides for loop in loops), strict=True)) or [()] * len(accessors)

    def joined(start: int, stop: int) -> tuple[Operand, ...]:
        found: list[Operand] = []
        for at in range(start, stop):
            own = accessors[at]
            follows = found and own == accessors[at - 1]._replace(offset=own.offset)
            adjacent = follows and own.offset == accessors[at - 1].offset + 1
            if adjacent and own.slot is not None and strides[at] == strides[at - 1]:
                found[-1] = found[-1]._replace(numbers=found[-1].numbers + 1)
            else:
                found.append(Operand(at, 1, *own))
        return tuple(found)

    inputs = len(operator.inputs)
    outputs = inputs + len(operator.outputs)
    return Operands(joined(0, inputs), joined(inputs, outputs), joined(outputs, len(accessors)))
