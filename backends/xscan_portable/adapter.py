"""The link to any Array API library. New arrays are those of array-api-strict."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xscan.arrayapi.space import ArrayDevice, Space
from xscan.contract import PROTOCOL_VERSION, Array, Plan, Problem, Spec, Traits
from xscan.operators import DType
from xscan.operators.dtypes import HALVES, numpy_dtype
from xscan_portable.plan import PortablePlan

_DLPACK_CPU = 1


class PortableBackend:
    """Implements `xscan.contract.Backend`."""

    name = "portable"
    protocol = PROTOCOL_VERSION
    library = "an Array API array"

    def owns(self, x: object) -> bool:
        """Return whether this is an array of the standard, other than NumPy's."""
        import array_api_compat

        return not isinstance(x, np.ndarray | np.generic) and array_api_compat.is_array_api_obj(x)

    def describe(self, x: Array) -> Spec:
        """Describe an array. The standard hides its layout."""
        if None in x.shape:
            raise ValueError(f"an array's shape must be known, but is {x.shape}")
        place = ArrayDevice.of(x)
        return Spec(tuple(x.shape), _name(place, x.dtype), place)

    def traits(self, device: Hashable) -> Traits:
        """Ask the library what it has."""
        import array_api_compat

        assert isinstance(device, ArrayDevice)
        space = Space(device)
        sample = space.full((1,), False, "bool")
        return Traits(
            self.name,
            frozenset(space.dtypes),
            space.name(space.defaults["real floating"]),
            space.name(space.defaults["integral"]),
            array_api_compat.is_writeable_array(sample)
            and not array_api_compat.is_lazy_array(sample),
        )

    def is_writable(self, x: Array) -> bool:
        """Return whether the library lets this array be written."""
        import array_api_compat

        return bool(array_api_compat.is_writeable_array(x))

    def peek(self, x: Array) -> NDArray[Any] | None:
        """Return the values, if DLPack finds them in host memory."""
        try:
            return np.from_dlpack(x) if x.__dlpack_device__()[0] == _DLPACK_CPU else None
        except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
            return None

    def upload(self, x: Array, like: Array) -> Array:
        """Put an array in the library of `like`, and on its device."""
        space = Space(ArrayDevice.of(like))
        if self.owns(x) and ArrayDevice.of(x).xp is space.xp:
            return self.asarray(
                x, None if ArrayDevice.of(x).device == space.device else space.device
            )
        host = (
            self.to_numpy(x) if self.owns(x) else np.array(x, x.dtype.newbyteorder("="), order="C")
        )
        if (name := host.dtype.name) not in space.dtypes and name in HALVES:
            raise TypeError(f"x has dtype {name}, which {space.xp.__name__} does not have")
        host = host.astype("float32") if name == "bfloat16" else host
        return space.xp.asarray(host, dtype=space.dtype(name), device=space.device)

    def plan(self, problem: Problem) -> Plan:
        """Solve a problem, whichever adapter described its arrays."""
        return PortablePlan(problem)

    def asarray(self, x: Array, device: Any = None) -> Array:
        """Leave an array of the standard in its library, and give NumPy's to array-api-strict."""
        if self.owns(x):
            import array_api_compat

            return x if device is None else array_api_compat.to_device(x, device)
        return _strict().asarray(np.asarray(x, x.dtype.newbyteorder("=")), device=device)

    def to_numpy(self, x: Array) -> NDArray[Any]:
        """Copy an array to the host."""
        place = ArrayDevice.of(x)
        if _name(place, x.dtype) == "bfloat16":  # NumPy's DLPack does not know it.
            return self.to_numpy(Space(place).cast(x, "float32")).astype(numpy_dtype("bfloat16"))
        values = self.peek(x)
        return np.array(np.from_dlpack(x, device="cpu") if values is None else values)

    def devices(self) -> list[str]:
        """Name the device of the arrays that `asarray` makes."""
        _strict()
        return ["any Array API library's (asarray gives array-api-strict)"]

    def versions(self) -> dict[str, str]:
        """Name the libraries underneath."""
        import array_api_compat

        return {
            "array-api-compat": array_api_compat.__version__,
            "array-api-strict": _strict().__version__,
        }


@lru_cache(maxsize=256)
def _name(place: ArrayDevice, dtype: Any) -> DType:
    return Space(place).name(dtype)


def _strict() -> Any:
    try:
        import array_api_strict
    except ImportError as error:
        raise ImportError(
            "the portable backend takes any library's arrays as they are, but to make its own it "
            "needs array-api-strict: install xscan's `portable` extra"
        ) from error
    return array_api_strict
