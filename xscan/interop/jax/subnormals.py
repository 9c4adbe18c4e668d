"""Undoes XLA's flushing of subnormals on the CPU, for the length of a launch.

The setting belongs to a thread, and new threads inherit it. Left alone, a result would depend on
which thread took which task, and a pool that starts under XLA would flush in NumPy's calls too.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_Environment = ctypes.c_uint64 * 16  # Larger than any platform's `fenv_t`.
_c = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)

_usual = _Environment()
_c.fegetenv(_usual)


@contextmanager
def keeping_subnormals() -> Iterator[None]:
    """Compute in the floating-point environment of the thread that first called xscan."""
    theirs = _Environment()
    _c.fegetenv(theirs)
    _c.fesetenv(_usual)
    try:
        yield
    finally:
        _c.fesetenv(theirs)
