"""JAX, as the shared rules see it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from xscan.contract import Shape
from xscan.interop.framework import Framework, Pullback
from xscan.operators import DType


def varying_alike(arrays: Sequence[Any]) -> list[Any]:
    """Inside `shard_map`, mark each array as differing along every mesh axis that any does.

    The mark's transpose is what sums a shared operand's gradient over the shards.
    """
    own = [jax.typeof(x).manual_axis_type.varying for x in arrays]
    missing = [tuple(sorted(frozenset().union(*own) - axes)) for axes in own]
    pairs = zip(arrays, missing, strict=True)
    return [jax.lax.pcast(x, axes, to="varying") if axes else x for x, axes in pairs]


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
