"""Lets the conformance suite's checks drive Dask arrays, cut into awkward chunks."""

import dask.array
import numpy as np

import xscan
from xscan import dispatch
from xscan.conformance.layouts import Placed, on_host
from xscan.conformance.target import Target
from xscan.frontend.function import REGISTRY
from xscan.layers.layer import Layer


class ChunkedTarget(Target):
    """Cuts every axis of every operand in its own random way, with empty chunks among them."""

    def __init__(self, backend):
        super().__init__(dispatch.load(backend), lambda function: None)
        self.chunks, self._random, self.leading_axes = 4, np.random.default_rng(0), None

    def put(self, argument):
        if not isinstance(argument, np.ndarray | Placed):
            return super().put(argument)
        host = np.array(on_host(argument))
        chunks = [self._cut(size, axis) for axis, size in enumerate(host.shape)]
        own = xscan.asarray(host, backend=self.name)
        return dask.array.from_array(own, tuple(chunks), asarray=False, name=False)

    def get(self, result):
        if isinstance(result, tuple):
            return tuple(map(self.get, result))
        assert isinstance(result, dask.array.Array)
        host = xscan.asarray(result.map_blocks(as_declared, meta=result._meta), backend="numpy")
        assert (host.shape, host.dtype) == (result.shape, result.dtype)
        return host

    def run(self, function, *arguments, **options):
        declared = REGISTRY[function]
        self.leading_axes = 2 - declared.step if isinstance(declared, Layer) else None
        return super().run(function, *arguments, **options)

    def _cut(self, size, axis):
        if self.leading_axes is not None and axis >= self.leading_axes:
            return (size,)
        edges = np.sort(self._random.integers(0, size + 1, self.chunks - 1))
        return tuple(np.diff([0, *edges, size]).tolist())


def as_declared(chunk, block_info=None):
    assert chunk.shape == block_info[None]["chunk-shape"]
    return chunk
