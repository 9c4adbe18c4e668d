"""The shared rules for gradients and batching, as an `autograd.Function`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import array_api_compat.torch
import torch
from torch.autograd import forward_ad

from xscan.contract import Spec
from xscan.frontend.calls import under_dynamo, watcher
from xscan.frontend.framework import Framework, Pullback
from xscan.frontend.function import Call, Point
from xscan.interop import gradients
from xscan.interop.torch.memory import NAMES, TYPES, sketch
from xscan.interop.torch.private import private
from xscan.interop.torch.replay import Replays
from xscan.operators import DType

_Tensor = torch.Tensor
_Run = Callable[[Sequence[Any]], Sequence[Any]]


class _Torch(Framework):
    xp = array_api_compat.torch

    def device(self, x: Any) -> Any:
        return x.device

    def pullback(self, function: Callable[..., Sequence[Any]], primals: Sequence[Any]) -> Pullback:
        # A tensor saved under a transform that has ended must not be wrapped by another.
        plain = map(private("_C._functorch.unwrap_if_dead"), primals)
        _, adjoint = torch.func.vjp(lambda *each: tuple(function(*each)), *plain)
        return lambda cotangents: _conjugates(adjoint(_conjugates(cotangents)))

    def sigmoid(self, x: Any) -> Any:
        return torch.sigmoid(x)

    def softplus(self, x: Any) -> Any:
        # Past this threshold softplus is the identity in float64 too.
        return torch.nn.functional.softplus(x, threshold=40)

    def silu(self, x: Any) -> Any:
        return torch.nn.functional.silu(x)

    def silu_backward(self, g: Any, x: Any) -> Any:
        if torch.is_grad_enabled() or _in_forward_mode():
            return super().silu_backward(g, x)
        return torch.ops.aten.silu_backward(g, x)  # One kernel, which has no derivative.

    def divide(self, x: Any, count: int) -> Any:
        return _step(lambda x: x / count, x)  # torch holds the number in float32 or wider.

    def dtype(self, x: Any) -> DType:
        return NAMES[x.dtype]

    def cast(self, x: Any, dtype: DType) -> Any:
        return x if x.dtype is TYPES[dtype] else _step(lambda x: x.to(TYPES[dtype]), x)


TORCH = _Torch()


def _step(compute: Callable[[Any], Any], x: Any) -> Any:
    """Return `compute(x)`, a new tensor, as a step that a replay of the rule may repeat.

    `compute` outlives the call, so it must hold no tensor.
    """
    if under_dynamo() or (watch := watcher.get()) is None:
        return compute(x)
    return watch(lambda operands, _: (compute(*operands),), (x,), ())[0]


def needs_derivative(operands: Sequence[Any]) -> bool:
    """Return whether reverse or forward mode is following any of the operands."""
    for x in operands:
        if x is not None and isinstance(x, _Tensor) and x.requires_grad:
            if torch.is_grad_enabled():
                return True
            break
    # The level only saves asking each tensor.
    if getattr(forward_ad, "_current_level", 0) < 0 or not private("_C._is_fwd_grad_enabled")():
        return False
    return any(isinstance(x, _Tensor) and _has_tangent(x) for x in operands)


def _in_forward_mode() -> bool:
    return getattr(forward_ad, "_current_level", 0) >= 0


def _has_tangent(x: Any) -> bool:
    # A batched tensor cannot be asked. Its contents are, once `vmap` has taken it apart.
    tests = "_C._functorch.is_batchedtensor", "_C._functorch.is_legacy_batchedtensor"
    batched = any(private(test)(x) for test in tests)
    return not batched and forward_ad.unpack_dual(x).tangent is not None


class _Rules(torch.autograd.Function):  # type: ignore[misc]
    """Reverse and forward mode of any `Call`. The first argument is not an operand."""

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        """Apply the rule. torch's gradients of complex numbers are the conjugates of the rule's."""
        saved, wanted = ctx.saved_tensors, ctx.needs_input_grad

        def rule() -> tuple[Any, ...]:
            if all(g is None for g in cotangents):
                return (None,) * len(wanted)
            point = _point(ctx, saved, wanted[1:])
            return None, *_conjugates(gradients.backward(point, _conjugates(cotangents)))

        replays = ctx.kept.replays
        if replays is None or torch.is_grad_enabled() or _in_forward_mode() or under_dynamo():
            return rule()
        key, tensors = wanted, (*saved, *cotangents)
        for x in tensors:
            key += (x if x is None else sketch(x),)
        return tuple(replays(key, tensors, rule))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        """Apply the rule's transpose."""
        if ctx.kept.saved is None:
            return (None,) * len(ctx.kept.results)
        # torch turns forward mode off in here, which would make an outer `jvp` see zeros.
        with private("autograd.forward_ad._set_fwd_grad_enabled")(True):
            saved = [_without_tangent(x) for x in ctx.saved_tensors]
            point = _point(ctx, saved, [tangent is not None for tangent in tangents])
            moving = [tangent for tangent in tangents if tangent is not None]
            return tuple(gradients.forward(point, moving, ctx.kept.results))


class Differentiable(_Rules):
    """Any `Call`, under autograd and under every transform of `torch.func`."""

    @staticmethod
    def forward(call: Call, *operands: Any) -> tuple[Any, ...]:
        """Run the call. Nothing follows the operands here, so this does not come back."""
        return tuple(call(*operands))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        """Keep what the rule reads."""
        _Kept.of(inputs[0], inputs[1:], output).save(ctx, inputs[1:], output)

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], call: Call, *operands: Any) -> tuple[Any, ...]:
        """Make one call of all."""
        results = tuple(call.mapped(TORCH, operands, axes[1:]))
        return results, (0,) * len(results)


class _Eager(_Rules):
    """Outside `torch.func`. torch inspects a signature at each call if there is `setup_context`."""

    @staticmethod
    def forward(ctx: Any, job: "tuple[Eager, _Run]", *operands: Any) -> tuple[Any, ...]:
        """Run the call, and keep what the rule reads."""
        eager, run = job
        output = tuple(run(operands))
        if (kept := eager.kept) is None:
            eager.kept = kept = _Kept.of(eager.call, operands, output, Replays())
        kept.save(ctx, operands, output)
        return output


_apply = super(torch.autograd.Function, _Eager).apply
"""`Function.apply` itself only sees to the transforms of `torch.func`, and then calls this."""


class Eager:
    """Records a `Call` for autograd, each time on real tensors of the same shapes and layouts."""

    def __init__(self, call: Call) -> None:
        self.call = noting = call.function.differentiated(call)
        self.kept: _Kept | None = None
        self._noting: _Run | None = None
        if noting is not call:
            forward = Replays()
            self._noting = lambda operands: forward((), operands, lambda: noting(*operands))

    def record(self, run: _Run, operands: Sequence[Any]) -> Sequence[Any]:
        """Return the results, and then any notes. `run` gives the results alone."""
        results: Sequence[Any] = _apply((self, self._noting or run), *operands)
        return results


class _Kept(NamedTuple):
    """What the rule needs of a call, which is the same for tensors of the same shapes and types."""

    call: Call
    specs: Sequence[Spec | None]
    results: Sequence[Any]
    exact: Sequence[int]
    """The results that have no derivative."""
    saved: Sequence[int] | None
    """Which of the operands and results the rule reads. `None` if all results are exact."""
    replays: Replays | None

    @classmethod
    def of(cls, call: Call, operands: Any, output: Any, replays: Replays | None = None) -> "_Kept":
        exact = [n for n, y in enumerate(output) if not (y.is_floating_point() or y.is_complex())]
        saved = None
        if len(exact) < len(output):
            read, results = call.function.needed(call, operands, output)
            saved = [n for n, x in enumerate((*read, *results)) if x is not None]
        return cls(call, _specs(operands), _specs(output), exact, saved, replays)

    def save(self, ctx: Any, operands: Sequence[Any], output: Sequence[Any]) -> None:
        ctx.kept = self
        if self.exact:
            ctx.mark_non_differentiable(*[output[number] for number in self.exact])
        if self.saved:
            tensors = [*map((*operands, *output).__getitem__, self.saved)]
            ctx.save_for_backward(*tensors)
            if self.replays is None or _in_forward_mode():
                ctx.save_for_forward(*tensors)
        if self.saved is not None:
            ctx.set_materialize_grads(False)


def differentiably(call: Call, operands: Sequence[Any], count: int) -> Sequence[Any]:
    """Return the `count` results of a call, with all that follows its operands following them."""
    results: Sequence[Any] = Differentiable.apply(call.function.differentiated(call), *operands)
    return results[:count]


def _without_tangent(x: Any) -> Any:
    return forward_ad.unpack_dual(x).primal if _has_tangent(x) else x


def _point(ctx: Any, saved: Sequence[Any], wanted: Sequence[bool]) -> Point:
    call, specs, results, _, places, _ = ctx.kept
    tensors = [None] * (len(specs) + len(results))
    for place, x in zip(places, saved, strict=True):
        tensors[place] = x
    return Point(TORCH, call, tensors[: len(specs)], tensors[len(specs) :], specs, wanted)


def _specs(tensors: Sequence[Any]) -> list[Spec | None]:
    return [None if x is None else Spec(tuple(x.shape), NAMES[x.dtype]) for x in tensors]


def _conjugates(tensors: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        [_step(torch.conj_physical, x) if x is not None and x.is_complex() else x for x in tensors]
    )
