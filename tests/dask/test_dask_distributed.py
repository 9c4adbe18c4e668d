"""Worker processes on loopback."""

import os
import signal
import time

import numpy as np
import pytest

import xscan
from xscan.conformance import reference, samples
from xscan.conformance.layers import SSD

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

from tests.dask.streams import JOBS, take_peak  # noqa: E402


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        local_directory=str(tmp_path_factory.mktemp("workers")),
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def test_a_user_operator_and_a_layer(client):
    maps, arguments = samples.maps((1000,)), SSD.full()
    scanned = xscan.associative_scan(
        lambda f, g: (f[0] * g[0], g[0] * f[1] + g[1]), tuple(da.from_array(x, 77) for x in maps)
    )
    operands, options = SSD.positional(
        {
            name: da.from_array(x, (1, 16, -1, -1)[: x.ndim]) if isinstance(x, np.ndarray) else x
            for name, x in arguments.items()
        }
    )
    results = client.compute([*scanned, *xscan.ssd(*operands, **options)], sync=True)
    np.testing.assert_array_equal(results[:2], reference.scan(reference.affine, maps, (1, 0)))
    SSD.assert_right(results[2:], arguments)


@pytest.mark.parametrize("job", ["reverse", "ssd"])
def test_workers_hold_a_few_chunks_at_any_length(client, job):
    def peak(chunks):
        client.run(take_peak)
        client.compute(JOBS[job](chunks).sum(), sync=True)
        return sum(client.run(take_peak).values())

    peak(16)  # While one worker compiles, another would run ahead.
    for chunks in (16, 160):
        # So it does if the system holds one up, which is why a try may be repeated.
        assert any(0 < peak(chunks) <= 28 for _ in range(5))


def test_a_worker_killed_midway_changes_no_bit(client, tmp_path):
    held, released = tmp_path / "held", tmp_path / "released"

    def hold(chunk, block_id=None):
        """Keep the worker that has the middle chunk of the result waiting, and say which it is."""
        if block_id == (8,) and not released.exists():
            held.with_suffix(".draft").write_text(str(os.getpid()))
            held.with_suffix(".draft").rename(held)
            while not released.exists():
                time.sleep(0.01)
        return chunk

    sums = xscan.cumulative_sum(da.from_array(samples.values((2**18,)), 2**14))
    future = client.compute(sums.map_blocks(hold, meta=sums._meta))
    try:
        while not (held.exists() or future.done()):
            time.sleep(0.01)
        victim = int(held.read_text())
        assert victim in client.run(os.getpid).values()
        os.kill(victim, signal.SIGKILL)
    finally:
        released.touch()
    assert future.result().tobytes() == sums.compute(scheduler="synchronous").tobytes()
    assert victim not in client.run(os.getpid).values()
