"""The schedules of the selective scan, and that each compiles. Needs NVRTC, but no GPU."""

import pytest

from tests.cuda.compiling import compile_all
from tests.cuda.declared_layers import array, problem
from tests.cuda.devices import ADA, AMPERE, HOPPER, TURING
from xscan.contract import UnsupportedError
from xscan_cuda.engines import kernels

PASSES = pytest.mark.parametrize("kind", ["", "_backward"], ids=["forward", "backward"])


def plan(kind, device=HOPPER, b=8, L=2048, E=5120, N=16, dtype="bfloat16", by_time=False, packed=0):
    """Plan a sequence, a `_step` or a `_backward` pass, with every option."""
    wide, length = "float64" if dtype == "float64" else "float32", [L] * (kind != "_step")

    def tokens(*last):
        order = (0, *range(2, 2 + len(last)), 1) if by_time else ()
        return array(dtype, b, *length, *last, order=order)

    x, B, D, state = tokens(E), tokens(1, N), array(wide, E), array(wide, packed or b, E, N)
    operands = {
        "x": x,
        "dt": x,
        "A": array(wide, E, N),
        "B": B,
        "C": B,
        "D": D,
        "z": x,
        "dt_bias": D,
    }
    operands["state" if kind == "_step" else "initial_state"] = state
    if packed:
        operands["cu_seqlens"] = array("int32", packed + 1)
    if kind == "_backward":
        operands |= {"dy": x, "dstate": state}
    name = f"selective_scan{kind}"
    return kernels.layers[name](problem(name, (True,), **operands), device)


@PASSES
@pytest.mark.parametrize("device", [TURING, AMPERE, ADA, HOPPER])
@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_every_state_size_fits(kind, device, dtype):
    for size in (0, 1, 5, 16, 17, 64, 128):
        launch = plan(kind, device, N=size, dtype=dtype)
        assert max(kernel.shared_bytes for kernel in launch.kernels) <= device.shared_bytes


def test_a_huge_state_stays_in_memory_and_has_no_backward_pass():
    assert plan("", N=5000).schedule.startswith("general")
    with pytest.raises(UnsupportedError):
        plan("_backward", N=129)


@PASSES
def test_sequences_are_split_only_to_fill_the_chip(kind):
    assert "split" not in plan(kind, b=64).schedule
    assert "split" in plan(kind, b=1, E=1536).schedule
    assert "split" in plan(kind, b=1, L=65536, E=1536, packed=64).schedule


@pytest.mark.parametrize(("b", "L", "E"), [(8, 2048, 5120), (1, 65536, 8192)])
def test_the_states_never_reach_memory(b, L, E):
    states = 4 * b * L * E * 16
    assert plan("", b=b, L=L, E=E).scratch_bytes < states / 1000
    assert plan("_backward", b=b, L=L, E=E).scratch_bytes < states / 9


@PASSES
def test_kernels_do_not_depend_on_the_length_or_the_batch(kind):
    assert plan(kind, b=64, L=2048).source == plan(kind, b=99, L=3001).source


@pytest.mark.parametrize(
    ("kind", "device", "sizes"),
    [
        ("", HOPPER, {"b": 1, "E": 1536, "by_time": True}),
        ("", TURING, {"E": 33, "N": 5, "dtype": "float16"}),
        ("", AMPERE, {"N": 300, "dtype": "float64"}),
        ("_step", TURING, {}),
        ("_backward", HOPPER, {}),
        ("_backward", TURING, {"b": 1, "E": 66, "N": 100, "dtype": "float32", "packed": 3}),
    ],
    ids=[
        "sm_90a",
        "sm_75-ragged",
        "sm_80-general",
        "sm_75-step",
        "sm_90a-backward",
        "sm_75-packed",
    ],
)
def test_kernels_compile(kind, device, sizes):
    assert compile_all(plan(kind, device, **sizes).kernels, device)
