"""From a pass to the source of its kernel and the bytes of its arguments."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count
from math import gcd
from typing import Any

from xscan.contract import Array, Loop
from xscan.contract.rounding import ceil_div
from xscan.operators import c
from xscan.operators.dtypes import ITEMSIZE
from xscan_opencl.compiler import defines
from xscan_opencl.device import Limits, driver
from xscan_opencl.fold.schedule import Pass
from xscan_opencl.fold.sweep import Operand, Sweep
from xscan_opencl.launch import Step
from xscan_opencl.runtime import Kernel

_DIALECT = replace(c.OPENCL, decay={**c.OPENCL.decay, "float32": "decay({})"})
_RANK = 4
"""The fewest loops in a grid. Shorter ones are padded, so that they share a kernel."""


def step(work: Pass, parameters: Sequence[int], limits: Limits) -> Step:
    """Return the launch of a pass, with all that is the same at every call worked out."""
    sweep, tiling = work
    accessors = [operand.accessor for operand in sweep.operands]
    slots = [accessor.slot for accessor in accessors if accessor.slot is not None]
    grid = [loop for loop in _grid(work) if loop.size > 1]
    grid += [Loop(1, (0,) * (len(accessors) + 3))] * (_RANK - len(grid))
    loops = [tiling.lines.outer, sweep.axis, tiling.lines.inner]
    sizes = (tiling.lines.height, tiling.span, sweep.shape[-1] - sweep.unreadable, sweep.first_seed)
    scattered = [at for each in sweep.operands if not each.dense for at in each.numbers]
    tail = _pack([*_flat(loops), *sizes, work.shares, *_flat(grid), *scattered, 0])
    usual = _pack([accessor.offset for accessor in accessors]) + tail
    size = len(usual) + 8 * len(slots) + c.parameter_bytes(sweep.operator)
    indirect = size > limits.argument_bytes

    def arguments(arrays: Sequence[Array]) -> list[Any]:
        buffers, layout, moved = [], usual, False
        for slot in slots:
            buffers.append(arrays[slot].base_data)
            moved = moved or arrays[slot].offset
        if moved:
            layout = _pack([
                offset if slot is None else offset + arrays[slot].offset // ITEMSIZE[dtype]
                for slot, dtype, offset, *_ in accessors
            ]) + tail  # fmt: skip
        given = _constant_buffer(layout, arrays[slots[0]].context) if indirect else layout
        return [*buffers, c.pack_parameters([arrays[slot] for slot in parameters]), given]

    source = _source(work, limits, len(grid), indirect)
    return Step(Kernel(source, "sweep", tiling.group_size), work.groups, arguments)


def _source(work: Pass, limits: Limits, rank: int, indirect: bool) -> str:
    """Write the kernel of a pass. It depends on no length."""
    sweep, tiling = work
    loops = {"outer": tiling.lines.outer, "axis": sweep.axis, "inner": tiling.lines.inner}
    known = [
        f"F({name}, {number}, {stride})"
        for name, loop in loops.items()
        for number, stride in enumerate(loop.strides)
        if tiling.specialised
        and loop.size > 1
        and abs(stride) in (0, len(sweep.operands[number].numbers))
    ]
    macros = {
        **{name: int(value) for name, value in tiling.constants.items()},
        "CPU": int(limits.cpu),
        "GROUP": tiling.group_size,
        "SCANS": int(sweep.scans),
        "EXCLUSIVE": int(sweep.exclusive),
        "RANK": rank,
        "OPERANDS": len(sweep.operands),
        **_operand_macros(sweep),
        "EACH_KNOWN_STRIDE(F)": " ".join(known),
        "LAYOUT_ARGUMENT": "global const Layout* given" if indirect else "Layout given",
        "LAYOUT": "*given" if indirect else "given",
    }
    operator = c.print_operator(sweep.operator, _DIALECT)
    return f'{defines(macros)}#include "include/math.h"\n{operator}#include "{tiling.file}"\n'


def _operand_macros(sweep: Sweep) -> dict[str, object]:
    """Return the lists of operands.h."""
    lists: dict[str, list[str]] = {
        name: [] for name in ("ARRAY", "STORED", "POSITION", "RESULT", "CARRIED")
    }
    index, scattered = count(), count()
    for name, own in {
        "STORED": sweep.inputs,
        "RESULT": sweep.outputs,
        "CARRIED": sweep.seeds,
    }.items():
        member = count()
        for operand, at in zip(own, index, strict=False):
            kind, size = c.STORED[operand.accessor.dtype], len(operand.numbers)
            if operand.accessor.slot is None:
                lists["POSITION"].append(f"F({next(member)}, {at})")
                continue
            lists["ARRAY"].append(f"F({at}, {kind}, {size}, {_alignment(operand)})")
            dense = operand.dense
            for k in operand.numbers:
                number = f"DENSE({at}, {k})" if dense else f"SPARSE({at}, {next(scattered)})"
                lists[name].append(f"F({next(member)}, {kind}, {number})")
    macros = {f"EACH_{name}(F)": " ".join(calls) for name, calls in lists.items()}
    return {**macros, "SCATTERED": next(scattered)}


def _alignment(operand: Operand) -> int:
    """Return a power of two that divides the address and the size of every element."""
    (_, dtype, offset, alignment, _), numbers, strides, leap = operand
    return gcd(alignment, ITEMSIZE[dtype] * gcd(offset, len(numbers), leap, *strides))


def _grid(work: Pass) -> Iterator[Loop]:
    """Yield the loops over groups, the fastest first. Their strides are those of an `Origin`."""
    (outer, inner, rest, height, width), span = work.tiling.lines, work.tiling.span
    jumps = [stride * width for stride in inner.strides]
    yield Loop(ceil_div(inner.size, width), (*jumps, 0, 0, width))
    jumps = [operand.strides[-1] * span + operand.leap for operand in work.sweep.operands]
    yield Loop(work.spans, (*jumps, 0, span, 0))
    jumps = [stride * height for stride in outer.strides]
    yield Loop(ceil_div(outer.size, height), (*jumps, height, 0, 0))
    for loop in reversed(rest):
        yield Loop(loop.size, (*loop.strides, 0, 0, 0))


@lru_cache(maxsize=256)
def _constant_buffer(content: bytes, context: Any) -> Any:
    cl = driver()
    return cl.Buffer(context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=content)


def _pack(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)


def _flat(loops: Sequence[Loop]) -> list[int]:
    return [number for loop in loops for number in (loop.size, *loop.strides)]
