"""Runs a problem inside an XLA program: a callback that launches kernels on XLA's own buffers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from xscan import dispatch
from xscan.contract import Explanation, Launch, Problem, Scalar, Spec, UnsupportedError
from xscan.contract.once import delaying_fork
from xscan.contract.strided import dense, schedule
from xscan.frontend.function import REGISTRY
from xscan.interop.jax.framework import JAX
from xscan.interop.kernels import backend_for, kernels_of, on_device

try:
    from jax.experimental.buffer_callback import buffer_callback
except ImportError:  # It is experimental, so a JAX without it gets the portable backend.
    buffer_callback = None


@dataclass(frozen=True, repr=False)
class Task:
    """A problem with the values of its scalars: all of a call that is not an array."""

    problem: Problem
    scalars: tuple[bytes, ...] = ()

    def __repr__(self) -> str:
        return self.problem.function

    def operands(self, arrays: Sequence[Any]) -> list[Any]:
        """Put the arrays in their places among the scalars and `None`s."""
        remaining, scalars = iter(arrays), iter(self.scalars)
        return [
            np.frombuffer(next(scalars), each.dtype)[0]
            if isinstance(each, Scalar)
            else each and next(remaining)
            for each in self.problem.operands
        ]


def portably(*arrays: Any, task: Task) -> Sequence[Any]:
    """Compute a task in JAX's own operations."""
    return REGISTRY[task.problem.function].portably(JAX, task.problem, task.operands(arrays))


def with_kernels(platform: str, *arrays: Any, task: Task) -> Sequence[Any]:
    """Compute a task with the kernels for `cpu` or `cuda`, if there are any."""
    problem, gpu = task.problem, platform == "cuda"
    planned = _launch(problem, platform, 0 if gpu else None)
    if planned is None:
        return portably(*arrays, task=task)
    address = _on_gpu if gpu else _on_host

    def callback(context: Any, outputs: Sequence[Any], *inputs: Any) -> None:
        launch = _launch(problem, platform, outputs[0].__dlpack_device__()[1]) if gpu else planned
        if launch is None or launch.scratch_bytes > planned.scratch_bytes:
            raise RuntimeError("under JAX, xscan needs all the GPUs to be of one model")
        *results, spare = map(address, outputs)
        buffers = [*task.operands(list(map(address, inputs))), *results]
        scratch = spare if launch.scratch_bytes else None
        if gpu:
            launch(buffers, context.stream, scratch)
        else:
            # The frontend cannot look into a tracer.
            REGISTRY[problem.function].check(problem, task.operands(inputs))
            launch(buffers, None, scratch)

    types = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in problem.results]
    types.append(jax.ShapeDtypeStruct((planned.scratch_bytes,), np.uint8))
    results: Sequence[Any] = buffer_callback(callback, types)(*arrays)
    return results[:-1]


def explain(problem: Problem, platform: str) -> Explanation:
    """Say how a problem would run. XLA may lay out or materialise operands as it sees fit."""
    launch = _launch(problem, platform, 0 if platform == "cuda" else None)
    if launch is None:
        return dispatch.load("portable").plan(problem).explain((), ())
    return Explanation(
        backend_for(platform), 0, launch.source, launch.schedule, launch.scratch_bytes
    )


@lru_cache(maxsize=1024)
@delaying_fork()
def _launch(problem: Problem, platform: str, ordinal: int | None) -> Launch | None:
    """Schedule a problem on row-major buffers, or return `None` if it is not for the kernels."""
    backend = backend_for(platform) if buffer_callback else "portable"
    if backend == "portable" or all(0 in spec.shape for spec in problem.results):
        return None
    problem = replace(
        problem,
        operands=tuple(dense(x) if isinstance(x, Spec) else x for x in problem.operands),
        results=tuple(map(dense, problem.results)),
    )
    try:
        return schedule(kernels_of(backend), on_device(problem, ordinal))
    except UnsupportedError:
        return None


def _on_host(buffer: Any) -> int:
    return np.asarray(buffer).ctypes.data


def _on_gpu(buffer: Any) -> int:
    return int(buffer.__cuda_array_interface__["data"][0])
