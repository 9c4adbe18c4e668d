"""The convolution's schedules, and that each compiles. Needs NVRTC, but no GPU."""

import pytest

from tests.cuda.compiling import compile_all
from tests.cuda.declared_layers import array, problem
from tests.cuda.devices import AMPERE, HOPPER, TURING
from xscan.contract import UnsupportedError
from xscan_cuda.layers import causal_conv

BY_TIME = (0, 2, 1)


def plans(device=HOPPER, b=8, L=2048, E=5120, W=4, dtype="bfloat16", order=(), packed=False):
    """Return those of the layer, its backward pass and its step."""
    x, state = array(dtype, b, L, E, order=order), array(dtype, b, E, W - 1)
    common = {"weight": array(dtype, E, W), "bias": array(dtype, E)}
    given = common | {"x": x}
    if packed:
        given |= {"initial_state": array(dtype, 9, E, W - 1), "cu_seqlens": array("int32", 10)}
    step = problem("causal_conv_step", (True,), x=array(dtype, b, E), state=state, **common)
    return (
        causal_conv.plan(problem("causal_conv", (True,), **given), device),
        causal_conv.plan_backward(problem("causal_conv_backward", (True,), **given, dy=x), device),
        causal_conv.plan_step(step, device),
    )


def test_kernels_do_not_depend_on_the_length_or_the_batch():
    for one, other in zip(plans(b=2, L=7), plans(b=99, L=3001), strict=True):
        assert one.source == other.source


def test_only_the_backward_pass_has_scratch_and_little():
    forward, backward, step = plans()
    assert forward.scratch_bytes == step.scratch_bytes == 0
    assert 0 < backward.scratch_bytes < 0.1 * 2 * 8 * 2048 * 5120


def test_an_extreme_width_is_left_to_the_array_api_form():
    with pytest.raises(UnsupportedError):
        plans(W=5000)


@pytest.mark.parametrize(
    ("device", "options"),
    [
        (HOPPER, {}),
        (HOPPER, {"order": BY_TIME, "b": 1, "packed": True}),
        (AMPERE, {"E": 7, "W": 100, "dtype": "float64"}),
        (TURING, {"W": 1, "dtype": "float16"}),
    ],
    ids=["sm_90a", "sm_90a-by-time", "sm_80-wide", "sm_75"],
)
def test_kernels_compile(device, options):
    for launch in plans(device, **options):
        assert compile_all(launch.kernels, device)
