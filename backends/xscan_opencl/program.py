"""From a pass to the source of its kernel and the bytes of its arguments."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from xscan.contract import Loop
from xscan.contract.rounding import ceil_div
from xscan.operators import c
from xscan_opencl.device import Limits
from xscan_opencl.runtime import read
from xscan_opencl.schedule import Pass

_DIALECT = replace(c.OPENCL, decay={**c.OPENCL.decay, "float32": "decay({})"})
_RANK = 4
"""The fewest loops in a grid. Shorter ones are padded, so that they share a kernel."""


class Program(NamedTuple):
    """A pass's kernel, `sweep`, and its `Layout` argument."""

    source: str
    layout: bytes
    indirect: bool
    """Whether the layout is too large to pass by value, and must be put in a buffer."""


def program(step: Pass, limits: Limits) -> Program:
    """Write the kernel of a pass. It depends on no length."""
    sweep, tiling = step
    operator, tracks = sweep.operator, len(sweep.walks)
    loops = {"outer": tiling.lines.outer, "axis": sweep.axis, "inner": tiling.lines.inner}
    grid = [loop for loop in _grid(step) if loop.size > 1]
    grid += [Loop(1, (0,) * (tracks + 3))] * (_RANK - len(grid))
    sizes = (tiling.lines.block, tiling.span, sweep.shape[-1] - sweep.unreadable, sweep.first_seed)
    layout = pack([*_flat(list(loops.values())), *sizes, *_flat(grid)])
    indirect = len(layout) + 16 * tracks + c.parameter_bytes(operator) > limits.argument_bytes

    inputs = [
        (f"F({number}, {c.STORED[track.dtype]})", track.slot is not None)
        for number, (track, _, _) in enumerate(sweep.inputs)
    ]
    known = [
        f"F({name}, {number}, {stride})"
        for name, loop in loops.items()
        for number, stride in enumerate(loop.strides)
        if tiling.specialised and loop.size > 1 and abs(stride) <= 1
    ]
    macros = {
        **{name: int(value) for name, value in tiling.constants.items()},
        "CPU": int(limits.cpu),
        "GROUP": tiling.group_size,
        "SCANS": int(sweep.scans),
        "EXCLUSIVE": int(sweep.exclusive),
        "RANK": len(grid),
        "TRACKS": tracks,
        "FIRST_OUTPUT": len(sweep.inputs),
        "FIRST_SEED": len(sweep.inputs) + len(sweep.outputs),
        "EACH_STORED(F)": " ".join(call for call, stored in inputs if stored),
        "EACH_POSITION(F)": " ".join(call for call, stored in inputs if not stored),
        "EACH_KNOWN_STRIDE(F)": " ".join(known),
        "LAYOUT_ARGUMENT": "global const Layout* given" if indirect else "Layout given",
        "LAYOUT": "*given" if indirect else "given",
    }
    parts = (
        "".join(f"#define {name} {value}\n" for name, value in macros.items()),
        read("types.cl", "math.cl"),
        c.print_operator(operator, _DIALECT),
        read("layout.cl", "fold.cl", *tiling.files, "entry.cl"),
    )
    return Program("\n".join(parts), layout, indirect)


def pack(numbers: Sequence[int]) -> bytes:
    """Return the bytes of a struct of `long`s."""
    return struct.pack(f"{len(numbers)}q", *numbers)


def _grid(step: Pass) -> Iterator[Loop]:
    """Yield the loops over groups, the fastest first. Their strides are those of a `Corner`."""
    sweep, (outer, inner, rest, block, width), span = (
        step.sweep,
        step.tiling.lines,
        step.tiling.span,
    )
    jumps = [stride * width for stride in inner.strides]
    yield Loop(ceil_div(inner.size, width), (*jumps, 0, 0, width))
    jumps = [walk.strides[-1] * span + walk.leap for walk in sweep.walks]
    yield Loop(step.spans, (*jumps, 0, span, 0))
    jumps = [stride * block for stride in outer.strides]
    yield Loop(ceil_div(outer.size, block), (*jumps, block, 0, 0))
    for loop in reversed(rest):
        yield Loop(loop.size, (*loop.strides, 0, 0, 0))


def _flat(loops: Sequence[Loop]) -> list[int]:
    return [number for loop in loops for number in (loop.size, *loop.strides)]
