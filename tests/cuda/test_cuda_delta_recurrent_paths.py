"""The token-by-token delta rule on a GPU, with each way of spreading a state over threads."""

import numpy as np
import pytest

from tests.cuda.declared_layers import check_gradients
from xscan.conformance.layers import DELTA_RULE
from xscan.conformance.layouts import LAYOUTS, Placed


def check(cuda, arguments):
    DELTA_RULE.check(cuda, arguments)
    options = arguments.get("scale"), "normalize_qk" in arguments
    check_gradients(cuda, DELTA_RULE, arguments, options)


@pytest.mark.parametrize("multiprocessors", [1, 999], ids=["wide", "narrow"])
@pytest.mark.parametrize(
    ("dtype", "K", "V", "decay"),
    [("float32", 128, 128, ""), ("float32", 37, 70, "log_decay[K]"), ("float64", 300, 6, "")],
)
def test_packed_sequences(cuda, pretend, multiprocessors, dtype, K, V, decay):
    pretend(multiprocessors=multiprocessors)
    extras = f"{DELTA_RULE.everything} {decay}"
    arguments = DELTA_RULE.sample(1, 300, K=K, V=V, dtype=dtype, extras=extras)
    arguments["cu_seqlens"] = np.array([0, 0, 5, 69, 70, 300, 300])
    check(cuda, arguments | {"initial_state": DELTA_RULE.states(arguments, 6)})


def test_no_options(cuda):
    check(cuda, DELTA_RULE.sample())


def test_views(cuda):
    arguments = DELTA_RULE.sample(extras="log_decay[K] initial_state")
    check(cuda, {name: Placed(x, LAYOUTS["transposed"]) for name, x in arguments.items()})


def test_turing(cuda, pretend):
    pretend(architecture=75, shared_bytes=64 * 1024)
    check(cuda, DELTA_RULE.full(dtype="float16"))
