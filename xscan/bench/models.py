"""The suite of a whole model on the CPU: transformers' Mamba2, with xscan switched on and off."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from xscan.bench import checks
from xscan.bench.cases import Call, Case, Check
from xscan.bench.devices import Device
from xscan.bench.peers import PEERS

_MAMBA2_130M = {
    "hidden_size": 768,
    "num_hidden_layers": 24,
    "num_heads": 24,
    "head_dim": 64,
    "n_groups": 1,
    "state_size": 128,
    "vocab_size": 50288,
    "tie_word_embeddings": True,
    "chunk_size": 64,  # What suits transformers' own path best.
}
_SHORT_PROMPT = 16


def cases(device: Device, full: bool) -> Iterator[Case]:
    """A prompt, and one more token, at the size of Mamba-2 130M with random float32 weights."""
    if device.name != "numpy" or not PEERS["transformers"].is_present(device):
        return
    model, length = cache(_build), 1024 if full else 256
    yield _case("prefill", f"{length} tokens", lambda: _prefill(model(), length))
    yield _case("decode", "1 token", lambda: _decode(model()))


def _case(function: str, label: str, bind: Callable[[], Call]) -> Case:
    def expect() -> Check:
        expected = _logits(bind(), switched=False)
        return lambda logits, fetch: checks.relative_error([(logits, expected)])

    return Case(
        function=f"mamba2-130m/{function}",
        label=label,
        inputs=list,
        calls={
            "xscan": lambda: partial(_logits, bind(), switched=True),
            "transformers": lambda: partial(_logits, bind(), switched=False),
        },
        expect=expect,
        tolerance=1e-3,
        memory_bound=False,
        arrays="torch",
    )


def _build() -> Any:
    transformers = import_module("transformers")
    import_module("torch").manual_seed(0)
    return transformers.Mamba2ForCausalLM(transformers.Mamba2Config(**_MAMBA2_130M)).eval()


def _prefill(model: Any, length: int) -> Call:
    tokens = np.random.default_rng(0).integers(0, model.config.vocab_size, (1, length))
    return partial(model, import_module("torch").tensor(tokens), use_cache=True, logits_to_keep=1)


def _decode(model: Any) -> Call:
    torch = import_module("torch")
    with torch.no_grad():
        past = _prefill(model, _SHORT_PROMPT)().cache
    return partial(model, torch.tensor([[1]]), cache=past, use_cache=True)


def _logits(call: Call, *, switched: bool) -> Any:
    switch = import_module("xscan.compat.transformers")
    if switched:
        switch.enable()
    try:
        with import_module("torch").no_grad():
            return call().logits.numpy()
    finally:
        switch.disable()
