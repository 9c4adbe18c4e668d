"""Sends each call the shortest way that loses nothing: to the kernels, or through torch."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from itertools import zip_longest
from typing import Any

import torch

from xscan import dispatch
from xscan.contract import (
    Explanation,
    LayerProblem,
    Problem,
    Scalar,
    Spec,
    UnsupportedError,
)
from xscan.contract.direct import DirectPlan
from xscan.contract.once import lazy_property
from xscan.frontend.function import REGISTRY, Call
from xscan.interop.kernels import kernels_of, on_device
from xscan.interop.torch import operators
from xscan.interop.torch.autograd import TORCH, Eager, differentiably, needs_derivative
from xscan.interop.torch.memory import TorchDevice, memory_of
from xscan.interop.torch.private import private, probe
from xscan.operators import dtypes

_TRANSFORMING = "_C._are_functorch_transforms_active"


class TorchPlan:
    """Implements `xscan.contract.Plan`."""

    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.device, TorchDevice)
        self._problem, self._device, self._call = problem, problem.device, Call.of(problem)
        self._function = REGISTRY[problem.function]
        self._compiled = self._device.backend != "portable"
        specs = [each for each in problem.operands if isinstance(each, Spec)]
        specs += [
            spec for spec, given in zip(problem.results, problem.given, strict=False) if given
        ]
        self._addressed = self._compiled and all(spec.strides is not None for spec in specs)
        self._has_scalars = any(isinstance(each, Scalar) for each in problem.operands)
        self._unread = [slot for slot, each in enumerate(problem.operands) if each is None]
        self._eager: Eager | None = None
        self._smooth = any(spec.dtype in dtypes.INEXACT for spec in problem.results)
        self._transforming = probe(_TRANSFORMING)
        self._dispatch_modes = probe("_C._len_torch_dispatch_stack")
        self._jit_tracing = probe("_C._is_tracing")

    def __call__(self, operands: Sequence[Any], out: Sequence[Any]) -> Sequence[Any]:
        """Return the results."""
        derivative = self._smooth and needs_derivative((*operands, *out) if out else operands)
        if derivative and out:
            raise ValueError(
                "out and inplace cannot be used where a gradient is needed: "
                "drop them, or call under torch.no_grad()"
            )
        if self._addressed and not (
            self._transforming() or self._dispatch_modes() or self._jit_tracing()
        ):
            if not derivative:
                if out:  # So that autograd notices if it saved the old values.
                    torch.autograd.graph.increment_version([y for y in out if y is not None])
                return self._kernels(operands, out)
            if self._call:
                return self._eagerly(self._call, operands)
        transformed = derivative or private(_TRANSFORMING)()
        if self._call is None or not (self._compiled or transformed):
            return self._run_portable(operands, out)
        return self._through_torch(self._call, operands, out, transformed)

    def explain(self, operands: Sequence[Any], out: Sequence[Any]) -> Explanation:
        """Say what the same call would do, without doing it."""
        if self._addressed and (self._call or not (self._smooth and needs_derivative(operands))):
            with suppress(UnsupportedError):
                return self._strided.explain(operands, out)
        elif self._call and self._compiled:
            return Explanation(self._device.backend, 0, "", "settled once the tensors are real")
        return dispatch.load("portable").plan(self._problem).explain(operands, out)

    @lazy_property
    def _strided(self) -> DirectPlan:
        memory, kernels = memory_of(self._device.device), kernels_of(self._device.backend)
        return DirectPlan(on_device(self._problem, memory.ordinal), kernels, memory)

    @lazy_property
    def _kernels(self) -> Callable[..., Sequence[Any]]:
        try:
            return self._strided.__call__
        except UnsupportedError:
            return self._run_portable

    def _run_portable(self, operands: Sequence[Any], out: Sequence[Any] = ()) -> Sequence[Any]:
        # The portable plan is for one shape, so a compiled graph must be as well.
        for x in operands:
            if isinstance(x, torch.Tensor):
                list(map(int, x.shape))
        kind = self._device.device.type
        casting = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        with torch.autocast(kind, enabled=False) if casting else nullcontext():
            return self._function.portably(TORCH, self._problem, operands, out)

    def _eagerly(self, call: Call, operands: Sequence[Any]) -> Sequence[Any]:
        """Record a call on real tensors for autograd."""
        run, tensors = self._kernels, operands
        if self._has_scalars:
            call, tensors = self._on_tensors(call, operands)
            run = lambda _: self._kernels(operands)  # noqa: E731
        elif self._unread:
            tensors = self._read(operands)
        if (eager := self._eager) is None or eager.call.scalars != call.scalars:
            self._eager = eager = Eager(call)
        return eager.record(run, tensors)[: len(self._problem.results)]

    def _read(self, operands: Sequence[Any]) -> Sequence[Any]:
        """Leave out the scalars that nothing reads."""
        read = [*operands]
        for slot in self._unread:
            read[slot] = None
        return read

    def _on_tensors(self, call: Call, operands: Sequence[Any]) -> tuple[Call, Sequence[Any]]:
        read = self._read(operands)
        if not self._has_scalars:
            return call, read
        like = next(x for x in operands if isinstance(x, torch.Tensor))
        return call.on_arrays(read, lambda x: TORCH.full((), x.item(), x.dtype.name, like))

    def _through_torch(
        self, call: Call, operands: Sequence[Any], out: Sequence[Any], transformed: bool
    ) -> Sequence[Any]:
        call, tensors = self._on_tensors(call, operands)
        types = tuple(spec.dtype for spec in self._problem.results)
        if out and isinstance(self._problem, LayerProblem):
            if not transformed:
                return operators.step_in_place(call, types, tensors), out[1]
            if tensors[-1] is not None:
                raise ValueError("state_indices cannot be used under a transform of torch.func")
        if transformed:
            results = differentiably(call, tensors, len(types))
        else:
            results = operators.run(call, types, tensors)
        return [y if target is None else target.copy_(y) for y, target in zip_longest(results, out)]
