"""SSD's fused backward pass on a GPU, against the adjoint of the recurrence."""

import numpy as np
import pytest

from tests import adjoint
from tests.adjoint import WHOLE
from xscan.conformance.checks import relative_error
from xscan.conformance.layers import BOUNDS
from xscan.conformance.layouts import LAYOUTS, Layout, Placed
from xscan.conformance.target import same_bits

OFFSETS = [0, 0, 5, 70, 71, 71, 199, 256, 700, 700]
GPUS = {
    "sm_90a": {"architecture": 90},
    "sm_80": {"architecture": 80, "shared_bytes": 163 * 1024},
    "99KB": {"architecture": 80, "shared_bytes": 99 * 1024},
}
SPLITS = pytest.mark.parametrize("multiprocessors", [1, 999], ids=["whole_groups", "split_groups"])


def run(cuda, operands, **placed):
    on_device = operands._make(map(cuda.put, operands._replace(**placed)))
    return {name: cuda.get(x) for name, x in adjoint.whole_backward(on_device).items()}


def check(cuda, operands, **placed):
    """Require right gradients that repeat."""
    found, again = run(cuda, operands, **placed), run(cuda, operands, **placed)
    expected = adjoint.reference(operands)
    for name, gradient in found.items():
        assert relative_error(gradient, expected[name]) <= BOUNDS[operands.x.dtype.name], name
        assert same_bits(gradient, again[name]), name
    return found


def usual(L=300, H=7, **options):
    return adjoint.sample(1, L, H, 64, 1, 128, "bfloat16", D="H", **options)


@pytest.mark.parametrize("gpu", GPUS)
@SPLITS
def test_each_gpu(cuda, pretend, gpu, multiprocessors):
    pretend(**GPUS[gpu], multiprocessors=multiprocessors)
    check(cuda, adjoint.sample(2, 330, 10, 64, 2, 128, "bfloat16", D="H"))


@pytest.mark.parametrize(("P", "N"), [(16, 16), (81, 131), (128, 256)])
@SPLITS
def test_sizes(cuda, pretend, P, N, multiprocessors):
    pretend(multiprocessors=multiprocessors)
    check(cuda, adjoint.sample(1, 150, 12, P, 2, N, "float16"))


@pytest.mark.parametrize(("H", "N"), [(9, 128), (11, 24)], ids=["in_twos", "in_fours"])
@pytest.mark.parametrize("L", [300, 1100], ids=["several_to_a_block", "one_to_a_block"])
def test_scans_that_share_a_block(cuda, pretend, H, N, L):
    pretend(architecture=90, multiprocessors=4)
    check(cuda, adjoint.sample(1, L, H, 40, 1, N, "bfloat16", D="H", states=L == 300))


@pytest.mark.parametrize("L", [1, 64, 65, 128, 129, 256])
def test_lengths(cuda, pretend, L):
    pretend()
    check(cuda, usual(L))


@pytest.mark.parametrize("absent", ["D", "state", "dstate", "D state dstate"])
def test_optional_operands(cuda, pretend, absent):
    pretend()
    check(cuda, usual()._replace(**dict.fromkeys(absent.split())))


@pytest.mark.parametrize("layout", [*LAYOUTS.values(), Layout(order=(0, 2, 3, 1))], ids=str)
def test_layouts(cuda, pretend, layout):
    pretend()
    operands = usual(200, 3)
    placed = {name: Placed(getattr(operands, name), layout) for name in ("x", "B", "dy", "state")}
    check(cuda, operands, **placed, step=Placed(operands.step, LAYOUTS["strided"]))


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize(
    ("dtype", "P", "N"), [("bfloat16", 64, 128), ("float16", 81, 300), ("float32", 40, 200)]
)
def test_the_gate_and_the_making_of_steps(cuda, pretend, gpu, dtype, P, N):
    if dtype == "float32" and gpu != "sm_90a":
        pytest.skip("is composed of other calls")
    pretend(**GPUS[gpu], multiprocessors=8)
    given, random = adjoint.sample(1, 330, 3, P, 1, N, dtype, D="H"), np.random.default_rng(1)
    A, bias = -random.uniform(1, 16, 3).astype("f"), random.uniform(-1, 1, 3).astype("f")
    z = random.standard_normal(given.x.shape).astype(dtype)
    layer = given.x, np.log(given.step), A, given.B, given.C, given.D, z, bias, None, given.state
    operands, options = (*layer, None, given.dy, given.dstate), (True, (0.002, 0.08))
    found, again = (WHOLE.run(list(map(cuda.put, operands)), options) for _ in range(2))
    exact = adjoint.whole_reference(operands, options[1])
    for gradient, repeated, expected in zip(found, again, exact, strict=True):
        assert relative_error(cuda.get(gradient), expected) <= 3 * BOUNDS[dtype]
        assert same_bits(cuda.get(gradient), cuda.get(repeated))


def test_the_gradient_of_a_sum_is_one_broadcast_number(cuda, pretend):
    pretend()
    operands = usual()
    dy = Placed(np.ones((1, 1, 1, 1), "bfloat16"), Layout(), operands.x.shape)
    check(cuda, operands._replace(dy=np.ones_like(operands.x)), dy=dy)


def test_packed_sequences_keep_a_nan_to_themselves(cuda, pretend):
    pretend()
    operands = usual(700, 3, offsets=OFFSETS)
    clean = check(cuda, operands)
    operands.x[0, 30] = operands.dy[0, 30] = operands.log_decay[0, 30] = np.nan
    spoiled, others = run(cuda, operands), np.r_[:5, 70:700]
    for name in ("x", "step", "log_decay", "B", "C"):
        assert np.isnan(spoiled[name]).any()
        assert same_bits(spoiled[name][:, others], clean[name][:, others])


def test_an_infinite_decay_has_no_gradient(cuda, pretend):
    pretend()
    operands, resets = usual(), [0, 31, 32, 63, 64, 127, 128, 130, *range(200, 250), 299]
    operands.log_decay[:, resets] = -np.inf
    assert not check(cuda, operands)["log_decay"][:, resets].any()


@pytest.mark.parametrize("log_decay", [-20, -1e-3, 0, 0.01])
def test_the_gradient_of_a_decay_does_not_cancel(cuda, pretend, log_decay):
    pretend()
    operands = usual(700, 3)
    operands.log_decay[...] = log_decay
    check(cuda, operands)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("log_decay", [0.5, 3, 1000])
def test_growth_times_nothing(cuda, pretend, dtype, log_decay):
    pretend()
    operands = adjoint.sample(1, 300, 7, 64, 1, 128, dtype, D="H", states=False)
    operands.x[:, :-3] = operands.dy[:, 3:] = 0
    operands.log_decay[:, 3:-3] = log_decay
    found = run(cuda, operands)
    operands.log_decay[:, 3:-3] = 0  # Neither S nor G is anything but zero there.
    for name, expected in adjoint.reference(operands).items():
        if name in found:
            np.testing.assert_allclose(found[name].astype(float), expected, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("gpu", GPUS)
@SPLITS
def test_a_small_case_for_the_sanitizer(cuda, pretend, gpu, multiprocessors):
    pretend(**GPUS[gpu], multiprocessors=multiprocessors)
    check(cuda, usual(130, 5))


def test_wild_offsets_neither_hang_nor_fault(cuda, pretend):
    pretend()
    operands, random = usual(700, 3, offsets=OFFSETS), np.random.default_rng(0)
    for limit in (800, 2**31, 2**62) * 3:
        run(cuda, operands, indices=random.integers(-limit // 8, limit, len(OFFSETS)))
    check(cuda, operands)
