"""From a pass to the source of its kernel and the bytes of its arguments."""

import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import count
from math import gcd
from typing import Any

from xscan.contract import Accessor, Array, Loop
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
_NONE = c.pack_parameters([])
_STATE = re.compile(r"^typedef .* State;$", re.MULTILINE)
_RANK = 4
"""The fewest loops in a grid. Shorter ones are padded, so that they share a kernel."""
_FEW_OPERANDS = 4
"""Up to this many have a cursor each, so that their kernel serves more layouts."""


def step(
    work: Pass,
    parameters: Sequence[int],
    limits: Limits,
    tables: Mapping[str, Accessor] = {},
    numbers: Mapping[str, int] = {},
) -> Step:
    """Return the launch of a pass, with all that is the same at every call worked out.

    The kernel gets any `tables` and `numbers` as arguments, and reads them by their names.
    """
    sweep, tiling = work
    accessors = [operand.accessor for operand in sweep.operands] + list(tables.values())
    slots = [accessor.slot for accessor in accessors if accessor.slot is not None]
    cursors = _cursors(sweep)
    leaders = [cursors.index(cursor) for cursor in range(max(cursors) + 1)]
    whole = {"outer": tiling.lines.outer, "axis": sweep.axis, "inner": tiling.lines.inner}
    loops = {name: Loop(n, tuple(own[at] for at in leaders)) for name, (n, own) in whole.items()}
    grid = [loop for loop in _grid(work, leaders) if loop.size > 1]
    grid += [Loop(1, (0,) * (len(leaders) + 3))] * (_RANK - len(grid))
    sizes = (tiling.lines.height, tiling.span, sweep.shape[-1] - sweep.unreadable, sweep.first_seed)
    places = [*numbers.values()]
    places += [at for each in sweep.operands if not each.dense for at in each.numbers]
    tail = _pack([*places, *_flat(loops.values()), *sizes, work.shares, *_flat(grid)])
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
        given = _constant_buffer(layout, arrays[slots[-1]].context) if indirect else layout
        scalars = c.pack_parameters([arrays[at] for at in parameters]) if parameters else _NONE
        return [*buffers, scalars, given]

    known = [
        f"F({name}, {cursor}, {stride})"
        for name, loop in loops.items()
        if tiling.specialised and loop.size > 1
        for cursor, stride in enumerate(loop.strides)
        if abs(stride) in (0, len(sweep.operands[leaders[cursor]].numbers))
    ]
    macros = {
        **{name: int(value) for name, value in tiling.constants.items()},
        "CPU": int(limits.cpu),
        "GROUP": tiling.group_size,
        "SCANS": int(sweep.scans),
        "EXCLUSIVE": int(sweep.exclusive),
        "RANK": len(grid),
        "CURSORS": len(leaders),
        "PLACES": len(accessors) + len(places),
        **_operand_lists(sweep, cursors, tables, len(accessors) + len(numbers)),
        **{name: f"buffers.array{at}" for at, name in enumerate(tables, len(cursors))},
        **{name: f"buffers.places.of[{at}]" for at, name in enumerate(numbers, len(accessors))},
        "SHARE": "uint" if work.shares < 1 << 32 else "ulong",
        "EACH_KNOWN_STRIDE(F)": " ".join(known),
        "INDIRECT": int(indirect),
    }
    operator = c.print_operator(sweep.operator, _DIALECT)
    if "bool" in sweep.operator.state and len(set(sweep.operator.state)) > 1:
        # NVIDIA's compiler keeps a struct in memory if a flag in it is followed by padding.
        operator = _STATE.sub(lambda line: line[0].replace("u8 m", "u32 m"), operator, count=1)
    source = f'{defines(macros)}#include "include/math.h"\n{operator}#include "{tiling.file}"\n'
    return Step(Kernel(source, "sweep", tiling.group_size), work.groups, arguments)


def _cursors(sweep: Sweep) -> list[int]:
    """Return the running offset that each operand uses. Arrays that move alike may share one."""
    few, numbered = len(sweep.operands) <= _FEW_OPERANDS, dict[object, int]()
    motions = (
        at if few or accessor.slot is None else (strides, leap)
        for at, (accessor, _, strides, leap) in enumerate(sweep.operands)
    )
    return [numbered.setdefault(motion, len(numbered)) for motion in motions]


def _operand_lists(
    sweep: Sweep, cursors: Sequence[int], tables: Mapping[str, Accessor], first_place: int
) -> dict[str, str]:
    """Return the macros that operands.h describes."""
    kinds = {"STORED": sweep.inputs, "RESULT": sweep.outputs, "CARRIED": sweep.seeds}
    lists: dict[str, list[str]] = {name: [] for name in (*kinds, "ARRAY", "POSITION")}
    numbered, places = enumerate(cursors), count(first_place)
    for name, operands in kinds.items():
        members = count()
        for operand, (at, cursor) in zip(operands, numbered, strict=False):
            if operand.accessor.slot is None:
                lists["POSITION"].append(f"F({next(members)}, {at}, {cursor})")
                continue
            kind, dense = c.STORED[operand.accessor.dtype], operand.dense
            lists["ARRAY"].append(f"F({at}, {kind}, {len(operand.numbers)}, {_alignment(operand)})")
            for offset in operand.numbers:
                form, place = ("DENSE", offset) if dense else ("SPARSE", next(places))
                lists[name].append(f"F({next(members)}, {kind}, {form}({at}, {cursor}, {place}))")
    for at, table in enumerate(tables.values(), len(cursors)):
        lists["ARRAY"].append(f"F({at}, {c.STORED[table.dtype]}, 1, {ITEMSIZE[table.dtype]})")
    return {f"EACH_{name}(F)": " ".join(calls) for name, calls in lists.items()}


def _alignment(operand: Operand) -> int:
    """Return a power of two that divides the address and the size of every element."""
    (_, dtype, offset, alignment, _), numbers, strides, leap = operand
    return gcd(alignment, ITEMSIZE[dtype] * gcd(offset, len(numbers), leap, *strides))


def _grid(work: Pass, leaders: Sequence[int]) -> Iterator[Loop]:
    """Yield the loops over shares, the fastest first. Their strides are those of an `Origin`."""
    (outer, inner, rest, height, width), span = work.tiling.lines, work.tiling.span
    jumps = [inner.strides[at] * width for at in leaders]
    yield Loop(ceil_div(inner.size, width), (*jumps, 0, 0, width))
    operands = work.sweep.operands
    jumps = [operands[at].strides[-1] * span + operands[at].leap for at in leaders]
    yield Loop(work.spans, (*jumps, 0, span, 0))
    jumps = [outer.strides[at] * height for at in leaders]
    yield Loop(ceil_div(outer.size, height), (*jumps, height, 0, 0))
    for loop in reversed(rest):
        yield Loop(loop.size, (*(loop.strides[at] for at in leaders), 0, 0, 0))


@lru_cache(maxsize=256)
def _constant_buffer(content: bytes, context: Any) -> Any:
    cl = driver()
    return cl.Buffer(context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=content)


def _pack(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"{len(numbers)}q", *numbers)


def _flat(loops: Iterable[Loop]) -> list[int]:
    return [number for loop in loops for number in (loop.size, *loop.strides)]
