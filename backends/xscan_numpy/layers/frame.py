"""How arrays and numbers get from the host into a layer's kernels, by name.

The host declares them in a `Frame`, and a kernel finds them in a `Scope`. Sizes and strides are
arguments, so a kernel's code depends only on which names there are, and on their types.
"""

import ctypes
import struct
from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

from xscan.contract.rounding import round_up
from xscan.operators import DType
from xscan.operators.dtypes import ITEMSIZE
from xscan_numpy import compiler, pool
from xscan_numpy.compiler import CACHE_LINE
from xscan_numpy.entry import compiled, source
from xscan_numpy.ir import BYTE, POINTER, WORD, Function, Type, Value, access
from xscan_numpy.ir.casts import cast
from xscan_numpy.layers.views import View, panel


class _Entry(NamedTuple):
    """Where a name's words start, and what they are: a number, or an offset and strides."""

    word: int
    dtype: DType
    rank: int = 0
    slot: int | None = None
    """Of the buffer that the offset is into."""


class _Variant(NamedTuple):
    """A kernel. Its words are the window, each buffer's address, the scratch's, the entries'."""

    task: "Task"
    real: DType
    buffers: int
    entries: tuple[tuple[str, _Entry], ...]

    def write(self, f: Function) -> None:
        scope = Scope(f, self)
        with f.loop(*f.parameters[1:3]) as number:
            self.task(scope, number)


class Scope:
    """What one call of a kernel can see."""

    def __init__(self, function: Function, variant: _Variant) -> None:
        self.function, self.real = function, variant.real
        self._entries = dict(variant.entries)
        self._words, _, _, worker = function.parameters
        self.window = self._read(0, WORD)
        if "flushes" in self:
            access.flush_subnormals(function)
        scratch = self._read(1 + variant.buffers, POINTER)
        size, used = self.number("tile bytes"), scratch.offset(worker, BYTE)
        self._tiles = scratch.offset(self.number("first tile") + worker * size, BYTE)
        with function.when(used.load(BYTE).equals(0)):
            # Stray subnormals in a tile's padding would slow some processors a hundredfold.
            access.clear(self._tiles, size)
            used.store(function.constant(BYTE, 1))

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> View:
        """Return an operand, a result, or an array that all threads share."""
        entry = self._entries[name]
        assert entry.slot is not None
        return self._view(self._read(1 + entry.slot, POINTER), entry)

    def tile(self, name: str) -> View:
        """Return one of this thread's tiles."""
        return self._view(self._tiles, self._entries[f"tile {name}"]).contiguous()

    def number(self, name: str, dtype: DType | None = None) -> Value:
        """Return a number, by default as an int64 or a float64."""
        entry = self._entries[name]
        return cast(self._read(entry.word, Type(entry.dtype)), dtype or entry.dtype)

    def _view(self, base: Value, entry: _Entry) -> View:
        offset, *strides = (self._read(entry.word + k, WORD) for k in range(1 + entry.rank))
        return View(base.offset(offset, BYTE), entry.dtype, strides)

    def _read(self, word: int, kind: Type) -> Value:
        return self._words.offset(word, WORD).load(kind)


Task: TypeAlias = Callable[[Scope, Value], None]
"""Writes the code for the task with a given number."""


class Pass(NamedTuple):
    """One kernel, run over all its tasks for each window in turn."""

    task: Task
    tasks: int
    grain: int
    windows: Sequence[int] = (0,)


class Frame:
    """The names that some kernels use."""

    def __init__(self, real: DType, buffers: int, workers: int) -> None:
        self.real, self.buffers, self.workers = real, buffers, workers
        self.entries: dict[str, _Entry] = {}
        self.words = b""
        self.shared_bytes = round_up(workers, CACHE_LINE)  # Whether each has cleared its tiles.
        self.zeroed = [(0, workers)]
        self.tile_bytes = 0
        self.spare_rows = 0
        """How many to add to each tile that is declared from now on."""

    def flags(self, **flags: bool) -> None:
        """Declare the names that are true, so that a kernel has code only for those.

        With `flushes`, results below the normal numbers may become zero.
        """
        self.numbers(**{name: 1 for name, flag in flags.items() if flag})

    def numbers(self, **numbers: float) -> None:
        """Declare integers and floats."""
        for name, number in numbers.items():
            dtype, code = ("float64", "d") if isinstance(number, float) else ("int64", "q")
            self._declare(name, dtype, struct.pack(code, number))

    def buffer(self, name: str, slot: int, dtype: DType, strides: Sequence[int]) -> None:
        """Declare an operand or a result."""
        self._array(name, dtype, slot, 0, strides)

    def shared(
        self,
        name: str,
        shape: Sequence[int],
        dtype: DType | None = None,
        strides: Sequence[int] = (),
        zeroed: bool = False,
    ) -> None:
        """Declare a dense array in the scratch memory, row-major unless its strides are given."""
        dtype = dtype or self.real
        self._array(name, dtype, self.buffers, self.shared_bytes, strides or _row_major(shape))
        size = round_up(prod(shape) * ITEMSIZE[dtype], CACHE_LINE)
        if zeroed:
            self.zeroed.append((self.shared_bytes, size))
        self.shared_bytes += size

    def tiles(self, dtype: DType | None = None, /, **shapes: Sequence[int]) -> None:
        """Declare tiles, of which each thread has its own."""
        dtype = dtype or self.real
        for name, (*outer, columns) in shapes.items():
            if outer:
                outer[-1] += self.spare_rows
            shape = (*outer, round_up(columns, panel(dtype)))
            self._array(f"tile {name}", dtype, None, self.tile_bytes, _row_major(shape))
            self.tile_bytes += round_up(prod(shape) * ITEMSIZE[dtype], CACHE_LINE)

    def _array(
        self, name: str, dtype: DType, slot: int | None, offset: int, strides: Sequence[int]
    ) -> None:
        words = struct.pack(f"{1 + len(strides)}q", offset, *strides)
        self._declare(name, dtype, words, len(strides), slot)

    def _declare(
        self, name: str, dtype: DType, words: bytes, rank: int = 0, slot: int | None = None
    ) -> None:
        self.entries[name] = _Entry(2 + self.buffers + len(self.words) // 8, dtype, rank, slot)
        self.words += words


class LayerLaunch:
    """A `Launch` that runs passes one after another."""

    def __init__(self, frame: Frame, passes: Iterable[Pass], schedule: str) -> None:
        frame.numbers(**{"first tile": frame.shared_bytes, "tile bytes": frame.tile_bytes})
        self.schedule = schedule
        self.scratch_bytes = CACHE_LINE + frame.shared_bytes + frame.workers * frame.tile_bytes
        self._passes = [each for each in passes if each.tasks and each.windows]
        names = frame.real, frame.buffers, tuple(frame.entries.items())
        self._variants = [_Variant(each.task, *names) for each in self._passes]
        self._kernels: list[compiler.Kernel] = []
        self._pack = struct.Struct(f"{2 + frame.buffers}Q").pack
        self._words, self._workers, self._zeroed = frame.words, frame.workers, frame.zeroed

    @property
    def source(self) -> str:
        """The LLVM IR of each kernel."""
        return "\n".join(map(source, self._variants))

    def __call__(self, buffers: Sequence[Any], stream: None, scratch: int) -> None:
        """Run, compiling first if need be."""
        self._kernels = self._kernels or list(map(compiled, self._variants))
        scratch = round_up(scratch, CACHE_LINE)
        for offset, size in self._zeroed:
            ctypes.memset(scratch + offset, 0, size)
        addresses = [address or 0 for address in buffers]
        for kernel, (_, tasks, grain, windows) in zip(self._kernels, self._passes, strict=True):
            for window in windows:
                arguments = self._pack(window, *addresses, scratch) + self._words
                pool.run(kernel, arguments, tasks, grain, self._workers)


def _row_major(shape: Sequence[int]) -> list[int]:
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]
