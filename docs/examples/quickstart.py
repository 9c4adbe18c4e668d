"""A scan, a logsumexp and a Mamba-2 layer, on every backend that this machine has."""

import time

import numpy as np

import xscan

# The same three lines run on every device. Only the arrays' type differs.
JOBS = {
    "cumulative_sum": lambda table: xscan.cumulative_sum(table, axis=1),
    "logsumexp": lambda table: xscan.logsumexp(table, axis=1),
    "ssd": lambda x, dt, A, B, C, D: xscan.ssd(x, dt, A, B, C, D=D).y,
}


def mamba2_layer(random, length=2048, heads=24, head_size=64, state_size=128):
    """Return the inputs of one layer of Mamba-2 130M."""
    x = random.normal(size=(1, length, heads, head_size))
    dt = 10 ** random.uniform(-3, -1, (1, length, heads))
    A = -random.uniform(1, 16, heads)
    B, C = random.normal(size=(2, 1, length, 1, state_size))
    D = random.normal(size=heads)
    return [array.astype(np.float32) for array in (x, dt, A, B, C, D)]


def token_by_token(x, dt, A, B, C, D):
    """Compute the layer's output from its definition, in float64."""
    y, state = np.empty(x.shape), np.zeros((*x.shape[2:], B.shape[-1]))
    for t, step in enumerate(dt[0].astype(np.float64)):
        state *= np.exp(step * A)[:, None, None]
        state += (step[:, None] * x[0, t])[..., None] * B[0, t, 0]
        y[0, t] = state @ C[0, t, 0] + D[:, None] * x[0, t]
    return y


def seconds(job, arrays):
    """Time one call. Fetching an element waits for the device."""
    start = time.perf_counter()
    result = job(*arrays)
    xscan.asarray(result[(slice(1),) * result.ndim], backend="numpy")
    return time.perf_counter() - start


random = np.random.default_rng(0)
table, layer = random.random((2048, 4096), np.float32), mamba2_layer(random)
inputs = {"cumulative_sum": [table], "logsumexp": [table], "ssd": layer}
references = {
    "cumulative_sum": table.cumsum(axis=1, dtype=np.float64),
    "logsumexp": np.log(np.exp(table, dtype=np.float64).sum(axis=1)),
    "ssd": token_by_token(*layer),
}

print(
    f"{'backend':10}{'function':16}{'shape':20}{'first call':>12}{'later calls':>14}{'error':>10}"
)
for backend in xscan.available_backends():
    for name, job in JOBS.items():
        arrays = [xscan.asarray(array, backend=backend) for array in inputs[name]]
        first, *later = (seconds(job, arrays) for _ in range(3))
        result = xscan.asarray(job(*arrays), backend="numpy")
        error = np.linalg.norm(result - references[name]) / np.linalg.norm(references[name])
        times = f"{first:10.2f} s{1000 * min(later):11.2f} ms"
        print(f"{backend:10}{name:16}{arrays[0].shape!s:20}{times}{error:10.1e}", flush=True)
        assert error < 1e-5

print("\nA first call compiles, unless it finds its kernel on disk. Errors are relative, in L2.")
for backend in ("cuda", "opencl"):
    try:
        xscan.asarray([0], backend=backend)
    except Exception as reason:
        print(f"Left out {backend}: {str(reason).splitlines()[0]}")
