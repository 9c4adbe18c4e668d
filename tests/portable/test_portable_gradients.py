"""xscan's own rules on a device of torch's that has no kernels. The CPU stands in for it."""

import pytest

import xscan
from tests.interop.cases import BY_NAME
from xscan.frontend import calls

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def _without_kernels(monkeypatch):
    monkeypatch.setattr("xscan.interop.torch.memory.backend_for", lambda platform: "portable")
    calls._prepare.cache_clear()
    assert xscan.explain(xscan.sum, torch.ones(2)).backend == "portable"
    yield
    calls._prepare.cache_clear()


@pytest.mark.parametrize(
    "name",
    [
        "associative_scan",
        "associative_reduce",
        "cumulative_logsumexp-reverse-segments",
        "cumulative_prod-exclusive-segments",
        "linear_recurrence-complex",
        "max-two-axes",
    ],
)
def test_first_and_second_derivatives(name):
    case = BY_NAME[name]
    operands = case.operands(lambda x: torch.tensor(x, requires_grad=True))
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(case.bind(torch.tensor), operands, fast_mode=True)
    assert torch.autograd.gradgradcheck(case.bind(torch.tensor), operands, fast_mode=True)


def test_half_types_are_rounded_once_though_torch_rounds_twice():
    x = torch.tensor([[65519.999], [1 + 2**-11 + 2**-40]], dtype=torch.float64)
    assert xscan.sum(x, axis=1, dtype=torch.float16).tolist() == [65504, 1 + 2**-10]
    tie = torch.tensor([(257 << 30) + 1])
    assert xscan.sum(tie, dtype=torch.bfloat16).item() == 258 << 30
