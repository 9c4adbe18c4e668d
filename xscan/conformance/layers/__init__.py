"""Each layer's reference and sample inputs. The tests of what all layers share walk `LAYERS`."""

from collections.abc import Callable, Iterable
from typing import Any

import pytest

from xscan.conformance.layers.causal_conv import CAUSAL_CONV
from xscan.conformance.layers.delta_rule import DELTA_RULE
from xscan.conformance.layers.harness import BOUNDS, Layer
from xscan.conformance.layers.selective_scan import SELECTIVE_SCAN
from xscan.conformance.layers.ssd import SSD

__all__ = ["BOUNDS", "CAUSAL_CONV", "DELTA_RULE", "SELECTIVE_SCAN", "SSD"]

LAYERS = (SSD, DELTA_RULE, SELECTIVE_SCAN, CAUSAL_CONV)

EVERY_LAYER = pytest.mark.parametrize("layer", LAYERS, ids=repr)
HALF_AND_FULL = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])


def each(name: str, cases: Callable[[Layer], Iterable[Any]]) -> pytest.MarkDecorator:
    """Run a test for each `layer` and each of its own cases."""
    pairs = [(layer, case) for layer in LAYERS for case in cases(layer)]
    return pytest.mark.parametrize(("layer", name), pairs, ids=str)
