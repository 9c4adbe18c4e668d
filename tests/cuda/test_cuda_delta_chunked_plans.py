"""The delta rule's schedules on tensor cores, and that each compiles. Needs NVRTC, but no GPU."""

import pytest

from tests.cuda.compiling import assert_fits_registers, compile_all
from tests.cuda.declared_layers import array, problem
from tests.cuda.devices import ADA, AMPERE, HOPPER, TURING
from xscan_cuda.layers import delta_rule


def plan(
    device=HOPPER, b=4, L=2048, H=32, K=128, V=128, dtype="bfloat16", by_channel=False, packed=0
):
    q, v = array(dtype, b, L, 1, K), array(dtype, b, L, H, V)
    given = {"q": q, "k": q, "v": v, "beta": array("float32", b, L, H)}
    given["log_decay"] = array("float32", b, L, *(H, K)[: 1 + by_channel])
    given["cu_seqlens"] = array("int32", packed + 1) if packed else None
    return delta_rule.plan(problem("gated_delta_rule", (None, bool(packed)), **given), device)


@pytest.mark.parametrize(
    ("device", "largest"), [(HOPPER, (256, 256)), (AMPERE, (256, 192)), (ADA, (192, 64))]
)
@pytest.mark.parametrize("by_channel", [False, True])
def test_the_sizes_that_the_manual_names_are_chunked(device, largest, by_channel):
    for K in 16, 33, largest[by_channel]:
        for V in 16, 192, 256:
            assert plan(device, K=K, V=V, by_channel=by_channel).schedule.startswith("chunked")
    assert plan(device, K=largest[by_channel] + 1, by_channel=by_channel).schedule.startswith("gen")


@pytest.mark.parametrize("changes", [{"device": TURING}, {"dtype": "float32"}, {"L": 2**31}])
def test_the_rest_is_general(changes):
    assert plan(**changes).schedule.startswith("general")


def test_a_sequence_is_cut_only_to_fill_the_chip():
    assert plan(b=8, L=8192).scratch_bytes == 0
    assert plan(b=1, L=65536, H=2).passes[-1].blocks >= HOPPER.multiprocessors // 2


def test_halves_of_a_span_are_summed_up_in_one_wave():
    launch = plan(HOPPER._replace(multiprocessors=4), b=1, L=12_345, H=1)
    assert "in 2 spans that may cut a sequence, summed up in halves" in launch.schedule


def test_scratch_does_not_grow_with_the_length():
    assert all(0 < plan(b=1, L=L, H=2).scratch_bytes < 2**26 for L in (2**16, 2**28))


def test_kernels_do_not_depend_on_the_length_or_the_batch():
    assert plan(b=4, L=2048).source == plan(b=64, L=3001).source


@pytest.mark.parametrize("device", [AMPERE, HOPPER], ids=["sm_80", "sm_90a"])
@pytest.mark.parametrize(
    "changes",
    [{"b": 1, "H": 2, "packed": 3, "dtype": "float16"}, {"K": 50, "V": 21, "by_channel": True}],
    ids=["packed", "ragged"],
)
def test_kernels_compile(device, changes):
    assert not any(
        "serialized" in log for log in compile_all(plan(device, **changes).kernels, device)
    )


def test_the_usual_layer_does_not_spill():
    (log,) = compile_all(plan().kernels, HOPPER)
    assert "serialized" not in log
    assert_fits_registers(log)
