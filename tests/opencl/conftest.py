import pytest

import xscan


@pytest.fixture(scope="package", autouse=True)
def needs_opencl():
    if "opencl" not in xscan.available_backends():
        pytest.skip("needs an OpenCL device")
