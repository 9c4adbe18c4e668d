"""The suite of Dask arrays, on Dask's default scheduler."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module

import xscan
from xscan.bench import folds
from xscan.bench.cases import Call, Case
from xscan.bench.devices import Device
from xscan.bench.peers import PEERS
from xscan.contract import Array

_COLUMNS, _CUTS = 4096, 4


def cases(device: Device, full: bool) -> Iterator[Case]:
    """Cumulative sums of 16 chunks in memory, from building the graph to one NumPy array."""
    if device.name not in PEERS["dask"].backends or not PEERS["dask"].is_present(device):
        return
    size = device.elements(full)
    table = (max(size // _COLUMNS, _CUTS), _COLUMNS)
    for shape, axis in (((size,), 0), (table, 1), (table, 0)):
        calls = {
            "xscan": partial(_bind, xscan.cumulative_sum, axis),
            "dask": partial(_bind, lambda x, axis: x.cumsum(axis), axis),
        }
        yield replace(folds.case(device, "cumsum/dask", folds.CUMSUM, shape, axis), calls=calls)


def _bind(function: Callable[..., Array], axis: int, x: Array) -> Call:
    chunks = [size // (_CUTS if x.ndim > 1 else _CUTS**2) for size in x.shape]
    chunked = import_module("dask.array").from_array(x, chunks, name=False)
    return lambda: function(chunked, axis=axis).compute()
