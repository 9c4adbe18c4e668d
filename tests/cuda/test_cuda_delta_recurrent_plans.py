"""The schedules of the token-by-token delta rule, and that each compiles. Needs no GPU."""

import pytest

from tests.cuda.compiling import compile_all
from tests.cuda.declared_layers import array, problem
from tests.cuda.devices import ADA, HOPPER, TURING
from xscan.contract import UnsupportedError
from xscan_cuda.layers.delta_rule import recurrent
from xscan_cuda.layers.delta_rule.layer import Layer


def plans(device=HOPPER, b=4, L=2048, H=32, K=128, V=128, dtype="float32", by_channel=False):
    """Return those of the layer, its backward pass and its step."""

    def layer(kind, *tokens, **others):
        q, v = array(dtype, *tokens, 2, K), array(dtype, *tokens, H, V)
        decay = array(dtype, *tokens, *(H, K)[: 1 + by_channel])
        given = {"q": q, "k": q, "v": v, "beta": array(dtype, *tokens, H), "log_decay": decay}
        return Layer(problem(f"gated_delta_rule{kind}", (None, True), **given, **others))

    return (
        recurrent.forward(layer("", b, L), device),
        recurrent.backward(layer("_backward", b, L, dy=array(dtype, b, L, H, V)), device),
        recurrent.step(layer("_step", b, state=array(dtype, b, H, K, V)), device),
    )


@pytest.mark.parametrize("device", [TURING, ADA, HOPPER])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tiles_fit(device, dtype):
    for K, V in (1, 1), (96, 192), (256, 256), (3, 2000), (1024, 5):
        for launch in plans(device, K=K, V=V, dtype=dtype, by_channel=True):
            assert max(kernel.shared_bytes for kernel in launch.kernels) <= device.shared_bytes


def test_an_extreme_key_is_left_to_the_array_api_form():
    with pytest.raises(UnsupportedError):
        plans(K=5000)


def test_few_heads_are_spread_over_more_threads():
    assert "x 4 of a state" in plans(b=8)[0].schedule
    assert "x 1 of a state" in plans(b=1, H=4)[0].schedule


def test_kernels_do_not_depend_on_the_length_or_the_batch():
    for one, other in zip(plans(b=8, L=7), plans(b=99, L=3001), strict=True):
        assert one.source == other.source
    assert plans(b=1)[2].source == plans(b=128)[2].source


@pytest.mark.parametrize(
    ("device", "options"),
    [(HOPPER, {}), (TURING, {"K": 19, "V": 7, "dtype": "float64", "by_channel": True})],
    ids=["sm_90a", "sm_75-ragged"],
)
def test_kernels_compile(device, options):
    for launch in plans(device, **options):
        assert compile_all(launch.kernels, device)
