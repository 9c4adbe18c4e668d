"""The `portable` backend: all of xscan in Array API calls, for any library that has them.

Nothing here reads a value or writes an array, but for a last write to `out`. So a call can be
traced, batched and differentiated by the library itself. The calls are those of the
standard's 2024.12 edition.
"""

from xscan_portable.adapter import PortableBackend

backend = PortableBackend()

__all__ = ["backend"]
