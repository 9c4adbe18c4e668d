"""The schedules of SSD's fused backward pass, and that each compiles. Needs NVRTC, but no GPU."""

from math import prod

import pytest

from tests.adjoint import WHOLE
from tests.cuda import declared_layers
from tests.cuda.compiling import compile_all
from tests.cuda.devices import ADA, AMPERE, HOPPER, TURING
from xscan.contract import Spec, UnsupportedError
from xscan.contract.strided import dense
from xscan.layers.ssd.problem import SSDOperands
from xscan_cuda.layers import ssd


def problem(b=8, L=2048, H=80, P=64, G=1, N=128, dtype="bfloat16", everything=False):
    """State a backward pass with a `D` for each head, or with every option and odd layouts."""

    def array(dtype, *shape, order=()):
        return dense(Spec(shape, dtype, 0), order)

    x, B = array(dtype, b, L, H, P), array(dtype, b, L, G, N)
    step, D = array("float32", b, L, H), array("float32", *(H, P)[: 1 + everything])
    A, states = array("float32", H), b
    operands, dstate = SSDOperands(x, step, A, B, B, D, None, None, None, None, None), None
    if everything:
        states, by_time = 9, array(dtype, *x.shape, order=(0, 2, 3, 1))
        dstate, offsets = array("float32", states, H, P, N), array("int32", states + 1)
        operands = operands._replace(x=by_time, z=x, dt_bias=A, state=dstate, indices=offsets)
    named = dict(zip(WHOLE.operands, (*operands, x, dstate), strict=True))
    return declared_layers.problem(WHOLE.name, (False, None), **named)


@pytest.mark.parametrize("device", [AMPERE, ADA, HOPPER])
@pytest.mark.parametrize(("P", "N"), [(32, 16), (64, 128), (80, 96), (128, 256)])
def test_the_sizes_of_models_fit(device, P, N):
    kernels = ssd.plan_backward(problem(P=P, N=N), device).kernels
    assert max(kernel.shared_bytes for kernel in kernels) <= device.shared_bytes


@pytest.mark.parametrize(
    ("device", "sizes"),
    [
        (TURING, {}),
        (AMPERE, {"dtype": "float32"}),
        (HOPPER, {"dtype": "float64"}),
        (HOPPER, {"P": 1}),
        (HOPPER, {"L": 0}),
        (HOPPER, {"L": 2**31}),
    ],
)
def test_the_rest_is_left_to_be_composed(device, sizes):
    with pytest.raises(UnsupportedError):
        ssd.plan_backward(problem(**sizes), device)


def test_the_copy_engine_takes_aligned_halves_on_hopper():
    def uses(device, **options):
        return "copy engine" in ssd.plan_backward(problem(**options), device).schedule

    assert uses(HOPPER)
    assert uses(HOPPER, P=80, N=16, dtype="float16")
    assert not any((uses(AMPERE), uses(HOPPER, P=81), uses(HOPPER, dtype="float32")))


def test_heads_are_split_only_to_fill_the_chip():
    assert "split" not in ssd.plan_backward(problem(4, 8192, 128, G=8), HOPPER).schedule
    assert "split in 4" in ssd.plan_backward(problem(1, 2048, 24), HOPPER).schedule


@pytest.mark.parametrize("sizes", [(8, 2048, 80, 64, 1), (4, 8192, 128, 64, 8), (1, 65536, 32, 64)])
def test_scratch_is_about_twice_x(sizes):
    assert ssd.plan_backward(problem(*sizes), HOPPER).scratch_bytes < 2.2 * 2 * prod(sizes[:4])


def test_kernels_do_not_depend_on_the_length_or_the_batch():
    sources = {ssd.plan_backward(problem(b, L), HOPPER).source for b, L in ((64, 2048), (99, 3001))}
    assert len(sources) == 1


@pytest.mark.parametrize(
    ("device", "options"),
    [
        (HOPPER, {}),
        (HOPPER, {"b": 1, "P": 81, "N": 131, "dtype": "float16", "everything": True}),
        (HOPPER, {"dtype": "float32"}),
        (AMPERE, {}),
        (ADA, {"b": 1, "N": 16, "dtype": "float16", "everything": True}),
    ],
    ids=["sm_90a", "sm_90a-ragged", "sm_90a-float32", "sm_80", "sm_89-packed"],
)
def test_kernels_compile(device, options):
    for log in compile_all(ssd.plan_backward(problem(**options), device).kernels, device):
        assert "serialized" not in log
        assert options or device != HOPPER or " 0 bytes spill stores" in log
