from functools import partial

import pytest


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Name each of torch's devices."""
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.fixture
def put(device):
    """Return a function that copies host values into a new tensor."""
    return partial(pytest.importorskip("torch").tensor, device=device)
