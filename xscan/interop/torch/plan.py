"""Sends each call the shortest way that loses nothing: to the kernels, or through torch."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch

from xscan import dispatch
from xscan.contract import Explanation, Plan, Problem, Spec, StridedPlan, UnsupportedError
from xscan.interop.calls import Call
from xscan.interop.gradients.composed import composed
from xscan.interop.kernels import kernels_of, on_device
from xscan.interop.torch import operators
from xscan.interop.torch.autograd import TORCH, Differentiable, needs_derivative
from xscan.interop.torch.memory import Place, TorchMemory
from xscan.interop.torch.private import private, probe
from xscan.operators import dtypes

_TRANSFORMING = "_C._are_functorch_transforms_active"


class TorchPlan:
    """Implements `xscan.contract.Plan`."""

    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.device, Place)
        self._problem, self._place, self._call = problem, problem.device, Call.of(problem)
        self._compiled = self._place.backend != "portable"
        specs = [each for each in problem.operands if isinstance(each, Spec)]
        specs += [
            spec for spec, given in zip(problem.results, problem.given, strict=False) if given
        ]
        self._addressed = self._compiled and all(spec.strides is not None for spec in specs)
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
            derivative or self._transforming() or self._dispatch_modes() or self._jit_tracing()
        ):
            if out:  # So that autograd notices if it saved the old values.
                torch.autograd.graph.increment_version(out[-1])
            return self._kernels(operands, out)
        transformed = derivative or private(_TRANSFORMING)()
        if self._call is None or not (self._compiled or transformed):
            return self._run_portable(operands, out)
        return self._through_torch(self._call, operands, out, transformed)

    def explain(self, operands: Sequence[Any], out: Sequence[Any]) -> Explanation:
        """Say what the same call would do, without doing it."""
        if self._addressed and (self._call or not (self._smooth and needs_derivative(operands))):
            return self._strided.explain(operands, out)
        if self._call and self._compiled:
            return Explanation(self._place.backend, 0, "", "settled once the tensors are real")
        return self._portable.explain(operands, out)

    @cached_property
    def _strided(self) -> Plan:
        memory = TorchMemory(self._place.device)
        problem = on_device(self._problem, memory.ordinal)
        return StridedPlan(problem, kernels_of(self._place.backend), memory)

    @cached_property
    def _kernels(self) -> Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]:
        try:
            return self._strided
        except UnsupportedError:
            if self._problem.function != "ssd_backward":
                raise
        return self._run_portable

    @cached_property
    def _portable(self) -> Plan:
        return dispatch.load("portable").plan(self._problem)

    def _run_portable(self, operands: Sequence[Any], out: Sequence[Any]) -> Sequence[Any]:
        if self._problem.function == "ssd_backward":
            return composed(TORCH, operands)
        # The portable plan is for one shape, so a compiled graph must be as well.
        for x in operands:
            if isinstance(x, torch.Tensor):
                list(map(int, x.shape))
        kind = self._place.device.type
        casting = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        with torch.autocast(kind, enabled=False) if casting else nullcontext():
            return self._portable(operands, out)

    def _through_torch(
        self, call: Call, operands: Sequence[Any], out: Sequence[Any], transformed: bool
    ) -> Sequence[Any]:
        like = next(x for x in operands if isinstance(x, torch.Tensor))
        tensors = [
            TORCH.full((), x.item(), x.dtype.name, like) if isinstance(x, np.generic) else x
            for x in operands
        ]
        if out and call.function == "ssd_step":
            if not transformed:
                return operators.step_in_place(call, tensors), out[1]
            if tensors[-1] is not None:
                raise ValueError("state_indices cannot be used under a transform of torch.func")
        results = (
            Differentiable.apply(call, *tensors) if transformed else operators.run(call, tensors)
        )
        return [*results[:-1], out[-1].copy_(results[-1])] if out else results
