"""An Array API namespace on one device, addressed with xscan's names for types."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from xscan.contract import Array, Shape
from xscan.operators import DType, dtypes

_NARROWER = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}


class ArrayDevice(NamedTuple):
    """Where an array lives."""

    xp: Any
    device: Hashable

    @classmethod
    def of(cls, x: Array) -> "ArrayDevice":
        """Return the place of an array."""
        import array_api_compat

        xp = array_api_compat.array_namespace(x)
        # JAX moves new arrays to their partners itself, and its "device" may be a sharding.
        return cls(xp, None if array_api_compat.is_jax_array(x) else array_api_compat.device(x))

    def __str__(self) -> str:
        return f"{self.xp.__name__}'s {self.device or 'device'}"


class Space:
    """Makes and converts arrays in one place."""

    def __init__(self, place: ArrayDevice) -> None:
        self.xp, self.device = place
        info = self.xp.__array_namespace_info__()
        listed = info.dtypes(device=self.device)
        # The standard has no half types, so a library that has them does not list them.
        self.dtypes: dict[DType, Any] = {
            name: getattr(self.xp, name)
            for name in dtypes.ALL
            if name in listed or (name in dtypes.HALVES and hasattr(self.xp, name))
        }
        self.defaults = info.default_dtypes(device=self.device)

    def name(self, dtype: Any) -> DType:
        """Return the name of one of the library's types."""
        return next((name for name, own in self.dtypes.items() if own == dtype), str(dtype))

    def dtype(self, name: DType) -> Any:
        """Return the library's type, or its 32-bit kin on a device that has no 64-bit types."""
        if name == "bfloat16" and name not in self.dtypes:  # NumPy and CuPy take ml_dtypes' own.
            return dtypes.numpy_dtype(name)
        return self.dtypes[name if name in self.dtypes else _NARROWER[name]]

    def cast(self, x: Array, dtype: DType) -> Array:
        """Convert an array, if it is of another type."""
        return self.xp.astype(x, self.dtype(dtype), copy=False)

    def cast_given(self, arrays: Iterable[Array | None], dtype: DType) -> list[Any]:
        """Convert those that are not `None`."""
        return [x if x is None else self.cast(x, dtype) for x in arrays]

    def full(self, shape: Shape, value: Any, dtype: DType) -> Array:
        """Return an array of one number."""
        return self.xp.full(shape, value, dtype=self.dtype(dtype), device=self.device)

    def arange(self, stop: int) -> Array:
        """Return the indices below `stop`."""
        return self.xp.arange(stop, dtype=self.dtype("int64"), device=self.device)

    def clamp(self, x: Array, low: float, high: float) -> Array:
        """Limit the values. NaN passes, and so does the gradient at a limit."""
        return self.xp.where(x < low, low, self.xp.where(x > high, high, x))
