"""Each path of the selective scan's CUDA kernels. Gradients are held to the CPU's, in float64."""

import numpy as np
import pytest

from tests.cuda.declared_layers import check_gradients
from xscan.conformance.checks import assert_equal
from xscan.conformance.layers import BOUNDS, HALF_AND_FULL, SELECTIVE_SCAN
from xscan.conformance.layouts import LAYOUTS, Layout, Placed
from xscan.conformance.target import same_bits
from xscan.frontend.function import REGISTRY


def check_forward(cuda, arguments, *words):
    """Require a schedule that has these words, and right results that repeat."""
    operands, options = SELECTIVE_SCAN.positional(cuda.put(arguments))
    schedule = cuda.explain("selective_scan", *operands, **options).schedule
    assert all(word in schedule for word in words), schedule
    first = SELECTIVE_SCAN.check(cuda, arguments)
    assert all(map(same_bits, first, SELECTIVE_SCAN.run(cuda, arguments)))


def check(cuda, arguments, *words):
    """Require that too of the gradients."""
    check_forward(cuda, arguments, *words)
    check_gradients(cuda, SELECTIVE_SCAN, arguments, ("dt_softplus" in arguments,))


def with_time_last(arguments, names=SELECTIVE_SCAN.per_token):
    orders = {name: (0, *range(2, arguments[name].ndim), 1) for name in names}
    return arguments | {name: Placed(arguments[name], Layout(order=orders[name])) for name in names}


@pytest.mark.parametrize("dtype", BOUNDS)
def test_whole_sequences(cuda, pretend, dtype):
    pretend(multiprocessors=1)
    check(cuda, SELECTIVE_SCAN.full(2, 150, 144, 2, dtype=dtype), "tiled")


@HALF_AND_FULL
@pytest.mark.parametrize(
    "offsets", [None, [0, 0, 5, 64, 192, 193, 193, 700]], ids=["one", "packed"]
)
def test_a_split_length(cuda, pretend, dtype, offsets):
    pretend(multiprocessors=64)
    arguments = SELECTIVE_SCAN.full(1, 700, 72, 1, dtype=dtype)
    arguments["A"][::2] /= 30  # These channels remember every span.
    if offsets:
        initial = SELECTIVE_SCAN.states(arguments, len(offsets) - 1)
        arguments |= {"cu_seqlens": np.array(offsets), "initial_state": initial}
    check(cuda, arguments, "split")


@pytest.mark.parametrize("length", [196, 67])
def test_time_is_contiguous(cuda, length):
    check(cuda, with_time_last(SELECTIVE_SCAN.full(2, length, 72, 1, dtype="bfloat16")))


def test_layouts_differ(cuda):
    arguments = with_time_last(SELECTIVE_SCAN.full(L=40, E=70), ("dt", "C"))
    check(cuda, arguments | {name: Placed(arguments[name], LAYOUTS["strided"]) for name in "xBA"})


@pytest.mark.parametrize("sizes", [(3, 3, 1), (33, 1, 5), (70, 1, 24), (17, 1, 128)], ids=str)
def test_state_sizes(cuda, sizes):
    check(cuda, SELECTIVE_SCAN.full(2, 70, *sizes))


@pytest.mark.parametrize(("size", "kernel"), [(256, "tiled"), (257, "general")])
def test_states_too_large_for_the_backward_pass(cuda, size, kernel):
    arguments = SELECTIVE_SCAN.full(1, 40, 10, 2, size) | {"cu_seqlens": [0, 7, 7, 40]}
    check_forward(cuda, arguments | {"initial_state": SELECTIVE_SCAN.states(arguments, 3)}, kernel)


@pytest.mark.parametrize(("dtype", "size"), [("bfloat16", 16), ("float64", 128)])
def test_turing(cuda, pretend, dtype, size):
    pretend(architecture=75, shared_bytes=64 * 1024)
    check(cuda, SELECTIVE_SCAN.full(1, 150, 40, 1, size, dtype=dtype))


def test_growth_and_no_options(cuda):
    arguments = SELECTIVE_SCAN.sample(L=200)
    arguments["A"][:2] = 0.5
    arguments["dt"][:, ::3] *= -0.5
    check(cuda, arguments)


@pytest.mark.parametrize(("rate", "step"), [(100, 1), (-100, -1)])
def test_one_token_of_infinite_growth_leaves_zero(cuda, rate, step):
    arguments = SELECTIVE_SCAN.sample(L=200)
    arguments["A"][...], arguments["dt"][...], arguments["x"][...] = rate, step, 0
    for result in SELECTIVE_SCAN.run(cuda, arguments):
        assert_equal(result, np.zeros_like(result))


@pytest.mark.parametrize("offsets", [[0, 150, 20, 200], [-9, 2**31 - 1, -5, 10**6]], ids=str)
def test_bad_offsets_cannot_harm_a_backward_pass(cuda, offsets):
    arguments = SELECTIVE_SCAN.sample(1, 200) | {"cu_seqlens": np.int32(offsets)}
    given, backward = (
        cuda.put(arguments | {"dy": arguments["x"]}),
        REGISTRY["selective_scan_backward"],
    )
    cuda.get(tuple(backward.run(tuple(map(given.get, backward.operands)), (False,))))
    check(cuda, arguments | {"cu_seqlens": np.int32([0, 20, 150, 200])})
