"""Makes the cases of any layer from the axes of its operands and its formula for one head."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from math import prod
from typing import Any, NamedTuple

import numpy as np

import xscan
from xscan.bench import checks, data, peers
from xscan.bench.cases import Binder, Call, Case, Check
from xscan.bench.devices import Device, Index
from xscan.contract import Array

_SEQUENCES = 64
_TOKENS, _SETTLED = 1024, 128
"""The benchmark's states forget, so the last tokens can be checked from a window of the input."""


class Operand(NamedTuple):
    """How an operand is drawn."""

    distribution: str
    axes: str
    narrow: bool = False
    """Whether it has the case's type, rather than float32."""


@dataclass(frozen=True, kw_only=True)
class Work:
    """A call of a layer."""

    function: str
    axes: str
    """The order in which its sizes are given."""
    operands: Mapping[str, Operand]
    """The first is like `y`."""
    options: Mapping[str, Any] = field(default_factory=dict)
    state: Operand
    advance: Callable[..., tuple[Array, Array]]
    """From NumPy or torch, a state and a token of one head to `y` and the next state."""

    def plus(self, **operands: Operand) -> "Work":
        """Return the call with more operands, or others."""
        return replace(self, operands={**self.operands, **operands})

    def case(
        self,
        device: Device,
        name: str,
        sizes: tuple[int, ...],
        dtype: str,
        variant: str = "",
        others: Mapping[str, Binder] | None = None,
    ) -> Case:
        """Return the case of a sequence.

        Args:
            device: If it is small, the length is cut.
            name: Of the sizes.
            sizes: In the order of `axes`.
            dtype: Of the narrow operands.
            variant: Words between slashes. `packed`, `backward` and `time last` take effect here.
            others: The peers' calls, which get the operands by name.
        """
        words, operands = variant.split("/"), dict(self.operands)
        named, y = dict(zip(self.axes.split(), sizes, strict=True)), next(iter(operands.values()))
        while 64 * prod(named[axis] for axis in y.axes.split()) > device.memory:
            named["L"] //= 2
        if "packed" in words:
            named |= {"b": 1, "L": named["b"] * named["L"]}
            operands["cu_seqlens"] = Operand("offsets", "")
        ours = partial(partial, getattr(xscan, self.function), **self.options)
        calls = _by_name(list(operands), xscan=ours, **others or {})
        if trains := "backward" in words:
            operands["dy"], calls = y, {key: peers.backward(bind) for key, bind in calls.items()}
        return Case(
            function="/".join(filter(None, (self.function, dtype, variant))),
            label=f"{name} {tuple(named.values())}",
            inputs=partial(_drawn, device, operands, named, dtype, "time last" in words),
            calls=calls,
            expect=partial(self._check, device, operands),
            tolerance=checks.TOLERANCES[dtype],
            memory_bound=not trains,
            arrays="torch" if trains else "native",
        )

    def step(
        self, device: Device, sizes: tuple[int, ...], others: Mapping[str, Binder] | None = None
    ) -> list[Case]:
        """Return the cases of one token that updates its state in place: alone, and in a batch."""
        operands = {k: x._replace(axes=x.axes.replace(" L", "")) for k, x in self.operands.items()}
        operands["state"], dtype = self.state, usual_dtype(device)
        step = partial(getattr(xscan, f"{self.function}_step"), **self.options, inplace=True)

        def ours(state: Array, **token: Array) -> Call:
            return partial(step, **token, state=state.copy())

        calls = _by_name(list(operands), xscan=ours, **others or {})
        named = dict(zip(self.axes.split(), sizes, strict=True))
        return [
            Case(
                function=f"{self.function}_step/{dtype}",
                label=f"batch {batch} {sizes[2:]}",
                inputs=partial(_drawn, device, operands, named | {"b": batch}, dtype, False),
                calls=calls,
                expect=partial(self._check_step, device, operands),
                tolerance=checks.TOLERANCES[dtype],
                in_place=1,
            )
            for batch in (1, 128 if device.is_gpu and device.memory >= 1 << 32 else 16)
        ]

    def _check(self, device: Device, operands: Mapping[str, Operand], *arrays: Array) -> Check:
        """Check the last tokens of the last head: `y`, or with a `dy` the first gradient."""
        given, first = _last_head(device, operands, arrays), next(iter(operands))
        length = arrays[0].shape[1]
        starts, dy = given.pop("cu_seqlens", ()), given.pop("dy", None)
        xp = import_module("numpy" if dy is None else "torch")
        if dy is not None:
            given = {name: xp.tensor(x, requires_grad=name == first) for name, x in given.items()}
        outputs, state = [], None
        for t in range(-min(length, _TOKENS), 0):
            token = {name: x[t] if "L" in operands[name].axes else x for name, x in given.items()}
            output, state = self.advance(xp, None if length + t in starts else state, **token)
            outputs.append(output)
        expected = xp.stack(outputs)
        if dy is not None:
            expected = xp.autograd.grad(expected, given[first], xp.tensor(dy))[0].numpy()
        index, expected = _last(operands[first], arrays[0], _SETTLED), expected[-_SETTLED:]
        return lambda result, fetch: checks.relative_error([(fetch(result[0], index), expected)])

    def _check_step(self, device: Device, operands: Mapping[str, Operand], *arrays: Array) -> Check:
        expected, _ = self.advance(np, **_last_head(device, operands, arrays))
        index = _last(next(iter(operands.values())), arrays[0])
        return lambda result, fetch: checks.relative_error([(fetch(result[0], index), expected)])


def usual_dtype(device: Device) -> str:
    """Return the type that models use there."""
    return "float32" if device.name != "cuda" else "bfloat16" if data.HAS_BFLOAT16 else "float16"


def in_model(family: str, function: str) -> str:
    """Return the full name of a function of transformers."""
    return f"transformers.models.{family}.modeling_{family}:{function}"


def gated(xp: Any, y: Array, z: Array | None) -> Array:
    """Return `y * silu(z)`, if there is a `z`."""
    return y if z is None else y * z / (1 + xp.exp(-z))


def _by_name(names: list[str], **binders: Binder) -> dict[str, Binder]:
    def bound(bind: Binder, *arrays: Array) -> Call:
        return bind(**dict(zip(names, arrays, strict=True)))

    return {library: partial(bound, bind) for library, bind in binders.items()}


def _drawn(
    device: Device,
    operands: Mapping[str, Operand],
    sizes: Mapping[str, int],
    dtype: str,
    time_last: bool,
) -> list[Array]:
    def draw(name: str, operand: Operand) -> Array:
        if operand.distribution == "offsets":
            cuts = np.sort(np.random.default_rng(0).integers(0, sizes["L"], _SEQUENCES - 1))
            return device.upload(np.array([0, *cuts, sizes["L"]], np.int32))
        axes = operand.axes.split()
        laid = sorted(axes, key=lambda axis: time_last and axis == "L")
        shape = tuple(sizes[axis.removesuffix("-1")] - axis.endswith("-1") for axis in laid)
        stored = dtype if operand.narrow else "float32"
        x = data.random(device, operand.distribution, shape, stored, seed=name)
        return x if laid == axes else x.transpose(tuple(map(laid.index, axes)))

    return [draw(*each) for each in operands.items()]


def _last(operand: Operand, x: Array, tokens: int = _TOKENS) -> Index:
    """Return the index of the last row's last head, and of its last tokens."""
    sizes = zip(operand.axes.split(), x.shape, strict=False)
    return tuple(
        slice(max(size - tokens, 0), None) if axis == "L" else size - 1
        for axis, size in sizes
        if axis in "bLHGE"
    )


def _last_head(device: Device, operands: Mapping[str, Operand], arrays: Any) -> dict[str, Any]:
    return {
        name: device.fetch(x, _last(operand, x)).astype(np.float64)
        for (name, operand), x in zip(operands.items(), arrays, strict=True)
    }
