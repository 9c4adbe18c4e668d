"""JAX, as the shared rules see it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from xscan.contract import Shape
from xscan.frontend.framework import Framework, Pullback
from xscan.interop.versions import lost
from xscan.operators import DType


def varying_alike(arrays: Sequence[Any]) -> list[Any]:
    """Inside `shard_map`, mark each array as differing along every mesh axis that any does.

    The mark's transpose is what sums a shared operand's gradient over the shards.
    """
    types = list(map(jax.typeof, arrays))
    if not any(each.sharding.mesh.manual_axes for each in types):
        return list(arrays)
    own = list(map(_varying_axes, types))
    missing = [tuple(sorted(frozenset().union(*own) - axes)) for axes in own]
    return [_vary(x, axes) if axes else x for x, axes in zip(arrays, missing, strict=True)]


def _varying_axes(aval: Any) -> Any:
    if hasattr(aval, "manual_axis_type"):
        return aval.manual_axis_type.varying
    if hasattr(aval, "vma"):  # Before JAX 0.10.
        return aval.vma
    raise lost(jax, "ShapedArray.manual_axis_type", "shard_map")


def _vary(x: Any, axes: tuple[Any, ...]) -> Any:
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(x, axes, to="varying")
    return jax.lax.pvary(x, axes)  # Before JAX 0.9.


class _Jax(Framework):
    xp = jnp

    def full(self, shape: Shape, value: Any, dtype: DType, like: Any) -> Any:
        return varying_alike([super().full(shape, value, dtype, like), like])[0]

    def device(self, x: Any) -> None:
        return None  # JAX moves new arrays to their partners.

    def pullback(self, function: Callable[..., Sequence[Any]], primals: Sequence[Any]) -> Pullback:
        _, transpose = jax.vjp(lambda *each: tuple(function(*each)), *primals)
        return lambda cotangents: transpose(tuple(cotangents))

    def sigmoid(self, x: Any) -> Any:
        return jax.nn.sigmoid(x)

    def softplus(self, x: Any) -> Any:
        return jax.nn.softplus(x)

    def silu(self, x: Any) -> Any:
        return jax.nn.silu(self.widen(x))


JAX = _Jax()
