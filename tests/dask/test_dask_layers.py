"""A layer that Dask knows only from its declaration."""

import numpy as np
import pytest

from xscan.conformance import samples
from xscan.conformance.layers import SSD
from xscan.frontend.function import REGISTRY


@pytest.fixture(autouse=True)
def _no_transitions(monkeypatch):
    monkeypatch.setitem(vars(REGISTRY["ssd"]), "transitions", None)


def test_the_state_passes_from_chunk_to_chunk(chunked):
    SSD.check(chunked, SSD.full(b=3))


@pytest.mark.parametrize("initial", [None, samples.values((9, 4, 32, 16))], ids=np.ndim)
def test_packed_sequences(chunked, initial):
    chunked.chunks, offsets = 24, [0, 0, 5, 6, 6, 7, 50, 61, 70, 70]
    SSD.check(chunked, SSD.sample(b=1) | {"cu_seqlens": offsets, "initial_state": initial})
