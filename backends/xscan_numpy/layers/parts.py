"""Gradients to which several tasks add. Each has a part of its own, and a last pass adds them up.

So the order of the sum is fixed. In a scope, the parts of `dB` are `dB parts`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from xscan.contract import element_strides
from xscan.contract.rounding import ceil_div
from xscan_numpy.ir import Type, Value, Variable
from xscan_numpy.layers.frame import Frame, Pass, Scope

_SUMS_OF_A_TASK = 1024


class Parts:
    """Declares the parts of some results."""

    def __init__(self, frame: Frame, specs: Mapping[str, Any], blocks: int) -> None:
        self._frame, self._specs, self._blocks = frame, specs, blocks
        self._sizes: dict[str, int] = {}

    def of_blocks(self, *names: str) -> None:
        """Give each block of a group a part to write whole. An only part is the result itself."""
        for name in names:
            spec, slot = self._specs[name], list(self._specs).index(name)
            if self._blocks == 1:
                self._frame.buffer(f"{name} parts", slot, spec.dtype, (0, *element_strides(spec)))
            else:
                self._frame.shared(f"{name} parts", (self._blocks, *spec.shape))
                self._sum(name, self._blocks * prod(spec.shape))

    def totals(self, name: str, shape: Sequence[int], strides: Sequence[int] = ()) -> None:
        """Declare float64 zeros to add to, which lie in memory as copies of the result would."""
        self._frame.shared(f"{name} parts", shape, "float64", strides, zeroed=True)
        self._sum(name, prod(shape))

    def added(self) -> Pass:
        """Return the pass that makes the results."""
        tasks = ceil_div(max(self._sizes.values(), default=0), _SUMS_OF_A_TASK)
        return Pass(_Add(tuple(self._sizes)), tasks, grain=64)

    def _sum(self, name: str, elements: int) -> None:
        size = self._sizes[name] = prod(self._specs[name].shape)
        self._frame.numbers(**{f"{name} size": size, f"{name} terms": elements // max(size, 1)})


@dataclass(frozen=True)
class _Add:
    """Each result is flat here, and its parts are a matrix with a row for each term."""

    names: tuple[str, ...]

    def __call__(self, s: Scope, number: Value) -> None:
        f, start = s.function, number * _SUMS_OF_A_TASK
        for name in self.names:
            size, one = s.number(f"{name} size"), f.word(1)
            out, parts = s[name].restrided(one), s[f"{name} parts"].restrided(size, one)
            stop = (start + _SUMS_OF_A_TASK).at_most(size)
            whole = (stop & -8).at_least(start)
            for first, last, lanes in (start, whole, 8), (whole, stop, 0):
                with f.loop(first, last, lanes or 1) as i:
                    running = Variable(f.constant(Type("float64", lanes), 0))
                    with f.loop(0, s.number(f"{name} terms")) as term:
                        running.set(running.get()[0] + parts[term, i].load(lanes, "float64"))
                    out[i].store(*running.get())
