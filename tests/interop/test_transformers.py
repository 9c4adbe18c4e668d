"""Small random models of transformers, switched and not."""

import copy
import inspect
from importlib import import_module

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5.17")

from xscan.compat import transformers as switch  # noqa: E402

COMMON = {"vocab_size": 64, "hidden_size": 32, "pad_token_id": 0, "eos_token_id": None}
HYBRID = {"num_hidden_layers": 2, "intermediate_size": 32}
HYBRID |= {"num_attention_heads": 2, "num_key_value_heads": 2}
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_n_groups": 2, "mamba_d_state": 8}
MAMBA |= {"mamba_chunk_size": 8, **HYBRID}
MODELS = {
    "Mamba2": {
        **{"num_hidden_layers": 2, "num_heads": 4, "head_dim": 16},
        **{"n_groups": 2, "state_size": 8, "chunk_size": 8},
    },
    "Bamba": {**MAMBA, "attn_layer_indices": [1]},
    "GraniteMoeHybrid": {
        **MAMBA,
        **{"layer_types": ["mamba", "attention"], "num_local_experts": 2},
        "shared_intermediate_size": 32,
    },
    "NemotronH": {
        **{"layers_block_type": ["mamba", "attention"], "head_dim": 16, "chunk_size": 8},
        **{"mamba_num_heads": 4, "mamba_head_dim": 16, "n_groups": 2, "ssm_state_size": 8},
        **{"num_attention_heads": 2, "num_key_value_heads": 2},
    },
    "FalconH1": {**MAMBA, "mamba_d_ssm": 64},
    "Zamba2": {
        **{"layers_block_type": ["mamba", "hybrid"], "n_mamba_heads": 4, "chunk_size": 8},
        **{"mamba_ngroups": 2, "mamba_d_state": 8, **HYBRID},
    },
}


@pytest.fixture(autouse=True)
def unswitched(monkeypatch):
    """Compare with plain torch in full float32, even where mamba-ssm is installed."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    for module in map(switch._modeling, switch._MODELS):
        for name in switch._REPLACEMENTS:
            monkeypatch.setattr(module, name, inspect.unwrap(getattr(module, name)))
    yield
    switch.disable()


def build(name, device):
    """Return a model whose Mamba-2 layers matter: with the default weights they barely do."""
    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(**COMMON, **MODELS[name])
    model = getattr(transformers, f"{name}ForCausalLM")(config)
    for key, weight in model.named_parameters():
        if key.endswith(("in_proj.weight", "conv1d.weight")):
            torch.nn.init.normal_(weight, std=0.4)
    return model.to(device).eval(), torch.randint(1, 64, (2, 21)).to(device)


def observe(model, tokens):
    """Return the logits, a greedy continuation, and the gradients and outcome of one step."""
    with torch.no_grad():
        seen = {"logits": model(tokens).logits}
    output = model.generate(
        tokens, max_new_tokens=4, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    seen |= {"tokens": output.sequences.float(), "decoded": torch.stack(output.logits)}
    trained = copy.deepcopy(model).train()
    trained(tokens, labels=tokens, use_cache=False).loss.backward()
    seen |= {key: w.grad for key, w in trained.named_parameters() if w.grad is not None}
    torch.optim.SGD(trained.parameters(), lr=0.1).step()
    with torch.no_grad():
        return seen | {"trained": trained.eval()(tokens).logits}


def differing(found, expected):
    assert found.keys() == expected.keys()
    return {key for key, x in expected.items() if not (found[key] - x).norm() <= 2e-4 * x.norm()}


@pytest.mark.parametrize("name", MODELS)
def test_a_switched_model_behaves_the_same_and_a_wrong_decay_would_show(name, device, monkeypatch):
    model, tokens = build(name, device)
    expected = observe(model, tokens)
    assert any(key.endswith("A_log") for key in expected)
    switch.enable()
    assert not differing(observe(model, tokens), expected)

    for function, slot, shown in (
        ("mamba_chunk_scan_combined", 2, {"logits", "trained"}),
        ("selective_state_update", 3, {"decoded"}),
    ):

        def wrong(*given, right=getattr(switch, function), slot=slot, **options):  # noqa: B008
            return right(
                *given[:slot],
                (given[slot] * 0).mean().expand_as(given[slot]),
                *given[slot + 1 :],
                **options,
            )

        with monkeypatch.context() as patch:
            patch.setattr(switch, function, wrong)
            assert shown <= differing(observe(model, tokens), expected)


def test_stray_keywords_are_ignored_but_seq_idx_is_not(put):
    switch.enable()
    scan = import_module("transformers.models.bamba.modeling_bamba").mamba2_chunk_scan
    x = put([1.0] * 4).reshape(1, 4, 1, 1)
    ones = x, x[..., 0], put([0.0]), x, x, 256
    assert scan(*ones, position_ids=put([0]), use_cache=True).flatten().tolist() == [1, 2, 3, 4]
    assert scan(*ones, seq_idx=put([[0, 0, 1, 1]])).flatten().tolist() == [1, 2, 1, 2]
    with pytest.raises(ValueError, match="pass seq_idx"):
        scan(*ones, cu_seqlens=put([0, 2, 4]))


def test_enabling_twice_is_undone_by_disabling_once():
    module = import_module("transformers.models.mamba2.modeling_mamba2")
    before = dict(vars(module))
    switch.enable()
    switch.enable()
    assert module.mamba2_chunk_scan is not before["mamba2_chunk_scan"]
    switch.disable()
    assert vars(module) == before


@pytest.mark.parametrize("function", [None, lambda x, dt: x])
def test_an_unsupported_version_is_refused_whole(monkeypatch, function):
    first = import_module("transformers.models.mamba2.modeling_mamba2")
    last = import_module("transformers.models.zamba2.modeling_zamba2")
    original = first.mamba2_chunk_scan
    monkeypatch.setattr(last, "mamba2_chunk_scan", function)
    with pytest.raises(
        RuntimeError, match=f"cannot switch transformers {transformers.__version__}"
    ):
        switch.enable()
    assert first.mamba2_chunk_scan is original
