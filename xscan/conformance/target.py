"""The backend under test, with host arrays going in and coming out."""

from collections.abc import Callable
from typing import Any

import ml_dtypes  # noqa: F401  Importing it gives NumPy the name "bfloat16".
import numpy as np
import pytest
from numpy.typing import NDArray

import xscan
from xscan.conformance import libraries
from xscan.conformance.layouts import DENSE, Placed, on_host
from xscan.contract import Backend, Explanation

_WATCHED_SIZE = 1 << 16
"""Inputs up to this size are read back after each call, to see that they were not written."""


class Target:
    """Calls public functions, by name, on one backend's arrays."""

    def __init__(self, backend: Backend, note: Callable[[str], None]) -> None:
        """`note` is told the name of each function that is called."""
        self.backend, self.note = backend, note
        self.name = backend.name
        self._probe = xscan.asarray(np.zeros(1, np.float32), backend=self.name)
        self.traits = backend.traits(backend.describe(self._probe).device)

    @property
    def compiled(self) -> bool:
        """Whether the promises on accuracy, overflow and copies apply: to all but `portable`."""
        return self.name != "portable"

    def needs(self, *dtypes: Any) -> None:
        """Skip the test unless the device has these types."""
        for name in (np.dtype(dtype).name for dtype in dtypes):
            if name not in self.traits.dtypes:
                pytest.skip(f"{self.name} has no {name}")

    def needs_compiled(self) -> None:
        """Skip a test of something that `portable` does not promise."""
        if not self.compiled:
            pytest.skip("not promised by portable")

    def needs_mutable(self) -> None:
        """Skip the test unless arrays can be written."""
        if not self.traits.mutable:
            pytest.skip(f"the arrays of {self.name} are immutable")

    def needs_room(self, arrays: int, each: int) -> None:
        """Skip the test unless the device can hold this many arrays of `each` bytes."""
        if not libraries.has_room(self._probe, arrays, each):
            pytest.skip(f"{self.name} has no room for {arrays} arrays of {each / 2**30:.1f} GiB")

    def put(self, argument: Any) -> Any:
        """Copy the host arrays in an argument to the device. All else is left as it is."""
        if isinstance(argument, np.ndarray):
            self.needs(argument.dtype)
            return xscan.asarray(np.array(argument, order="C"), backend=self.name)
        if isinstance(argument, Placed):
            values, layout, shape = argument
            whole = self.put(values if layout == DENSE else layout.surround(values))
            view = layout.select(whole, values.shape)
            return view if shape is None else libraries.broadcast_to(view, shape)
        if isinstance(argument, dict):
            return {name: self.put(value) for name, value in argument.items()}
        return tuple(map(self.put, argument)) if type(argument) is tuple else argument

    def get(self, result: Any) -> Any:
        """Copy an array, or a nest of them, to the host."""
        if isinstance(result, dict):
            return {name: self.get(value) for name, value in result.items()}
        if isinstance(result, tuple):
            return tuple(map(self.get, result))
        assert self.backend.owns(result), f"{type(result)} is not an array of {self.name}"
        return np.array(result) if self.name == "numpy" else self.backend.to_numpy(result)

    def call(self, function: str, *arguments: Any, **options: Any) -> Any:
        """Call a function on arrays of the device, and leave its results there."""
        self.note(function)
        return getattr(xscan, function)(*arguments, **options)

    def run(self, function: str, *arguments: Any, **options: Any) -> Any:
        """Call a function on host arrays, of which it must write none, and fetch its results."""
        given = [*arguments, *options.values()]
        arguments, options = self.put(arguments), self.put(options)
        results = self.get(self.call(function, *arguments, **options))
        for before, after in zip(given, [*arguments, *options.values()], strict=True):
            if isinstance(before, np.ndarray | Placed) and on_host(before).size <= _WATCHED_SIZE:
                assert same_bits(self.get(after), on_host(before)), f"{function} wrote to an input"
        return results

    def explain(self, function: str, *arguments: Any, **options: Any) -> Explanation:
        """Say how a call on arrays of the device would run."""
        self.note("explain")
        return xscan.explain(getattr(xscan, function), *arguments, **options)


def same_bits(x: NDArray[Any], y: NDArray[Any]) -> bool:
    """Return whether two host arrays are identical, signs of zeros and NaNs included."""
    if x.dtype != y.dtype or x.shape != y.shape:
        return False
    return np.array_equal(x.ravel().view(np.uint8), y.ravel().view(np.uint8))
