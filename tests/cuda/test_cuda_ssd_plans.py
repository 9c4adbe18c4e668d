"""SSD's CUDA schedules, and that each compiles. Needs NVRTC, but no GPU."""

import pytest

from tests.cuda.compiling import assert_fits_registers, compile_all
from tests.cuda.devices import ADA, AMPERE, HOPPER, TURING
from xscan.contract import Spec, Traits
from xscan.contract.strided import dense
from xscan.layers.ssd.functions import SSD, SSD_STEP
from xscan.layers.ssd.problem import SSDOperands
from xscan_cuda.layers import ssd
from xscan_cuda.layers.ssd.layer import Layer

EVERYTHING = "D z dt_bias log_decay state indices"


def problem(b=8, L=2048, H=80, P=64, G=1, N=128, dtype="bfloat16", extras="", by_time=False):
    """State a layer whose arrays are dense. With no length, state a step."""
    time = () if L is None else (L,)
    packed = "indices" in extras and L is not None
    b, states = (1, 64) if packed else (b, b)
    wide = "float64" if dtype == "float64" else "float32"

    def array(dtype, *shape, order=()):
        return dense(Spec(shape, dtype, 0), order)

    x, B = (
        array(dtype, b, *time, *shape, order=(0, 2, 3, 1) if by_time else ())
        for shape in ((H, P), (G, N))
    )
    y, state = array(dtype, b, *time, H, P), array(wide, states, H, P, N)
    dt, A, indices = array(wide, b, *time, H), array(wide, H), array("int32", states + packed)
    every = SSDOperands(x, dt, A, B, B, A, y, A, dt, state, indices)
    given = {"x", "dt", "B", "C", *extras.split(), *(() if "log_decay" in extras else "A")}
    function, pooled = SSD if time else SSD_STEP, not time and "indices" in given
    specs = tuple(spec if name in given else None for name, spec in every._asdict().items())
    return function.state(Traits("cuda"), specs, ((False, None), pooled)).changed(
        results=(y, state)
    )


def partition(device=HOPPER, **sizes):
    return ssd.forward.partition(Layer(problem(**sizes)), device)


@pytest.mark.parametrize("device", [AMPERE, ADA, HOPPER])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize(("P", "N"), [(32, 16), (64, 128), (80, 96), (128, 256)])
def test_the_sizes_of_models_are_fused(device, dtype, P, N):
    launch = ssd.plan(problem(P=P, N=N, dtype=dtype, extras=EVERYTHING), device)
    assert launch.schedule.startswith("fused")


@pytest.mark.parametrize(
    ("device", "sizes"),
    [
        (TURING, {}),
        (HOPPER, {"dtype": "float64"}),
        (HOPPER, {"P": 1}),
        (HOPPER, {"N": 257}),
        (HOPPER, {"L": 2**31}),
    ],
)
def test_the_rest_is_general(device, sizes):
    launch = ssd.plan(problem(**sizes), device)
    assert launch.schedule.startswith("general")
    assert launch.scratch_bytes == 0


def test_the_length_is_split_only_to_fill_the_chip():
    assert partition(b=4, L=8192, H=128, G=8).spans == 1
    units, spans, _ = partition(b=1, L=65536, H=32)
    assert 32 // units * spans >= 0.9 * HOPPER.multiprocessors


@pytest.mark.parametrize("L", [1, 63, 64, 65, 1000, 4097, 10**6])
@pytest.mark.parametrize("H", [1, 24, 300])
def test_spans_cover_the_length_and_none_is_empty(L, H):
    _, spans, span_work = partition(b=1, L=L, H=H)
    assert (spans - 1) * span_work < L <= spans * span_work


def test_with_the_copy_engine_a_block_takes_several_shares():
    (mapped,), (plain,) = (ssd.plan(problem(64, 200, P=P), HOPPER).passes for P in (64, 63))
    assert (mapped.blocks, plain.blocks > 2000) == (HOPPER.multiprocessors, True)


def test_scratch_does_not_grow_with_the_length():
    sizes = [ssd.plan(problem(1, L, 32), HOPPER).scratch_bytes for L in (2**16, 2**24)]
    assert 0 < max(sizes) < 2**25


def test_kernels_do_not_depend_on_the_length_or_the_batch():
    sources = {ssd.plan(problem(b, L), HOPPER).source for b, L in ((64, 2048), (99, 3001))}
    assert len(sources) == 1


@pytest.mark.parametrize("device", [AMPERE, HOPPER], ids=["sm_80", "sm_90a"])
@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "float16", "L": 16384, "extras": EVERYTHING},
        {"dtype": "float32", "N": 64, "extras": "D z"},
        {"L": 2047, "P": 21, "N": 255, "by_time": True},
        {"N": 256, "extras": "D"},
    ],
    ids=["packed", "float32", "ragged", "wide"],
)
def test_fused_kernels_compile(device, options):
    logs = compile_all(ssd.plan(problem(**options), device).kernels, device)
    assert not any("serialized" in log for log in logs)


def test_the_usual_layer_does_not_spill():
    (log,) = compile_all(ssd.plan(problem(4, 8192, 128, G=8, extras="D"), HOPPER).kernels, HOPPER)
    assert_fits_registers(log)


@pytest.mark.parametrize("device", [TURING, AMPERE, HOPPER], ids=["sm_75", "sm_80", "sm_90a"])
@pytest.mark.parametrize(("dtype", "extras"), [("bfloat16", "state"), ("float64", EVERYTHING)])
def test_recurrent_kernels_compile(device, dtype, extras):
    assert compile_all(ssd.plan(problem(N=7, dtype=dtype, extras=extras), device).kernels, device)
    assert compile_all(
        ssd.plan_step(problem(L=None, dtype=dtype, extras=extras), device).kernels, device
    )
