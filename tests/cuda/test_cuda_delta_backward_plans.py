"""The schedules of the delta rule's backward pass on tensor cores, and that each compiles."""

import pytest

from tests.cuda.compiling import compile_all
from tests.cuda.declared_layers import array, problem
from tests.cuda.devices import ADA, AMPERE, HOPPER, TURING
from xscan_cuda.layers import delta_rule


def plan(device=HOPPER, b=8, L=8192, G=16, H=32, K=128, V=128, dtype="bfloat16", **others):
    """Plan with a decay for each head, unless `others` replaces it."""
    q, v, beta = array(dtype, b, L, G, K), array(dtype, b, L, H, V), array("float32", b, L, H)
    given = {"q": q, "k": q, "v": v, "beta": beta, "log_decay": beta, "dy": v} | others
    stated = problem("gated_delta_rule_backward", (None, True), **given)
    return delta_rule.plan_backward(stated, device)


def is_chunked(launch):
    return launch.kernels[-1].name == "delta_rule_backward"


@pytest.mark.parametrize("device", [AMPERE, ADA, HOPPER])
@pytest.mark.parametrize(("K", "V"), [(32, 32), (96, 192), (128, 128), (256, 256)])
def test_the_sizes_of_models_fit(device, K, V):
    by_head = plan(device, K=K, V=V)
    by_channel = plan(device, K=K, V=V, log_decay=array("float32", 8, 8192, 32, K))
    assert is_chunked(by_channel) or (device, K) == (ADA, 256)
    assert is_chunked(by_head) or (device, K) == (ADA, 256)
    for kernel in (*by_head.kernels, *by_channel.kernels):
        assert kernel.shared_bytes <= device.shared_bytes


def test_the_rest_is_left_to_the_recurrence():
    wide_dy = plan(dy=array("float32", 8, 8192, 32, 128))
    for launch in plan(TURING), plan(dtype="float64"), plan(K=300), wide_dy:
        assert not is_chunked(launch)


def test_large_records_are_made_in_rounds():
    assert "rounds" not in plan(b=4, L=2048).schedule
    assert "2 rounds" in plan().schedule
    assert plan().scratch_bytes <= 1600 << 20
    assert "2 rounds" in plan(b=64).schedule


def test_the_last_kernel_does_not_depend_on_the_length_or_the_batch():
    assert plan(b=1, L=77).kernels[-1].source == plan().kernels[-1].source


BY_CHANNEL = {"log_decay": array("float32", 8, 8192, 32, 128)}
RAGGED = {"b": 1, "K": 131, "V": 33, "dtype": "float16", "cu_seqlens": array("int32", 5)}


@pytest.mark.parametrize(
    ("device", "options"),
    [(HOPPER, {}), (HOPPER, RAGGED), (HOPPER, BY_CHANNEL), (ADA, BY_CHANNEL)],
    ids=["sm_90a", "sm_90a-ragged", "sm_90a-by_channel", "sm_89-by_channel"],
)
def test_kernels_compile(device, options):
    kernels = plan(device, **options).kernels
    assert "serialized" not in compile_all(kernels[-1:] if options else kernels, device)[-1]
