"""One list of arrays for a layer's sequence, its step and its backward pass."""

import struct
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from xscan.contract import LayerProblem, Spec, element_strides
from xscan.contract.rounding import ceil_div
from xscan.operators import DType
from xscan.operators.dtypes import HALVES, ITEMSIZE
from xscan_cuda import compiler
from xscan_cuda.runtime import Device, Kernel

_FLOAT32_PARTS = 3
_PIECE = 8
_PARAMETER = "2048s"
"""Every kernel's layout: the passes of a launch share most of it, which is packed once."""
_STRIDES = struct.Struct("4q")


class Operands:
    """The members of a kernel's `Layer`. Those that a problem lacks have the type `absent`.

    They are the layer's own arrays, then `state`, `indices`, `dy`, `dresult`, `y` and `result`,
    then `dNAME` for each of its own and `dstate`, then a `Sequences` (packing.cuh), and last the
    `integers` and `reals`, in 64 bits each.
    """

    def __init__(
        self,
        problem: LayerProblem,
        integers: Sequence[int] = (),
        reals: Sequence[float] = (),
        real: DType | None = None,
    ) -> None:
        own = problem.names[: -4 if (backward := "dy" in problem.names) else -2]
        names = (*own, "state", "indices", "dy", "dresult", "y", "result")
        specs: list[Any] = [
            _with_time(spec) if spec and problem.lacks_length(slot) else spec
            for slot, spec in enumerate((*problem.operands, *problem.results))
        ]
        operands = dict(zip(names[: len(problem.operands)], specs, strict=False))
        gradients = {f"d{name}": operands[name] for name in (*own, "state")}
        made = [name for name, spec in gradients.items() if spec] if backward else names[-2:]
        buffers = operands | dict(zip(made, specs[len(operands) :], strict=True))
        every: dict[str, Spec | None] = dict.fromkeys([*names, *gradients]) | buffers
        self.specs = {name: spec for name, spec in every.items() if spec}
        self.addresses = itemgetter(*map(list(buffers).index, self.specs))
        self.strides = {
            name: (*(element_strides(spec) if spec else ()), 0, 0, 0, 0)[:4]
            for name, spec in every.items()
        }
        self.axes = axes = {"L": 1, **dict(problem.axes)}
        self.sequences, self.real = axes.get("rows", axes["b"]), real or problem.real
        self.packed = "cu_seqlens" in problem.names and "indices" in self.specs
        types = (f"  typedef {x.dtype if x else 'absent'} {name};\n" for name, x in every.items())
        self.types = f"struct Types {{\n{''.join(types)}}};\ntypedef {self.real} Real;\n"
        numbers = axes["b"], axes["L"], self.sequences, *integers, *reals
        gaps = self._between_addresses(struct.pack(f"{3 + len(integers)}q{len(reals)}d", *numbers))
        self.layout = "P".join(f"{len(gap)}s" for gap in gaps)
        self.members: list[Any] = [member for gap in gaps for member in (0, gap)][1:]
        """The values for `layout`, packed in advance, with a zero in the place of each address."""

    def _between_addresses(self, tail: bytes) -> list[bytes]:
        gaps = [b""]
        for name, strides in self.strides.items():
            if name in self.specs:
                gaps.append(b"")
            gaps[-1] += bytes(8 * (name not in self.specs)) + _STRIDES.pack(*strides)
        return [*gaps[:-1], gaps[-1] + tail]

    def kernel(
        self, name: str, file: str, device: Device, policy: Any, head: str = "", **constants: int
    ) -> Kernel:
        """Return a kernel, specialised to the arrays' types and by the rest."""
        head += "".join(f"constexpr int {key} = {value:d};\n" for key, value in constants.items())
        source = (
            f'#include "include/arrays.cuh"\n{self.types}{head}'
            f'{compiler.policy(policy)}#include "layers/{file}"\n'
        )
        block = {"threads": policy.threads, "shared_bytes": getattr(policy, "shared_bytes", 0)}
        return Kernel(source, name, device, layout=_PARAMETER, **block)

    def operand_type(self, *names: str) -> tuple[str, int]:
        """Return the type that tensor cores take these arrays in, and how many make one number."""
        dtype, *others = {self.specs[name].dtype for name in names}
        return (dtype, 1) if dtype in HALVES and not others else ("bfloat16", _FLOAT32_PARTS)

    def is_aligned(self, name: str, axis: int, elements: int) -> bool:
        """Return whether an array can be moved in vectors of this many elements along `axis`."""
        spec, strides = self.specs[name], self.strides[name]
        itemsize = ITEMSIZE[spec.dtype]
        size = min(elements * itemsize, 16)
        others = (stride for other, stride in enumerate(strides) if other != axis)
        return (
            strides[axis] == 1
            and spec.alignment >= size
            and all(stride * itemsize % size == 0 for stride in others)
        )

    def is_by_time(self, name: str, other: int = 3) -> bool:
        """Return whether an array's tokens are closer together than the places of another axis."""
        return 0 < abs(self.strides[name][1]) < abs(self.strides[name][other])

    def describe(self, name: str, *, may_transpose: bool = True) -> str:
        """Return an array's `Layout`, as include/copies.cuh takes it."""
        by_time = may_transpose and self.is_by_time(name)
        axis, spec = 1 if by_time else 3, self.specs.get(name)
        starts_anywhere = by_time and "indices" in self.specs
        aligned = spec and self.is_aligned(name, axis, _PIECE) and not starts_anywhere
        flags = {
            "BY_TIME": by_time,
            "CONTIGUOUS": self.strides[name][axis] == 1,
            "ALIGNED": aligned,
            "WHOLE": spec and aligned and spec.shape[axis] % _PIECE == 0,
        }
        values = ", ".join(f"{flag} = {bool(value):d}" for flag, value in flags.items())
        return f"  struct {name} {{ static constexpr bool {values}; }};\n"

    def pieces(self, size: int) -> int:
        """Return how many numbers `Sequences` gives to pieces of this many tokens."""
        if self.packed and self.sequences:
            return self.axes["L"] // size + self.sequences
        return self.sequences * max(ceil_div(self.axes["L"], size), 1)


def _with_time(spec: Any) -> Any:
    """Give a step's array a length of one."""
    (batch, *shape), (stride, *strides) = spec.shape, spec.strides
    return spec._replace(shape=(batch, 1, *shape), strides=(stride, 0, *strides))
