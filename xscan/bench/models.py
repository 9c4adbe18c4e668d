"""The suite of whole models on the CPU: one of each kind, with xscan switched on and off."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from xscan.bench import checks
from xscan.bench.cases import Call, Case, Check
from xscan.bench.devices import Device
from xscan.bench.peers import PEERS

_COMMON = {"hidden_size": 768, "vocab_size": 50288, "tie_word_embeddings": True, "pad_token_id": 0}
_HYBRID = {
    "num_hidden_layers": 12,
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 3,
    "intermediate_size": 2048,
    "num_attention_heads": 6,
    "num_key_value_heads": 6,
}
_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "mamba-130m": ("Mamba", {"num_hidden_layers": 24}),
    # That size of chunk suits transformers' own path best.
    "mamba2-130m": (
        "Mamba2",
        {"num_hidden_layers": 24, "num_heads": 24, "n_groups": 1, "chunk_size": 64},
    ),
    "qwen3.5-130m": (
        "Qwen3_5",
        {**_HYBRID, "head_dim": 128, "linear_num_key_heads": 6, "linear_num_value_heads": 6},
    ),
    "kimi-linear-170m": (
        "KimiLinear",
        {**_HYBRID, "linear_num_heads": 6, "mlp_layer_types": ["dense"] * 12}
        | {"bos_token_id": 1, "eos_token_id": 2},
    ),
}
_SHORT_PROMPT = 16


def cases(device: Device, full: bool) -> Iterator[Case]:
    """A prompt, one more token, and a forward and backward pass, with random float32 weights."""
    if device.name != "numpy" or not PEERS["transformers"].is_present(device):
        return
    prompt, example = (1024, 256) if full else (256, 64)
    for model in _MODELS:
        yield _case(f"{model}/prefill", f"{prompt} tokens", partial(_prefill, model, prompt))
        yield _case(f"{model}/decode", "1 token", partial(_decode, model))
        yield _case(f"{model}/training", f"{example} tokens", partial(_training, model, example))


def _case(function: str, label: str, bind: Callable[[], Call]) -> Case:
    def expect() -> Check:
        expected = _run(bind(), switched=False)
        return lambda found, fetch: checks.relative_error([(found, expected)])

    return Case(
        function=function,
        label=label,
        inputs=list,
        calls={
            "xscan": lambda: partial(_run, bind(), switched=True),
            "transformers": lambda: partial(_run, bind(), switched=False),
        },
        expect=expect,
        tolerance=1e-3,
        memory_bound=False,
        arrays="torch",
    )


@lru_cache(maxsize=1)
def _build(model: str) -> Any:
    name, sizes = _MODELS[model]
    kind = getattr(import_module("transformers"), f"{name}ForCausalLM")
    import_module("torch").manual_seed(0)
    return kind(kind.config_class(**_COMMON, **sizes))


def _tokens(length: int) -> Any:
    drawn = np.random.default_rng(0).integers(1, _COMMON["vocab_size"], (1, length))
    return import_module("torch").tensor(drawn)


def _inference(model: str) -> Any:
    forward = partial(_build(model).eval(), use_cache=True, logits_to_keep=1)
    return import_module("torch").no_grad()(forward)


def _prefill(model: str, length: int) -> Call:
    forward, tokens = _inference(model), _tokens(length)
    return lambda: forward(tokens).logits


def _decode(model: str) -> Call:
    forward, token = _inference(model), _tokens(1)
    past = forward(_tokens(_SHORT_PROMPT)).cache
    return lambda: forward(token, cache=past).logits


def _training(model: str, length: int) -> Call:
    forward, tokens = _build(model).train(), _tokens(length)
    weights, grad = dict(forward.named_parameters()), import_module("torch").autograd.grad
    # What is checked is the gradient of the first layer's decay.
    checked = next(at for at, name in enumerate(weights) if name.endswith("A_log"))

    def step() -> Any:
        loss = forward(tokens, labels=tokens, use_cache=False).loss
        return grad(loss, list(weights.values()))[checked]

    return step


def _run(call: Call, *, switched: bool) -> Any:
    switch = import_module("xscan.compat.transformers")
    if switched:
        switch.enable()
    try:
        return call().numpy()
    finally:
        switch.disable()
