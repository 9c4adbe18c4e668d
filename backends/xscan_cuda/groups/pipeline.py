"""A launch that is made of several, with arrays in scratch memory between them."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, prod
from typing import Any, NamedTuple

from xscan.contract import Accessor, Loop, ScanGeometry
from xscan.contract.geometry import merged
from xscan.contract.groups import GroupGeometry
from xscan.contract.rounding import round_up
from xscan.operators import DType, Operator
from xscan.operators.dtypes import ITEMSIZE
from xscan_cuda import compiler, scan
from xscan_cuda.fold import cost
from xscan_cuda.fold.launch import SCRATCH, Fold, Pass
from xscan_cuda.runtime import Device


class Array(NamedTuple):
    """An accessor with its strides: along the axis, and then along each loop of the batch."""

    accessor: Accessor
    strides: tuple[int, ...]

    def moved(self, steps: int) -> "Array":
        """Return the array that starts so much further along the axis."""
        offset = self.accessor.offset + steps * self.strides[0]
        return self._replace(accessor=self.accessor._replace(offset=offset))

    def flipped(self, length: int) -> "Array":
        """Return the array backwards."""
        return Array(self.moved(length - 1).accessor, (-self.strides[0], *self.strides[1:]))


class Stored(NamedTuple):
    """Structs in scratch memory, with an array for each member: `States` in `operands.cuh`."""

    members: list[Array]
    whole: Array
    """Its offset and strides count structs."""
    capacity: int


class Work(NamedTuple):
    """An operator on some arrays."""

    operator: Operator
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    length: int
    """Of the inputs."""
    reverse: bool = False
    exclusive: bool = False

    @staticmethod
    def of(geometry: GroupGeometry) -> "Work":
        """Return what a call asks for, less the grouping."""
        operator, axis = geometry.operator, geometry.axis
        strides = zip(*(loop.strides for loop in (axis, *geometry.batch)), strict=True)
        arrays, count = list(map(Array, geometry.accessors, strides)), len(operator.inputs)
        options = geometry.reverse, geometry.exclusive
        return Work(operator, arrays[:count], arrays[count:], axis.size, *options)


class Pipeline:
    """Implements `Launch`. Its own arrays have the slots below `SCRATCH`."""

    def __init__(self, geometry: GroupGeometry, device: Device) -> None:
        self.device, self._parameters = device, geometry.parameters
        self.batch = [loop.size for loop in geometry.batch]
        loops = geometry.axis, *geometry.batch
        stored = (at for at, each in enumerate(geometry.accessors) if each.slot is not None)
        leader = max(stored, key=lambda at: prod(loop.size for loop in loops if loop.strides[at]))
        self.order = sorted(range(len(loops)), key=lambda at: abs(loops[at].strides[leader]) or inf)
        """The axis, which is 0, and the batch's loops, from the fastest in memory."""
        self._folds: list[Fold] = []
        self._starts: list[int] = []
        self._used = self.scratch_bytes = 0

    @property
    def source(self) -> str:
        """The source of each distinct kernel."""
        return compiler.listing(
            *(each.kernel.source for fold in self._folds for each in fold.passes)
        )

    @property
    def schedule(self) -> str:
        """What each step does."""
        return "; then ".join(fold.schedule for fold in self._folds if fold.schedule)

    def __call__(self, buffers: Sequence[Any], stream: int, scratch: int | None) -> None:
        """Enqueue the steps, which share the scratch memory that follows the arrays."""
        base = scratch or 0
        extended = [*buffers, *[base + start for start in self._starts]]
        for fold in self._folds:
            fold(extended, stream, base + self._used)

    def allocate(self, size: int) -> int:
        """Return the slot of so many bytes."""
        self._starts.insert(0, self._used)
        size = round_up(size, 256)
        self._used, self.scratch_bytes = self._used + size, self.scratch_bytes + size
        return SCRATCH - len(self._starts)

    def line(self, slot: int, dtype: DType, stride: int = 1) -> Array:
        """Return an array that is the same for the whole batch."""
        return Array(Accessor(slot, dtype, 0, 16), (stride, *(0 for _ in self.batch)))

    def stored(self, dtypes: Sequence[DType], length: int) -> Stored:
        """Allocate a struct for each of `length` positions of each line, laid out as the inputs."""
        sizes, strides, count = (length, *self.batch), [0] * len(self.order), 1
        for at in self.order:
            strides[at], count = count, count * sizes[at]
        count, (offsets, size) = round_up(count, 16), cost.struct_layout(dtypes)
        slot = self.allocate(count * size)

        def array(dtype: DType, offset: int) -> Array:
            return Array(Accessor(slot, dtype, offset * count // ITEMSIZE[dtype], 16), (*strides,))

        return Stored(list(map(array, dtypes, offsets)), array("uint8", 0), count)

    def loops(self, arrays: Sequence[Array], length: int) -> list[Loop]:
        """Return the loops over some arrays: the axis, and then the batch."""
        strides = zip(*(each.strides for each in arrays), strict=True)
        return list(map(Loop, (length, *self.batch), strides))

    def add(self, launch: Pass, schedule: str = "", *, parameters: bool = True) -> None:
        """Append one launch."""
        self.scratch_bytes = max(self.scratch_bytes, self._used + launch.zeroed)
        self._folds.append(Fold([launch], schedule, self._parameters if parameters else ()))

    def scan(self, work: Work, *, batched: bool = True, schedule: str | None = None) -> None:
        """Append a plain scan."""
        arrays = [*work.inputs, *work.outputs]
        if work.reverse:
            arrays = [each.flipped(work.length) for each in arrays]
        axis, *batch = self.loops(arrays, work.length)
        geometry = ScanGeometry(
            operator=work.operator,
            accessors=tuple(each.accessor for each in arrays),
            parameters=self._parameters if work.operator.parameters else (),
            batch=merged(batch) if batched else (),
            axis=axis,
            exclusive=work.exclusive,
            readable=work.length,
        )
        fold = scan.plan(geometry, self.device)
        self.scratch_bytes = max(self.scratch_bytes, self._used + fold.scratch_bytes)
        self._folds.append(fold if schedule is None else replace(fold, schedule=schedule))
