"""A Mamba-2 layer: prefill, then decode by the token. Arguments: backends (default: all here)."""

import sys

import numpy as np

import xscan

PROMPT, NEW, HEADS, HEAD_SIZE, STATE_SIZE = 300, 8, 8, 64, 128


def generate(tokens, weights, backend):
    """Return the layer's output for all tokens. A model would choose each from the one before."""

    def on_device(arrays, which=None):
        return {
            name: xscan.asarray(x if which is None else x[:, which], backend=backend)
            for name, x in arrays.items()
        }

    layer = {**on_device(weights), "dt_softplus": True}
    y, state = xscan.ssd(**on_device(tokens, slice(PROMPT)), **layer)
    outputs = [xscan.asarray(y, backend="numpy")]
    for t in range(PROMPT, PROMPT + NEW):
        y, _ = xscan.ssd_step(**on_device(tokens, t), **layer, state=state, inplace=True)
        outputs.append(xscan.asarray(y, backend="numpy")[:, None])
    return np.concatenate(outputs, axis=1)


def as_attention(x, dt, B, C, z, A, D, dt_bias):
    """Compute the same with no state at all: as masked attention, in float64."""
    step = np.logaddexp(0, dt[0].astype(np.float64) + dt_bias).T
    elapsed = np.cumsum(step * A[:, None], axis=1)
    decay = np.tril(np.exp(np.tril(elapsed[:, :, None] - elapsed[:, None, :])))
    scores = C[0, :, 0].astype(np.float64) @ B[0, :, 0].T
    y = ((scores * decay * step[:, None, :]) @ x[0].swapaxes(0, 1)).swapaxes(0, 1)
    return (y + D[:, None] * x) * z / (1 + np.exp(-z))


random = np.random.default_rng(0)
sizes = {"x": (HEADS, HEAD_SIZE), "z": (HEADS, HEAD_SIZE), "dt": (HEADS,)}
sizes |= {"B": (1, STATE_SIZE), "C": (1, STATE_SIZE)}
tokens = {
    name: random.standard_normal((1, PROMPT + NEW, *size), "f") for name, size in sizes.items()
}
ranges = {"A": (-16, -1), "D": (0, 1), "dt_bias": (-6, -3)}
weights = {name: random.uniform(*ends, HEADS).astype("f") for name, ends in ranges.items()}
expected = as_attention(**tokens, **weights)
for backend in sys.argv[1:] or xscan.available_backends():
    wrong = generate(tokens, weights, backend) - expected
    prefill, decode = (
        np.linalg.norm(wrong[:, part]) / np.linalg.norm(expected[:, part])
        for part in (slice(PROMPT), slice(PROMPT, None))
    )
    assert max(prefill, decode) < 1e-5
    print(f"{backend}: relative error {prefill:.1e} in prefill, {decode:.1e} in decode")
