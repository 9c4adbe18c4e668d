"""Each path of SSD's CUDA kernels, reached by planning for other GPUs than the one present."""

import numpy as np
import pytest

import xscan
from xscan.conformance import samples
from xscan.conformance.layers import HALF_AND_FULL, SSD
from xscan.conformance.layouts import Layout, Placed
from xscan.conformance.target import same_bits

OFFSETS = [0, 0, 5, 70, 71, 71, 128, 128, 900, 1000, 1000]


def check(cuda, arguments, *words, slack=1):
    """Require a schedule that has these words, and right results that repeat."""
    operands, options = SSD.positional(cuda.put(arguments))
    schedule = cuda.explain("ssd", *operands, **options).schedule
    assert all(word in schedule for word in words), schedule
    assert all(map(same_bits, SSD.check(cuda, arguments, slack), SSD.run(cuda, arguments)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize(
    ("architecture", "words"),
    [(75, ["general"]), (80, ["mma.sync", "of 1 x"]), (90, ["wgmma", "of 2 x"])],
    ids=["sm_75", "sm_80", "sm_90a"],
)
def test_each_architecture(cuda, pretend, dtype, architecture, words):
    pretend(architecture=architecture, multiprocessors=1)
    arguments = SSD.full(2, 600, 6, 64, 1, 128, dtype=dtype)
    check(cuda, arguments, *words)


def test_a_spare_unit(cuda, pretend):
    pretend(architecture=90, multiprocessors=1)
    check(cuda, SSD.sample(1, 200, 14, 48, 2, 64, dtype="bfloat16", extras="D[H,P]"), "of 2 x")


def test_a_last_wave_of_half_blocks(cuda, pretend):
    pretend(architecture=90, multiprocessors=8)
    arguments = SSD.full(5, 60, 7, 64, 1, 64, dtype="bfloat16")
    check(cuda, arguments, "of half that")


def test_a_single_stage(cuda, pretend):
    pretend(architecture=80, shared_bytes=99 * 1024)
    check(cuda, SSD.sample(1, 300, 2, 64, 1, 256, dtype="bfloat16"), "fused")


@HALF_AND_FULL
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("offsets", [None, OFFSETS], ids=["whole", "packed"])
def test_a_split_length(cuda, pretend, dtype, architecture, offsets):
    pretend(architecture=architecture, multiprocessors=64)
    arguments = SSD.full(1, 1000, 2, 80, 1, 96, dtype=dtype)
    arguments["A"] = np.float32([-0.05, -2])  # The first head remembers every span.
    if offsets:
        arguments |= {"cu_seqlens": offsets, "initial_state": samples.values((10, 2, 80, 96))}
    check(cuda, arguments, "length split", slack=2)


def short_sequences(dtype, L, H):
    """Pack sequences of 0 to 400 tokens, whose states hardly fade, with an initial state each."""
    arguments = SSD.full(1, L, H, 80, 1, 96, dtype=dtype)
    ends = np.random.default_rng(0).choice([0, 1, 64, 130, 257, 400], L).cumsum()
    offsets = [0, *ends[ends < L].tolist(), L]
    initial = samples.values((len(offsets) - 1, H, 80, 96))
    A = np.full(H, -0.05, np.float32)
    return arguments | {"A": A, "cu_seqlens": offsets, "initial_state": initial}


@HALF_AND_FULL
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("multiprocessors", [10, 26], ids=["relays", "relays_and_summaries"])
def test_short_sequences_are_relayed(cuda, pretend, dtype, architecture, multiprocessors):
    pretend(architecture=architecture, multiprocessors=multiprocessors)
    check(cuda, short_sequences(dtype, 3000, 1), "length split", slack=2)


def test_relays_among_more_blocks_than_can_run_at_once(cuda, pretend):
    pretend(multiprocessors=1000)
    check(cuda, short_sequences("bfloat16", 4000, 24), "length split", slack=2)


@HALF_AND_FULL
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("names", ["x", "xBC"])
@pytest.mark.parametrize("L", [200, 203])
def test_time_is_contiguous(cuda, pretend, dtype, architecture, names, L):
    pretend(architecture=architecture, multiprocessors=1)
    arguments = SSD.sample(2, L, 2, 64, 1, 128, dtype=dtype, extras="D")
    layout = Layout(order=(0, 2, 3, 1))
    check(cuda, arguments | {name: Placed(arguments[name], layout) for name in names}, "fused")


def test_a_huge_step_in_float16(cuda, pretend):
    pretend()
    arguments = SSD.sample(dtype="float16")
    arguments["dt"][:, 9], arguments["x"][:, 9] = 1e6, 0
    check(cuda, arguments, "fused")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("architecture", [80, 90])
def test_growing_chunks_among_plain_ones(cuda, pretend, dtype, architecture):
    pretend(architecture=architecture, multiprocessors=64)
    arguments = SSD.full(1, 1000, 2, 80, 1, 96, dtype=dtype)
    log_decay = np.full((1, 1000, 2), -0.03, np.float32)
    log_decay[:, [0, 63, 200, 201, 650, 999], 0] = 1
    check(cuda, arguments | {"A": None, "log_decay": log_decay}, "length split", slack=2)


@pytest.mark.parametrize("architecture", [75, 80, 90])
@pytest.mark.parametrize("multiprocessors", [8, 64])
def test_hostile_offsets_neither_hang_nor_fault(cuda, pretend, architecture, multiprocessors):
    pretend(architecture=architecture, multiprocessors=multiprocessors)
    arguments = SSD.sample(1, 1000, 2, dtype="bfloat16")
    operands, _ = SSD.positional(cuda.put(arguments))
    random = np.random.default_rng(0)
    for limit in (1200, 2**31, 2**62) * 4:
        offsets = cuda.put(random.integers(-limit // 8, limit, len(OFFSETS)))
        cuda.get(cuda.call("ssd", *operands, cu_seqlens=offsets))
    check(cuda, arguments | {"cu_seqlens": np.array(OFFSETS)})


def test_steps_replay_in_a_graph(cuda):
    import cupy

    arguments = SSD.sample(L=1, P=64, N=128, extras="D z softplus initial_state")
    state = cuda.put(arguments["initial_state"])
    operands, options = SSD.positional(cuda.put(SSD.tokens(arguments, 0)))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream() as stream:
        xscan.ssd_step(*operands, **options, state=state, inplace=True)
        stream.begin_capture()
        y, _ = xscan.ssd_step(*operands, **options, state=state, inplace=True)
        graph = stream.end_capture()
        for _ in range(3):
            graph.launch(stream)
        stream.synchronize()
    four = {k: np.repeat(v, 4, 1) if k in SSD.per_token else v for k, v in arguments.items()}
    right_y, right_state = SSD.expected(four)
    np.testing.assert_allclose(cuda.get(y), right_y[:, -1], rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(cuda.get(state), right_state, rtol=1e-5, atol=1e-6)
