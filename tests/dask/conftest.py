import pytest


@pytest.fixture(params=["numpy", "cuda"])
def chunked(request):
    """A conformance target whose arrays are Dask's, with chunks of NumPy or of CuPy."""
    dask = pytest.importorskip("dask")
    import xscan
    from tests.dask.target import ChunkedTarget

    if request.param not in xscan.available_backends():
        pytest.skip("needs an NVIDIA GPU")
    with dask.config.set(scheduler="synchronous"):
        yield ChunkedTarget(request.param)
