"""One list of arrays for a layer's sequence, its step and its backward pass."""

import struct
from collections.abc import Collection, Sequence
from typing import Any

from xscan.contract import LayerProblem, Spec
from xscan.contract.rounding import ceil_div
from xscan_cuda.layers.launch import Arrays


class Operands(Arrays):
    """The members of a kernel's `Layer`. Those that a problem lacks have the type `absent`.

    They are the layer's own arrays, then `state`, `indices`, `dy`, `dresult`, `y` and `result`,
    then `dNAME` for each of its own and `dstate`, then a `Sequences` (packing.cuh), and last the
    `integers` and `reals`, in 64 bits each.
    """

    def __init__(
        self,
        problem: LayerProblem,
        per_token: Collection[str],
        integers: Sequence[int] = (),
        reals: Sequence[float] = (),
    ) -> None:
        """`per_token` names the arrays that a step is given without their length of one."""
        own = problem.names[: -4 if (backward := "dy" in problem.names) else -2]
        names = (*own, "state", "indices", "dy", "dresult", "y", "result")
        operands: dict[str, Any] = dict(zip(names, problem.operands, strict=False))
        gradients = {f"d{name}": operands[name] for name in (*own, "state")}
        results = dict.fromkeys([*names[len(operands) :], *gradients])
        made = [name for name, spec in gradients.items() if spec] if backward else names[-2:]
        results.update(zip(made, problem.results, strict=True))
        if problem.step:
            operands |= {name: with_time(spec) for name in per_token if (spec := operands[name])}
            results["y"] = with_time(problem.results[0])
        self.sizes = sizes = {"L": 1, **dict(problem.axes)}
        self.sequences, self.real = sizes.get("rows", sizes["b"]), problem.real
        self.packed = "cu_seqlens" in problem.names and operands["indices"] is not None
        numbers = sizes["b"], sizes["L"], self.sequences, *integers, *reals
        tail = struct.pack(f"{3 + len(integers)}q{len(reals)}d", *numbers)
        super().__init__(operands, results, tail)
        self.types += f"typedef {self.real} Real;\n"

    def pieces(self, size: int) -> int:
        """Return how many numbers `Sequences` gives to pieces of this many tokens."""
        if self.packed and self.sequences:
            return self.sizes["L"] // size + self.sequences
        return self.sequences * max(ceil_div(self.sizes["L"], size), 1)


def with_time(spec: Spec) -> Spec:
    """Give a step's array a length of one."""
    assert spec.strides is not None
    (batch, *shape), (stride, *strides) = spec.shape, spec.strides
    return spec._replace(shape=(batch, 1, *shape), strides=(stride, 0, *strides))
