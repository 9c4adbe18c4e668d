"""What the CUDA backend needs of a machine, and how it loads and unloads its kernels."""

import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import xscan
from tests.cuda.devices import HOPPER
from xscan_cuda import adapter, compiler, runtime

DELAYED_STORE = """
extern "C" __global__ void store(int* target) {{
  for (long long start = clock64(); clock64() - start < {cycles};) {{}}
  *target = {value};
}}
"""


def storing(value, cycles=0):
    source = DELAYED_STORE.format(value=value, cycles=cycles)
    return runtime.Kernel(source, "store", runtime.device(0), layout="P", threads=1)


@pytest.fixture
def cupy(cuda):
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("architecture", [52, 61])
def test_an_old_gpu_is_refused_with_the_reason(architecture):
    with pytest.raises(RuntimeError, match=f"sm_{architecture}, but .* needs sm_70 .* opencl"):
        compiler.target_for(architecture)


@pytest.mark.parametrize("extra", ["cuda12", "cuda13"])
def test_the_extras_bring_the_headers_that_cupy_needs(extra, pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    assert any("cuda-runtime" in name for name in project["optional-dependencies"][extra])


def test_only_gpus_that_ran_a_kernel_are_listed(monkeypatch):
    def probe(ordinal):
        if architectures[ordinal] == 61:
            raise RuntimeError("too old")
        return "sm_90a"

    cuda = SimpleNamespace(
        is_hip=False,
        getDevice=lambda: 0,
        getDeviceCount=lambda: len(architectures),
        getDeviceProperties=lambda ordinal: {"name": b"GPU %d" % ordinal},
    )
    cupy = SimpleNamespace(cuda=SimpleNamespace(runtime=cuda))
    monkeypatch.setattr(adapter, "library", lambda: cupy)
    monkeypatch.setattr(adapter, "_probe", probe)
    monkeypatch.setattr(runtime, "device", lambda n: HOPPER._replace(architecture=architectures[n]))
    architectures = [90, 61, 90]
    assert adapter.backend.devices() == ["GPU 0 (sm_90a)", "GPU 2 (sm_90a)"]
    architectures = [61]
    with pytest.raises(RuntimeError, match="GPU 0 cannot run kernels: too old"):
        adapter.backend.devices()


def test_shared_zeros_are_cleared_before_any_is_taken_again(monkeypatch):
    def clear(address, value, size, stream):
        memory[address : address + size] = value

    memory, cuda = np.ones(runtime._ZEROS_BYTES, np.uint8), pytest.importorskip("cupy.cuda.runtime")
    monkeypatch.setattr(cuda, "malloc", lambda size: 0)
    monkeypatch.setattr(cuda, "memsetAsync", clear)
    zeros = runtime.Zeros(0)
    for size in 100 * [136, runtime.MOST_ZEROS]:
        address = zeros.take(size)
        assert (address % 16, np.sum(memory[address : address + size] == 0)) == (0, size)
        memory[address : address + size] = 1


def test_threads_share_the_default_streams_zeros(cupy):
    def totals(value):
        x = cupy.full(1 << 20, value, np.float32)
        return cupy.stack([xscan.sum(x) for _ in range(1000)]).tolist()

    with ThreadPoolExecutor(4) as threads:
        assert list(map(set, threads.map(totals, range(4)))) == [{n << 20} for n in range(4)]


def test_a_gpu_that_cannot_compile_is_not_available(cuda, monkeypatch):
    monkeypatch.setattr(adapter, "_PROBE", "not C++")
    adapter._probe.cache_clear()
    assert "cuda" not in xscan.available_backends()


def test_unloading_spares_kernels_in_flight_and_in_graphs(cupy, monkeypatch):
    def forget(value):
        runtime._load_module.cache_clear()
        storing(value).launch(1, 0, [results[2:].data.ptr])

    unloaded, unload = [], cupy.cuda.driver.moduleUnload
    monkeypatch.setattr(cupy.cuda.driver, "moduleUnload", lambda m: unloaded.append(unload(m)))
    monkeypatch.setattr(runtime, "_UNLOADED_TOGETHER", 1)
    results, stream = cupy.zeros(3, np.int32), cupy.cuda.Stream(non_blocking=True)
    forget(0)
    runtime._load_module.cache_clear()
    with stream:  # This first launch finds a module to unload, and has to leave it.
        stream.begin_capture()
        storing(1).launch(1, stream.ptr, [results.data.ptr])
        graph = stream.end_capture()
    storing(2, cycles=200_000_000).launch(1, stream.ptr, [results[1:].data.ptr])
    unloaded.clear()
    for value in range(3, 7):
        forget(value)
    assert len(unloaded) == 4
    graph.launch(stream)
    cupy.cuda.Device().synchronize()
    assert results.tolist() == [1, 2, 6]


def test_a_loaded_kernel_does_not_wait_for_another_compile(cupy, monkeypatch):
    def stalled(*arguments):
        started.set()
        in_time.append(finished.wait(20))
        return build(*arguments)

    started, finished, in_time, build = threading.Event(), threading.Event(), [], compiler.build
    address = (result := cupy.zeros(2, np.int32)).data.ptr
    storing(10).launch(1, 0, [address])
    monkeypatch.setattr(compiler, "build", stalled)
    thread = threading.Thread(target=storing(11).launch, args=(1, 0, [address + 4]))
    thread.start()
    started.wait(20)
    storing(10).launch(1, 0, [address])
    finished.set()
    thread.join()
    assert in_time == [True]
    assert result.tolist() == [10, 11]


@pytest.mark.parametrize("rank", [40, 64])
def test_a_view_of_high_rank_is_copied(cuda, cupy, rank):
    host = np.arange(4096, dtype=np.complex64).reshape((2,) * 12 + (1,) * (rank - 12))
    np.testing.assert_array_equal(cuda.backend.to_numpy(cupy.asarray(host).T), host.T)
