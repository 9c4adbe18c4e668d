"""What the rules for gradients and batching need of torch or JAX."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from xscan.contract import Array, Shape
from xscan.frontend.arguments import dtype_name
from xscan.operators import DType, dtypes

Pullback = Callable[[Sequence[Array]], Sequence[Array]]


class Framework(ABC):
    """An Array API namespace, and the few things that the standard lacks."""

    xp: Any

    @abstractmethod
    def device(self, x: Array) -> Any:
        """Return the `device` argument that puts a new array beside `x`."""

    @abstractmethod
    def pullback(
        self, function: Callable[..., Sequence[Array]], primals: Sequence[Array]
    ) -> Pullback:
        """Return the transpose of a function's Jacobian, with nothing conjugated."""

    @abstractmethod
    def sigmoid(self, x: Array) -> Array:
        """Return `1 / (1 + exp(-x))`."""

    @abstractmethod
    def softplus(self, x: Array) -> Array:
        """Return `log(1 + exp(x))`."""

    @abstractmethod
    def silu(self, x: Array) -> Array:
        """Return `x * sigmoid(x)`."""

    def silu_backward(self, g: Array, x: Array) -> Array:
        """Return `g` times the slope of `silu` at `x`."""
        x = self.widen(x)
        rise = self.sigmoid(x)
        return g * rise * (1 + x * (1 - rise))

    def dtype(self, x: Array) -> DType:
        """Name an array's type."""
        return dtype_name(x.dtype) or ""

    def cast(self, x: Array, dtype: DType) -> Array:
        """Convert an array, if it is of another type."""
        return self.xp.astype(x, getattr(self.xp, dtype), copy=False)

    def widen(self, x: Array) -> Array:
        """Convert a half type to float32."""
        return self.cast(x, dtypes.computed_as(self.dtype(x)))

    def divide(self, x: Array, count: int) -> Array:
        """Divide by a number, which the array's own type may be too narrow for."""
        return self.cast(self.widen(x) / count, self.dtype(x))

    def full(self, shape: Shape, value: Any, dtype: DType, like: Array) -> Array:
        """Return one number, broadcast to a shape."""
        number = self.xp.full((), value, dtype=getattr(self.xp, dtype), device=self.device(like))
        return self.xp.broadcast_to(number, shape) if shape else number

    def arange(self, stop: int, like: Array) -> Array:
        """Return the indices below `stop`."""
        return self.xp.arange(stop, device=self.device(like))

    def move(self, x: Array, source: int, target: int) -> Array:
        """Move an axis. torch's own `moveaxis` does not work under `vmap`."""
        order = list(range(x.ndim))
        order.insert(target % x.ndim, order.pop(source))
        return self.xp.permute_dims(x, tuple(order))

    def stretch(self, x: Array, size: int) -> Array:
        """Broadcast the first axis."""
        return self.xp.broadcast_to(x, (size, *x.shape[1:]))

    def pad_rank(self, x: Array, rank: int, at: int = 0) -> Array:
        """Insert axes of length one."""
        shape = tuple(x.shape)
        return self.xp.reshape(x, (*shape[:at], *[1] * (rank - len(shape)), *shape[at:]))
