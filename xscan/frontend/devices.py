"""Which backend has an array, which ones can run, and moving data between them."""

import contextlib
from typing import Any

from xscan import dispatch
from xscan.contract import Array
from xscan.frontend.calls import traits_of
from xscan.frontend.operands import describe


def asarray(x: Any, /, *, backend: str, device: Any = None) -> Array:
    """Return `x` as an array of a backend. This is the only function that moves data.

    Args:
        x: A list, or an array of any library that xscan takes.
        backend: `"numpy"`, `"cuda"`, `"opencl"`, `"portable"` or the name of a plugin.
        device: A CUDA ordinal, or a PyOpenCL command queue. By default the current CUDA device, or
            one OpenCL queue that all such calls share.

    Returns:
        An array of the backend's own type: `x` itself if it is already there.

    Examples:
        >>> xscan.asarray([1, 2, 3], backend="numpy")
        array([1, 2, 3])
    """
    target = dispatch.load(backend)
    source, (x,), described = describe((x,))
    traits_of(source, described)
    return target.asarray(x if source is target else source.to_numpy(x), device)


def backend_of(x: Any, /) -> str:
    """Return the name of the backend that would run a function of `x`.

    Examples:
        >>> xscan.backend_of([1, 2, 3])
        'numpy'
    """
    adapter, _, described = describe((x,))
    return traits_of(adapter, described).backend


def available_backends() -> list[str]:
    """Return the names of the backends that have their library and a device on this machine.

    Examples:
        >>> "numpy" in xscan.available_backends()
        True
    """
    available = []
    for name in dispatch.names():
        with contextlib.suppress(Exception):  # `xscan info` shows the reason.
            if dispatch.load(name).devices():
                available.append(name)
    return available
