"""Each way in which the convolution's kernels move their arrays, on a GPU."""

import numpy as np
import pytest

from tests.cuda.declared_layers import check_gradients
from xscan.conformance.layers import CAUSAL_CONV
from xscan.conformance.layouts import DENSE, LAYOUTS, Layout, Placed

BY_TIME = Layout(order=(0, 2, 1))
EVERY_AXIS = pytest.mark.parametrize(
    "layout", [DENSE, BY_TIME, LAYOUTS["strided"]], ids=["channels", "time", "neither"]
)


def check(cuda, arguments, layout=DENSE, dy_layout=None):
    dy = np.random.default_rng(1).standard_normal(arguments["x"].shape).astype(arguments["x"].dtype)
    arguments = arguments | {"x": Placed(arguments["x"], layout)}
    CAUSAL_CONV.check(cuda, arguments)
    arguments["dy"] = Placed(dy, dy_layout or layout)
    check_gradients(cuda, CAUSAL_CONV, arguments, ("activation" in arguments,))


@EVERY_AXIS
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_packed_sequences(cuda, layout, dtype):
    arguments = CAUSAL_CONV.full(1, 1104, 136, dtype=dtype)
    arguments["cu_seqlens"] = np.array([0, 0, 1, 3, 63, 64, 130, 256, 256, 1101, 1104])
    check(cuda, arguments | {"initial_state": CAUSAL_CONV.states(arguments, 10)}, layout)


@pytest.mark.parametrize("layout", [DENSE, BY_TIME], ids=["channels", "time"])
@pytest.mark.parametrize(("L", "E", "W"), [(200, 3, 1), (203, 70, 2), (328, 8, 7), (168, 5, 40)])
def test_sizes(cuda, layout, L, E, W):
    check(cuda, CAUSAL_CONV.full(3, L, E, W, dtype="float16"), layout)


def test_x_and_dy_differ_in_layout(cuda):
    arguments = CAUSAL_CONV.sample(2, 600, 200, dtype="bfloat16")
    check(cuda, arguments, BY_TIME, DENSE)
    check(cuda, arguments, DENSE, BY_TIME)


def test_turing(cuda, pretend):
    pretend(architecture=75, shared_bytes=64 * 1024)
    check(cuda, CAUSAL_CONV.full(dtype="bfloat16"))
