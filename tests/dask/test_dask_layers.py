"""A layer that Dask knows only from its declaration."""

import numpy as np
import pytest

from xscan.conformance import layer, samples
from xscan.layers.ssd.functions import SSD


@pytest.fixture(autouse=True)
def _no_transitions(monkeypatch):
    monkeypatch.setitem(vars(SSD), "transitions", None)


def test_the_state_passes_from_chunk_to_chunk(chunked):
    layer.check(chunked, layer.sample(b=3, extras=layer.EVERYTHING))


@pytest.mark.parametrize("initial", [None, samples.values((9, 4, 32, 16))], ids=np.ndim)
def test_packed_sequences(chunked, initial):
    chunked.chunks, offsets = 24, [0, 0, 5, 6, 6, 7, 50, 61, 70, 70]
    layer.check(chunked, layer.sample(b=1) | {"cu_seqlens": offsets, "initial_state": initial})
