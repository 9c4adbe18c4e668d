"""Which backend has an array, which ones can run, and moving data between them."""

import contextlib
from typing import Any, cast, overload

import numpy as np

from xscan import dispatch
from xscan.arrayapi.space import ArrayDevice, Space
from xscan.contract import Adapter, Array, Backend, Scalar
from xscan.frontend.annotations import ArrayT
from xscan.frontend.arguments import dtype_name, own_dtype
from xscan.frontend.calls import require_dtype, traits_of, under_dynamo
from xscan.frontend.operands import describe
from xscan.operators import DType, dtypes


@overload
def asarray(x: Any, /, *, like: ArrayT, dtype: Any = None) -> ArrayT: ...
@overload
def asarray(
    x: Any, /, *, backend: str | None = None, device: Any = None, dtype: Any = None
) -> Array: ...
def asarray(
    x: Any,
    /,
    *,
    backend: str | None = None,
    device: Any = None,
    like: Any = None,
    dtype: Any = None,
) -> Array:
    """Return `x` as an array of a backend or of a library. Only this function moves data.

    Args:
        x: A list, a number, or an array of any library that xscan takes.
        backend: `"numpy"`, `"cuda"`, `"opencl"`, `"portable"` or the name of a plugin. With neither
            this nor `like`, an array stays in its library, and a list becomes NumPy's.
        device: With `backend`, a CUDA ordinal or a PyOpenCL command queue. By default the current
            CUDA device, or one OpenCL queue that all such calls share.
        like: In place of those two, an array whose library, device and queue the result is to have.
        dtype: Of any library. By default that of `x`. With `like`, Python's numbers take that
            library's default types.

    Returns:
        `x` itself if it is already there, and of that dtype.

    Examples:
        >>> xscan.asarray([1, 2, 3], backend="numpy")
        array([1, 2, 3])
        >>> x = np.ones(3, np.float32)
        >>> xscan.asarray([1, 2, 3], like=x, dtype=x.dtype)
        array([1., 2., 3.], dtype=float32)
    """
    if like is not None and (backend is not None or device is not None):
        raise ValueError("like cannot be combined with backend or device: it names both")
    if device is not None and backend is None:
        raise ValueError("device is given, so backend must be too")
    if under_dynamo():
        from xscan.interop.torch.dynamo import record_asarray

        return record_asarray(asarray, x, backend, device, like, dtype)
    wanted, is_plain = dtype_name(dtype), type(x) in (list, tuple, int, float, complex)
    source, (x,), described = describe((x,))
    traits, own = traits_of(source, described), source.describe(x).dtype
    if like is not None:
        target, (like,), described = describe((like,))
        traits = traits_of(target, described)
        if wanted is None and is_plain and own != "uint64":
            wanted = own_dtype(traits, Scalar(own, weak=True))
    else:
        target = source if backend is None else dispatch.load(backend)
    if wanted is not None and backend is None:
        require_dtype(traits, wanted)
    if wanted is not None and wanted != own:
        x = _cast(source, x, wanted, source is target)
    elif source is not target:
        x = source.to_numpy(x)
    if like is not None:
        return target.upload(x, like)
    return x if backend is None else cast(Backend, target).asarray(x, device)


def _cast(source: Adapter, x: Array, dtype: DType, stays: bool) -> Array:
    """Cast in the array's own library if it is to stay there, and otherwise on the host."""
    import array_api_compat

    if stays and not isinstance(x, np.ndarray) and array_api_compat.is_array_api_obj(x):
        return Space(ArrayDevice.of(x)).cast(x, dtype)
    host = (x if isinstance(x, np.ndarray) else source.to_numpy(x)).astype(
        dtypes.numpy_dtype(dtype)
    )
    return source.upload(host, x) if stays else host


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
