"""From a schedule to kernel source and launches."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

from xscan.contract import UnsupportedError
from xscan.operators import Operator, c
from xscan_cuda import compiler
from xscan_cuda.fold.operands import Operands
from xscan_cuda.runtime import MOST_ZEROS, Device, Kernel, Zeros

SCRATCH = -1
"""The slot of the scratch memory, which follows the other buffers."""
_MOST_ARGUMENT_BYTES = 32764
_DIALECT = replace(c.CUDA, decay={**c.CUDA.decay, "float32": "decay({})"})
_OPTIONS = ("--fmad=false",)


class Program(NamedTuple):
    """An operator on some operands, from which kernels are made."""

    operator: Operator
    operands: Operands
    access: Sequence[Any]
    """A named tuple of integers for each operand, or for each but the seeds."""
    device: Device
    preamble: str = ""
    """Any further definitions."""

    @property
    def slots(self) -> list[int]:
        """Where the addresses come from. A position has no buffer, so any will do."""
        return [SCRATCH if each.slot is None else each.slot for each in self.operands.all]

    def kernel(
        self, file: str, name: str, policy: Any, shape_bytes: int, shared_bytes: int = 0
    ) -> Kernel:
        """Return one of the kernels in a file."""
        layout = f"{len(self.operands.all) + 1}Q{c.parameter_bytes(self.operator)}s{shape_bytes}s"
        if (size := struct.calcsize(layout)) > _MOST_ARGUMENT_BYTES:
            raise UnsupportedError(
                f"the arrays' addresses and strides take {size:,} bytes, but a CUDA kernel can be "
                f"given at most {_MOST_ARGUMENT_BYTES:,}: make the arrays contiguous, or stack them"
            )
        lines = (
            *self._definitions(),
            self.preamble,
            compiler.policy(policy),
            f'#include "{file}"',
            "",
        )
        return Kernel(
            "\n".join(lines),
            name,
            self.device,
            layout=layout,
            threads=policy.threads,
            shared_bytes=shared_bytes,
            options=_OPTIONS,
        )

    def _definitions(self) -> Iterator[str]:
        """Yield what `operands.cuh` describes."""
        yield '#include "fold/math.cuh"'
        yield c.print_operator(self.operator, _DIALECT)
        count = 0
        for role, own in zip(("INPUT", "OUTPUT", "SEED"), self.operands, strict=True):
            calls = (
                f" F({n}, m{each.first - own[0].first}, {c.STORED[each.dtype]}, {each.numbers})"
                for n, each in enumerate(own, count)
            )
            yield f"#define EACH_{role}_OPERAND(F){''.join(calls)}"
            count += len(own)
        rows = ", ".join(f"{{{', '.join(str(int(n)) for n in row)}}}" for row in self.access)
        fields = ", ".join(self.access[0]._fields)
        yield f"constexpr struct {{ int {fields}; }} ACCESS[] = {{{rows}}};"
        yield f"constexpr int OPERANDS = {count};"


class Pass:
    """One launch. Its `Arguments` are the addresses, the parameters, and then `shape`."""

    def __init__(
        self, kernel: Kernel, slots: Sequence[int], blocks: int, shape: bytes, zeroed: int = 0
    ) -> None:
        """`zeroed` is how many bytes of the scratch memory must start as zeros."""
        self.kernel, self.blocks, self.shape, self.zeroed = kernel, blocks, shape, zeroed
        self.pick = itemgetter(*slots, SCRATCH)


@dataclass(frozen=True)
class Fold:
    """The `Launch` of a scan, a reduction or a map."""

    passes: Sequence[Pass]
    schedule: str
    parameters: Sequence[int]
    scratch_bytes: int = 0

    @property
    def source(self) -> str:
        """The source of each distinct kernel."""
        return compiler.listing(*(each.kernel.source for each in self.passes))

    @property
    def self_sufficient_on(self) -> tuple[int, ...]:
        """The default stream, if `Zeros` can be the scratch memory."""
        clears_again = any(each.zeroed for each in self.passes[1:])
        return () if clears_again or self.scratch_bytes > MOST_ZEROS else (0,)

    def __call__(self, buffers: Sequence[Any], stream: int, scratch: int | None) -> None:
        """Enqueue the passes."""
        slots, zeros = self.parameters, None
        parameters = c.pack_parameters([buffers[slot] for slot in slots]) if slots else b""
        try:
            if scratch is None and self.scratch_bytes:
                zeros = Zeros.borrow(self.passes[0].kernel.device.ordinal)
                scratch = zeros.take(self.scratch_bytes)
            addresses = (*buffers, scratch or 0)
            for each in self.passes:
                members = (*each.pick(addresses), parameters, each.shape)
                cleared = (scratch, each.zeroed) if each.zeroed and not zeros else None
                each.kernel.launch(each.blocks, stream, members, cleared)
        finally:
            if zeros:
                zeros.give_back()
