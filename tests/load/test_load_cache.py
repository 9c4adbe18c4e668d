"""The kernel cache on disk, as whole processes see it. tests/opencl has OpenCL's own faults."""

import pytest

import xscan
from tests.load import jobs


@pytest.fixture(params=["numpy", "cuda"])
def backend(request):
    if request.param not in xscan.available_backends():
        pytest.skip("needs an NVIDIA GPU")
    return request.param


def scan(backend, **environment):
    jobs.finish(jobs.start(jobs.scan, backend, **environment))


def files(folder):
    return {path: (path.stat().st_ino, path.stat().st_size) for path in folder.iterdir()}


def test_several_processes_fill_one_cache_and_the_next_compiles_nothing(backend, tmp_path):
    cache = tmp_path / "not" / "there yet"
    for process in [jobs.start(jobs.scan, backend, XSCAN_CACHE_DIR=cache) for _ in range(3)]:
        jobs.finish(process)
    filled = files(cache)
    assert filled
    assert not list(cache.glob("*.part"))
    scan(backend, XSCAN_CACHE_DIR=cache)
    assert files(cache) == filled


def test_truncated_files_are_compiled_again(backend, tmp_path):
    scan(backend, XSCAN_CACHE_DIR=tmp_path)
    cut = {
        path: size // 2 * (n % 2 == 0)
        for n, (path, (_, size)) in enumerate(files(tmp_path).items())
    }
    assert cut
    for path, size in cut.items():
        path.write_bytes(path.read_bytes()[:size])
    scan(backend, XSCAN_CACHE_DIR=tmp_path)
    assert all(path.stat().st_size > size for path, size in cut.items())


def test_the_cache_is_private_and_under_home_unless_another_is_named(tmp_path):
    home, named = tmp_path / "home", tmp_path / "named"
    scan("numpy", HOME=home, XDG_CACHE_HOME=None, XSCAN_CACHE_DIR=named)
    assert not (home / ".cache/xscan").exists()
    scan("numpy", HOME=home, XDG_CACHE_HOME=None, XSCAN_CACHE_DIR=None)
    assert files(home / ".cache/xscan")
    assert not (home / ".cache/xscan").stat().st_mode & 0o077


def test_a_read_only_home(backend, tmp_path):
    (tmp_path / ".cache").touch()  # Permissions alone would not stop root.
    tmp_path.chmod(0o500)
    scan(backend, HOME=tmp_path, XDG_CACHE_HOME=None, XSCAN_CACHE_DIR=None)


def test_a_folder_that_others_can_write_is_not_used(tmp_path):
    tmp_path.chmod(0o777)
    scan("numpy", XSCAN_CACHE_DIR=tmp_path)
    assert not files(tmp_path)
