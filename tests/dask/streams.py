"""Jobs whose input is made a chunk at a time, and a count of the chunks that are alive."""

import itertools
import weakref

import dask.array as da
import numpy as np

import xscan

_alive, _peak = set(), [0]
_names = map("ones-{}".format, itertools.count())


def _counted(chunk):
    chunk = chunk.copy()
    _alive.add(id(chunk))
    weakref.finalize(chunk, _alive.discard, id(chunk))
    _peak[0] = max(_peak[0], len(_alive))
    return chunk


def take_peak():
    """Return the most chunks that this process has held since the last call."""
    peak, _peak[0] = _peak[0], 0
    return peak


def ones(chunks, *others, before=()):
    shape = (*before, 16 * chunks, *others)
    x = da.ones(shape, chunks=(*before, 16, *(4 for _ in others)), name=next(_names))
    return x.map_blocks(_counted, meta=x._meta)


def _segmented(chunks):
    ids = da.arange(16 * chunks, chunks=16) // 40
    return xscan.cumulative_sum(ones(chunks), initial=1.0, segment_ids=ids)


def _uneven(chunks):
    """Far more tasks lie behind each of the later chunks than behind the earlier."""
    costly = ones(chunks // 2) + da.zeros((9, 8 * chunks), chunks=(3, 16)).sum(axis=0)
    x = da.concatenate([ones(chunks // 2), costly])
    return xscan.cumulative_sum(x.map_blocks(_counted, meta=x._meta))


def _masked(chunks):
    x = ones(chunks)
    return xscan.cumulative_sum(x[x > 0].map_blocks(_counted, meta=x._meta))


def _offsets(chunks):
    return xscan.Offsets([0, 5, 100, 16 * chunks])


def _labels(chunks):
    return xscan.Labels(da.arange(16 * chunks, chunks=16) % 3, 3)


def _ssd(chunks, **options):
    x = ones(chunks, 1, 1, before=(1,))
    return xscan.ssd(x, x[..., 0], -da.ones(1), x, x, **options).y


def _delta_rule(chunks):
    x = ones(chunks, 1, 1, before=(1,))
    return xscan.gated_delta_rule(x, x, x, x[..., 0]).y


JOBS = {
    "forward": lambda n: xscan.cumulative_sum(ones(n)),
    "reverse": lambda n: xscan.cumulative_sum(ones(n), reverse=True),
    "2-D": lambda n: xscan.cumulative_sum(ones(n // 2, 8), axis=0),
    "segmented": _segmented,
    "twice": lambda n: xscan.cumulative_max(xscan.cumulative_sum(ones(n))),
    "user": lambda n: xscan.associative_scan(lambda a, b: a * b, ones(n)),
    "recurrence": lambda n: xscan.linear_recurrence(0.5, ones(n)),
    "uneven": _uneven,
    "masked": _masked,
    "window": lambda n: xscan.mean(ones(n), by=xscan.Window(5, center=True)),
    "long window": lambda n: xscan.sum(ones(n), by=xscan.Window(40)),
    "expanding window": lambda n: xscan.sum(ones(n), by=xscan.Window(10**9)),
    "offsets": lambda n: xscan.sum(ones(n), by=_offsets(n)),
    "labels": lambda n: xscan.sum(ones(n), by=_labels(n)),
    "scan by offsets": lambda n: xscan.cumulative_sum(ones(n), by=_offsets(n), reverse=True),
    "scan by labels": lambda n: xscan.cumulative_sum(ones(n), by=_labels(n)),
    "ssd": _ssd,
    "delta rule": _delta_rule,
    "packed": lambda n: _ssd(n, cu_seqlens=[0, 5, 100, 16 * n]),
}


def stored(y):
    """Return the job of writing each chunk away."""
    return da.store(y, np.empty(y.shape), compute=False, lock=False)
