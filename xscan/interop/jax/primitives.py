"""Two JAX primitives: `xscan` solves a problem, and `xscan_tangent` is its derivative.

The derivative is linear in the tangents, so reverse mode asks only for its transpose: the shared
rule. Forward mode evaluates it, by transposing that rule back.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from xscan.contract import Spec
from xscan.frontend.function import Call, Point
from xscan.interop import gradients
from xscan.interop.jax.framework import JAX, varying_alike
from xscan.interop.jax.lowering import Task, portably, with_kernels
from xscan.operators import dtypes

_solve, _tangent = Primitive("xscan"), Primitive("xscan_tangent")
_solve.multiple_results = _tangent.multiple_results = True


def solve(task: Task, arrays: Sequence[Any]) -> Sequence[Any]:
    """Return the results of a task."""
    results: Sequence[Any] = _solve.bind(*varying_alike(list(map(_whole, arrays))), task=task)
    return results


def _whole(x: Any) -> Any:
    """Gather an array whose type says that it is split among devices."""
    sharding = jax.typeof(x).sharding
    return jax.sharding.reshard(x, sharding.update(spec=jax.P())) if any(sharding.spec) else x


def _result_types(*avals: Any, task: Task, **_: Any) -> list[Any]:
    """Results are not split among devices, but differ between shards as the operands do."""
    whole = jax.NamedSharding(avals[-1].sharding.mesh, jax.P())
    return [
        avals[-1].update(shape=shape, dtype=jnp.dtype(dtype), weak_type=False, sharding=whole)
        for shape, dtype, *_ in task.problem.results
    ]


@partial(jax.jit, static_argnums=0)
def _program(task: Task, *arrays: Any) -> Sequence[Any]:
    return solve(task, arrays)


def _solve_now(*arrays: Any, task: Task) -> Sequence[Any]:
    with jax.disable_jit(False):
        results: Sequence[Any] = _program(task, *arrays)
    return results


def _jvp_of(function: Callable[..., Any], primals: Any, tangents: Any, **params: Any) -> Any:
    """Differentiate a primitive by way of a function that computes the same."""
    moving = [type(tangent) is not ad.Zero for tangent in tangents]

    def varied(*values: Any) -> list[Any]:
        remaining = iter(values)
        arguments = (next(remaining) if m else x for x, m in zip(primals, moving, strict=True))
        return list(function(*arguments, **params))

    return jax.jvp(varied, _chosen(primals, moving), _chosen(tangents, moving))


def _vmap_of(function: Callable[..., Any], arrays: Any, axes: Any, **params: Any) -> Any:
    """Batch a primitive likewise."""
    results = jax.vmap(partial(function, **params), tuple(axes))(*arrays)
    return results, [0] * len(results)


def _chosen(values: Sequence[Any], choice: Sequence[bool]) -> list[Any]:
    return [value for value, chosen in zip(values, choice, strict=True) if chosen]


def _call(task: Task, arrays: Sequence[Any]) -> tuple[Call, Sequence[Any]]:
    """Return a task's call, and something of each array in its place among the call's operands."""
    call: Call = task.problem.call
    return call.on_arrays(task.operands(arrays), jnp.asarray)


def _solve_vmap(arrays: Any, axes: Any, *, task: Task) -> Any:
    if Call.of(task.problem) is None:
        return _vmap_of(portably, arrays, axes, task=task)
    call, operands = _call(task, list(map(jnp.asarray, arrays)))
    results = call.mapped(JAX, operands, _call(task, axes)[1])
    return results, [0] * len(results)


def _solve_jvp(arrays: Any, tangents: Any, *, task: Task) -> Any:
    if Call.of(task.problem) is None:
        return _jvp_of(portably, arrays, tangents, task=task)
    (call, operands), (_, moved) = _call(task, arrays), _call(task, tangents)
    if (noting := call.function.differentiated(call)) is not call:
        count = len(task.problem.results)
        return _jvp_of(lambda *each: noting(*_call(task, each)[1])[:count], arrays, tangents)
    results = solve(task, arrays)
    wanted = [
        t is not None and type(t) is not ad.Zero and t.dtype != jax.dtypes.float0 for t in moved
    ]
    zeros = [ad.Zero(jax.typeof(y).to_tangent_aval()) for y in results]
    if not any(_smooth(task)) or not any(wanted):
        return results, zeros
    operands, outputs = call.function.needed(call, operands, results)
    kept = tuple(x is not None for x in (*operands, *outputs))
    arguments = _chosen((*operands, *outputs), kept) + _chosen(moved, wanted)
    found = iter(_tangent.bind(*arguments, task=task, kept=kept, wanted=tuple(wanted)))
    return results, [
        next(found) if s else zero for s, zero in zip(_smooth(task), zeros, strict=True)
    ]


def _smooth(task: Task) -> list[bool]:
    """Say which results have tangents. `xscan_tangent` gives only those."""
    return [spec.dtype in dtypes.INEXACT for spec in task.problem.results]


def _point(arguments: Any, task: Task, kept: Sequence[bool], wanted: Sequence[bool]) -> Point:
    """Unpack the arguments of `xscan_tangent`: what the rule reads, and then the tangents."""
    remaining, specs = iter(arguments), [x for x in task.problem.operands if isinstance(x, Spec)]
    call, placed = _call(task, specs)
    saved = [jnp.asarray(next(remaining)) if present else None for present in kept]
    return Point(JAX, call, saved[: len(wanted)], saved[len(wanted) :], placed, wanted)


def _tangent_forward(*arguments: Any, task: Task, kept: Any, wanted: Any) -> Sequence[Any]:
    point, tangents = _point(arguments, task, kept, wanted), arguments[sum(kept) :]
    found = gradients.forward(point, list(map(jnp.asarray, tangents)), task.problem.results)
    return _chosen(found, _smooth(task))


def _tangent_types(*avals: Any, task: Task, **_: Any) -> list[Any]:
    return _chosen(_result_types(*avals, task=task), _smooth(task))


def _tangent_transpose(cotangents: Any, *arguments: Any, task: Task, kept: Any, wanted: Any) -> Any:
    remaining = (None if type(g) is ad.Zero else jnp.asarray(g) for g in cotangents)
    given = [next(remaining) if smooth else None for smooth in _smooth(task)]
    if all(g is None for g in given):
        return [None] * len(arguments)
    found = _chosen(gradients.backward(_point(arguments, task, kept, wanted), given), wanted)
    pairs = zip([None] * sum(kept) + found, arguments, strict=True)
    return [gradient if ad.is_undefined_primal(x) else None for gradient, x in pairs]


_solve.def_impl(_solve_now)
_solve.def_abstract_eval(_result_types)
ad.primitive_jvps[_solve] = _solve_jvp
batching.primitive_batchers[_solve] = _solve_vmap
mlir.register_lowering(_solve, mlir.lower_fun(portably))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(_solve, mlir.lower_fun(partial(with_kernels, _platform)), _platform)

_tangent.def_impl(_tangent_forward)
_tangent.def_abstract_eval(_tangent_types)
ad.primitive_jvps[_tangent] = partial(_jvp_of, _tangent_forward)
ad.primitive_transposes[_tangent] = _tangent_transpose
batching.primitive_batchers[_tangent] = partial(_vmap_of, _tangent_forward)
mlir.register_lowering(_tangent, mlir.lower_fun(_tangent_forward))
