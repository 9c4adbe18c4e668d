"""Each path of the delta rule on tensor cores, reached by planning for other GPUs."""

import numpy as np
import pytest

from xscan.conformance.layers import DELTA_RULE
from xscan.conformance.layouts import LAYOUTS, Layout, Placed
from xscan.conformance.target import same_bits

OFFSETS = [0, 0, 5, 70, 71, 71, 128, 128, 1900, 2000, 2000]
EITHER_DECAY = pytest.mark.parametrize("decay", ["log_decay", "log_decay[K]"])
EITHER_TYPE = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
EITHER_GPU = pytest.mark.parametrize("architecture", [80, 90])


def sample(decay, dtype="bfloat16", **sizes):
    sizes = {"b": 1, "L": 300, "H": 2, "G": 1, "K": 128, "V": 128} | sizes
    return DELTA_RULE.sample(dtype=dtype, extras=f"{DELTA_RULE.everything} {decay}", **sizes)


def check(cuda, arguments, *words, slack=1):
    """Require a schedule that has these words, and right results that repeat."""
    operands, options = DELTA_RULE.positional(cuda.put(arguments))
    schedule = cuda.explain("gated_delta_rule", *operands, **options).schedule
    assert all(word in schedule for word in ("chunked", *words)), schedule
    results = DELTA_RULE.check(cuda, arguments, slack)
    assert all(map(same_bits, results, DELTA_RULE.run(cuda, arguments)))


@EITHER_DECAY
@pytest.mark.parametrize(
    ("architecture", "words"), [(80, ["mma.sync", "1 x"]), (90, ["wgmma", "2 x", "copy engine"])]
)
def test_each_architecture(cuda, pretend, decay, architecture, words):
    pretend(architecture=architecture, multiprocessors=1)
    check(cuda, sample(decay, b=3), *words)


@EITHER_DECAY
@pytest.mark.parametrize(("K", "V"), [(32, 32), (96, 192), (256, 256), (50, 21)])
def test_sizes(cuda, pretend, decay, K, V):
    pretend(multiprocessors=2)
    check(cuda, sample(decay, "float16", K=K, V=V))


def test_a_single_stage(cuda, pretend):
    pretend(architecture=80, shared_bytes=99 * 1024)
    check(cuda, sample("log_decay"))


@EITHER_DECAY
@EITHER_GPU
@pytest.mark.parametrize("offsets", [None, OFFSETS], ids=["whole", "packed"])
def test_a_cut_sequence_forgets_nothing(cuda, pretend, decay, architecture, offsets):
    pretend(architecture=architecture, multiprocessors=64)
    arguments = sample(decay, L=2000, H=1, V=80)
    arguments["log_decay"] /= 100
    arguments["beta"] /= 20
    if offsets:
        arguments |= {"cu_seqlens": offsets, "initial_state": DELTA_RULE.states(arguments, 10)}
    check(cuda, arguments, "may cut")


@EITHER_DECAY
def test_spans_are_summed_up_in_halves(cuda, pretend, decay):
    pretend(architecture=90, multiprocessors=4)
    arguments = sample(decay, L=12_345, H=1)
    arguments["log_decay"] /= 1000
    arguments["beta"] /= 100
    check(cuda, arguments, "in halves")


@EITHER_DECAY
@pytest.mark.parametrize("multiprocessors", [1, 4])
def test_whole_and_partial_chunks_follow_each_other(cuda, pretend, decay, multiprocessors):
    """The engine moves the whole ones, and must not carry a NaN over a boundary."""
    pretend(architecture=90, multiprocessors=multiprocessors)
    offsets = np.cumsum([0, 64, 1, 128, 63, 65, 5, 5, 5, 5, 5, 384, 64, 200, 30])
    arguments = sample(decay, L=offsets[-1])
    arguments |= {"cu_seqlens": offsets, "initial_state": DELTA_RULE.states(arguments, 14)}
    check(cuda, arguments, "copy engine")
    y, _ = DELTA_RULE.run(cuda, arguments)
    for name in "qkv":
        arguments[name][:, offsets[4] : offsets[5]] = np.nan
    spoilt, _ = DELTA_RULE.run(cuda, arguments)
    for others in (slice(offsets[4]), slice(offsets[5], None)):
        assert same_bits(y[:, others], spoilt[:, others])


@EITHER_DECAY
def test_short_sequences_share_a_span(cuda, pretend, decay):
    pretend(multiprocessors=6)
    arguments, ends = sample(decay, L=1500), np.random.default_rng(0).integers(0, 150, 20).cumsum()
    offsets = [0, *ends[ends < 1500], 1500]
    initial = DELTA_RULE.states(arguments, len(offsets) - 1)
    check(cuda, arguments | {"cu_seqlens": offsets, "initial_state": initial})


@EITHER_DECAY
@EITHER_TYPE
@EITHER_GPU
def test_each_kind_of_chunk_follows_each(cuda, pretend, decay, dtype, architecture):
    """Keys are alike or not, and decays strong or mild, in turn."""
    pretend(architecture=architecture, multiprocessors=1)
    arguments = sample(decay, dtype, L=64 * 17)
    for chunk, kind in enumerate("00102031121322330"):
        tokens = slice(64 * chunk, 64 * chunk + 64)
        if kind in "13":
            arguments["k"][:, tokens] += 2 * arguments["k"][:, :1]
        if kind in "23":
            arguments["log_decay"][:, tokens, ..., ::2] *= 300
    check(cuda, arguments)


@EITHER_DECAY
@EITHER_GPU
@pytest.mark.parametrize(
    "layout", [Layout(order=(0, 2, 3, 1)), LAYOUTS["offset"]], ids=["by_time", "unaligned"]
)
def test_layouts(cuda, pretend, decay, architecture, layout):
    pretend(architecture=architecture, multiprocessors=1)
    arguments = sample(decay, L=200)
    arguments["log_decay"][:, 100:] *= 300
    names = [name for name in DELTA_RULE.per_token if arguments[name].ndim == 4]
    check(cuda, arguments | {name: Placed(arguments[name], layout) for name in names})


@pytest.mark.parametrize("multiprocessors", [8, 64])
def test_wild_offsets_neither_hang_nor_fault(cuda, pretend, multiprocessors):
    pretend(multiprocessors=multiprocessors)
    arguments, random = (
        DELTA_RULE.sample(1, 2000, 1, G=1, dtype="float16"),
        np.random.default_rng(0),
    )
    operands, _ = DELTA_RULE.positional(cuda.put(arguments))
    for limit in (2400, 2**31, 2**62) * 4:
        offsets = cuda.put(random.integers(-limit // 8, limit, len(OFFSETS)))
        cuda.get(cuda.call("gated_delta_rule", *operands, cu_seqlens=offsets))
    check(cuda, arguments | {"cu_seqlens": np.array(OFFSETS)})
