"""The suite of whole models: one of each kind, with xscan switched on and off."""

import sys
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from xscan.bench import checks
from xscan.bench.cases import Call, Case, Fetch
from xscan.bench.devices import Device
from xscan.bench.peers import PEERS

_COMMON = {"hidden_size": 768, "vocab_size": 50288, "tie_word_embeddings": True, "pad_token_id": 0}
# With their default weights, which are larger, these amplify bfloat16's rounding until it is all.
_MAMBA = {"num_hidden_layers": 24, "initializer_range": 0.02}
_HYBRID = {
    "num_hidden_layers": 12,
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 3,
    "intermediate_size": 2048,
    "num_attention_heads": 6,
    "num_key_value_heads": 6,
}
_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "mamba-130m": ("Mamba", _MAMBA),
    # That size of chunk suits transformers' own path best.
    "mamba2-130m": ("Mamba2", {**_MAMBA, "num_heads": 24, "n_groups": 1, "chunk_size": 64}),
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
_PACKAGES = "fla", "mamba_ssm", "causal_conv1d"
"""Their first calls tune for minutes. The suites of the layers compare with them."""
_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1}
"""Both runs round at every layer, so in bfloat16 they differ by some percent."""


class _Model(NamedTuple):
    name: str
    device: str
    dtype: str


def cases(device: Device, full: bool) -> Iterator[Case]:
    """A prompt, one more token, and a forward and backward pass, with random weights."""
    if not PEERS["unswitched"].is_present(device):
        return
    prompt, example = (1024, 256) if full else (256, 64)
    for name in _MODELS:
        model = _Model(name, *(("cuda", "bfloat16") if device.is_gpu else ("cpu", "float32")))
        yield _case(model, "prefill", f"{prompt} tokens", partial(_prefill, model, prompt))
        yield _case(model, "decode", "1 token", partial(_decode, model))
        yield _case(model, "training", f"{example} tokens", partial(_training, model, example))


def _case(model: _Model, work: str, label: str, bind: Callable[[], Call]) -> Case:
    """The switch is global, so nothing runs a model before the case has the process to itself."""

    @cache
    def expected(fetch: Fetch) -> Any:
        return fetch(bind()(), ())

    def check(found: Any, fetch: Fetch) -> float:
        return checks.relative_error([(fetch(found, ()), expected(fetch))])

    return Case(
        function=f"{model.name}/{work}",
        label=label,
        inputs=list,
        calls={"xscan": lambda: partial(_switched, bind()), "unswitched": bind},
        expect=lambda: check,
        tolerance=_TOLERANCES[model.dtype],
        memory_bound=False,
        exclusive=True,
        arrays="torch",
    )


@cache
def _kinds() -> dict[str, Any]:
    """Import the models out of sight of the packages that would replace their plain torch."""
    hidden = {name: sys.modules.get(name) for name in _PACKAGES}
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        _switched(list)  # The switch imports every other family.
        library = import_module("transformers")
        return {name: getattr(library, f"{kind}ForCausalLM") for name, (kind, _) in _MODELS.items()}
    finally:
        for name, module in hidden.items():
            del sys.modules[name]
            sys.modules.update({name: module} if module else {})


@lru_cache(maxsize=1)
def _build(model: _Model) -> Any:
    torch, kind = import_module("torch"), _kinds()[model.name]
    torch.manual_seed(0)
    # cuDNN's attention plans for 40 ms at each new length, and whoever decodes first would pay.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with torch.device(model.device):
        built = kind(kind.config_class(**_COMMON, **_MODELS[model.name][1]))
    return built.to(getattr(torch, model.dtype))


def _tokens(model: _Model, length: int) -> Any:
    drawn = np.random.default_rng(0).integers(1, _COMMON["vocab_size"], (1, length))
    return import_module("torch").tensor(drawn, device=model.device)


def _inference(model: _Model) -> Any:
    forward = partial(_build(model).eval(), use_cache=True, logits_to_keep=1)
    return import_module("torch").no_grad()(forward)


def _prefill(model: _Model, length: int) -> Call:
    forward, tokens = _inference(model), _tokens(model, length)
    return lambda: forward(tokens).logits


def _decode(model: _Model) -> Call:
    forward, token = _inference(model), _tokens(model, 1)
    outputs = forward(_tokens(model, _SHORT_PROMPT))
    past = {name: x for name, x in outputs.items() if name != "logits"}  # Its name varies.
    return lambda: forward(token, **past).logits


def _training(model: _Model, length: int) -> Call:
    forward, tokens = _build(model).train(), _tokens(model, length)
    weights, grad = dict(forward.named_parameters()), import_module("torch").autograd.grad
    # What is checked is the gradient of the first layer's decay.
    checked = next(at for at, name in enumerate(weights) if name.endswith("A_log"))

    def step() -> Any:
        loss = forward(tokens, labels=tokens, use_cache=False).loss
        return grad(loss, list(weights.values()))[checked]

    return step


def _switched(call: Call) -> Any:
    switch = import_module("xscan.compat.transformers")
    switch.enable()
    try:
        return call()
    finally:
        switch.disable()
