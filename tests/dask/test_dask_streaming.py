"""A scan holds a few chunks at any length. One thread makes the count independent of timing."""

import pytest

pytest.importorskip("dask.array")

from tests.dask.streams import JOBS, stored, take_peak


def peak(job):
    take_peak()
    job.compute(scheduler="threads", num_workers=1)
    return take_peak()


@pytest.mark.parametrize("chunks", [24, 240])
@pytest.mark.parametrize("job", JOBS)
def test_a_few_chunks_are_held_for_a_reduction(job, chunks):
    # Dask's own reduction takes its subtrees in any order, and each cut holds a window's chunks.
    assert 0 < peak(JOBS[job](chunks).sum()) <= (36 if job.endswith("window") else 12)


@pytest.mark.parametrize("chunks", [24, 240])
@pytest.mark.parametrize("job", ["forward", "reverse", "ssd"])
def test_a_few_chunks_are_held_for_a_store(job, chunks):
    assert 0 < peak(stored(JOBS[job](chunks))) <= 12
