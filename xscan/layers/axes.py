"""Functions whose operands are declared by named axes, which give the checks, shapes and `vmap`.

Some names mean the same in every layer: `b` is the batch, `L` the length, `rows` the number of
states, and `offsets` the length of `cu_seqlens`. An axis such as `W-1` is one shorter than `W`.
"""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xscan.contract import Array, Described, LayerProblem, Problem, Shape
from xscan.frontend.arguments import given, shape_of
from xscan.frontend.framework import Framework
from xscan.frontend.function import Arrays, Call, Function
from xscan.operators import dtypes

Axes: TypeAlias = tuple[str, ...]
Shapes: TypeAlias = Sequence[Shape | None]

INDICES = ("cu_seqlens", "state_indices")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NamedAxes(Function):
    """A layer over a sequence, its step, or its backward pass."""

    operands: Mapping[str, str]
    """The axes of each, in order: `"b L H P"`, or choices that differ in rank, `"H | H P"`."""
    optional: Collection[str]
    heads: Axes
    """The axis along which the layer is independent, then any whose size must divide that one's."""
    problem: type[LayerProblem]

    @abstractmethod
    def result_axes(self, axes: Mapping[str, Axes]) -> Sequence[Axes]:
        """Return the axes of each result, from those of the operands."""

    def named(self, operands: Sequence[Any]) -> dict[str, Any]:
        """Return the operands that are given, by name."""
        return {name: x for name, x in zip(self.operands, operands, strict=True) if x is not None}

    def axes(self, shapes: Shapes) -> dict[str, Axes]:
        """Return the axes of each operand that is given."""
        found = {}
        for name, shape in self.named(shapes).items():
            choices = {len(each.split()): each for each in self.operands[name].split("|")}
            if len(shape) not in choices:
                needed = " or ".join(map(_printed, map(str.split, choices.values())))
                raise ValueError(f"{name} has shape {shape}, but must be {needed}")
            found[name] = tuple(choices[len(shape)].split())
        return found

    def sizes(self, shapes: Shapes) -> dict[str, int]:
        """Return the size of each axis, as the first operand that has it gives it."""
        named = self.named(shapes)
        sizes: dict[str, int] = {}
        for name, axes in reversed(self.axes(shapes).items()):
            sizes.update(zip(axes, named[name], strict=True))
        if "state_indices" not in named:
            sizes["rows"] = sizes["offsets"] - 1 if "offsets" in sizes else sizes["b"]
        shorter = (axis for axis in " ".join(self.operands.values()).split() if "-" in axis)
        return sizes | {axis: sizes[axis.removesuffix("-1")] - 1 for axis in shorter}

    def checked_sizes(self, operands: Sequence[Described]) -> dict[str, int]:
        """Return the sizes, once the operands are seen to agree with the declaration."""
        for name, operand in zip(self.operands, operands, strict=True):
            if operand is not None or name not in self.optional:
                kind = "integers" if name in INDICES else "of a real float type"
                allowed = dtypes.INTEGERS if name in INDICES else dtypes.FLOATS
                if (dtype := given(operand, name).dtype) not in allowed:
                    raise TypeError(f"{name} has dtype {dtype}, but must be {kind}")
        shapes = [operand and shape_of(operand) for operand in operands]
        axes, sizes, heads = self.axes(shapes), self.sizes(shapes), self.heads[0]
        if "offsets" in sizes and (sizes["b"] != 1 or not sizes["offsets"]):
            raise ValueError(
                "cu_seqlens must start with 0 and needs a batch of 1, but has "
                f"{sizes['offsets']} offsets for a batch of {sizes['b']}"
            )
        for name, shape in self.named(shapes).items():
            if shape != (needed := tuple(sizes[axis] for axis in axes[name])):
                printed = _printed(axes[name])
                raise ValueError(f"{name} has shape {shape}, but must be {printed} = {needed}")
            for groups in set(axes[name]).intersection(self.heads[1:]):
                if not sizes[groups] or sizes[heads] % sizes[groups]:
                    raise ValueError(
                        f"{name} has {groups} = {sizes[groups]} groups, "
                        f"but they must divide {heads} = {sizes[heads]}"
                    )
        return sizes

    def check(self, problem: Problem, operands: Sequence[Any]) -> None:
        """Refuse offsets that do not split the length, and indices outside the pool."""
        assert isinstance(problem, LayerProblem)
        named, sizes = self.named(operands), dict(problem.axes)
        if "cu_seqlens" in named:
            check_offsets(np.asarray(named["cu_seqlens"]), sizes["L"])
        elif "state_indices" in named and sizes["b"]:
            last, rows = np.asarray(named["state_indices"]).max(), sizes["rows"]
            if last >= rows:
                raise ValueError(f"state_indices holds {last}, but state has only {rows} rows")

    def shapes(self, call: Call, operands: Shapes) -> Sequence[Shape]:
        """Return the shapes of the results."""
        sizes, results = self.sizes(operands), self.result_axes(self.axes(operands))
        return [tuple(sizes[axis] for axis in axes) for axes in results]

    def batch(self, on: Framework, call: Call, operands: Arrays, size: int) -> Sequence[Array]:
        """Join the mapped axis to the batch, or else to the heads, or else loop over it."""
        named = self.named(operands)
        axes = self.axes([x if x is None else x.shape[1:] for x in operands])
        results = self.result_axes(axes)
        varying = [*results, *(axes[name] for name, x in named.items() if x.shape[0] != 1)]
        choices = [self.heads] if "cu_seqlens" in named else [("b", "rows"), self.heads]
        fitting = [each for each in choices if all(set(each) & set(own) for own in varying)]
        if not fitting:
            rows = [x if x is None else on.stretch(x, size) for x in operands]
            each = [call(*(x if x is None else x[row] for x in rows)) for row in range(size)]
            return [on.xp.stack(alike) for alike in zip(*each, strict=True)]

        def place(own: Axes) -> int | None:
            return next((at for at, axis in enumerate(own) if axis in fitting[0]), None)

        def joined(name: str) -> Array:
            if (at := place(axes[name])) is None:
                return named[name][0]
            x = on.move(on.stretch(named[name], size), 0, at)
            return on.xp.reshape(x, (*x.shape[:at], size * x.shape[at + 1], *x.shape[at + 2 :]))

        def split(own: Axes, y: Array) -> Array:
            at = place(own) or 0
            shape = (*y.shape[:at], size, y.shape[at] // size, *y.shape[at + 1 :])
            return on.move(on.xp.reshape(y, shape), at, 0)

        inner = (joined(name) if name in named else None for name in self.operands)
        return list(map(split, results, call(*inner)))


def check_offsets(offsets: NDArray[Any], length: int) -> None:
    """Refuse values of `cu_seqlens` that do not split the length."""
    if offsets[0] != 0 or offsets[-1] != length or (offsets[1:] < offsets[:-1]).any():
        raise ValueError(f"cu_seqlens is {offsets}, but must rise from 0 to L = {length}")


def _printed(axes: Sequence[str]) -> str:
    return f"({', '.join(axes)}{',' * (len(axes) == 1)})"
