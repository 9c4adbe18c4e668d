"""JAX, as the shared rules see it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from xscan.interop.framework import Framework, Pullback


class _Jax(Framework):
    xp = jnp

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
