"""Small random models of transformers, switched and not."""

import copy
import inspect
import sys
from types import SimpleNamespace

import pytest

import xscan

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers", minversion="5.27")

from tests.interop.families import FAMILIES, build, modeling  # noqa: E402
from xscan.compat import transformers as switch  # noqa: E402

LAYERS = ("ssd", "selective_scan", "gated_delta_rule", "causal_conv")


def each(families, usual=("mamba2", "zamba", "qwen3_next", "kimi_linear")):
    marks = {family: () if family in usual else pytest.mark.exhaustive for family in families}
    return pytest.mark.parametrize("family", [pytest.param(x, marks=marks[x]) for x in families])


@pytest.fixture(autouse=True)
def unswitched(monkeypatch):
    """Compare with plain torch in full float32, even where other kernels are installed."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    for module in switch._families():
        for name in switch._SWAPS.keys() & vars(module):
            function = getattr(module, name)
            if isinstance(function, torch.nn.Module):  # The `kernels` package has wrapped it.
                function = inspect.getclosurevars(function.forward).nonlocals["func"]
            monkeypatch.setattr(module, name, inspect.unwrap(function))
    yield
    switch.disable()


@pytest.fixture
def everywhere(monkeypatch):
    """Switch even the layers that a device has no kernels for."""
    monkeypatch.setattr(switch, "_has_kernel", lambda *_: True)


@pytest.fixture
def called(monkeypatch):
    """Return the names of xscan's layers and steps that have been called."""
    names = set()
    for name in (layer + step for layer in LAYERS for step in ("", "_step")):

        def noting(*given, name=name, function=getattr(xscan, name), **options):  # noqa: B008
            names.add(name)
            return function(*given, **options)

        monkeypatch.setattr(xscan, name, noting)
    return names


def generated(model, tokens, **options):
    options |= {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    return torch.stack(model.generate(tokens, max_new_tokens=4, eos_token_id=64, **options).logits)


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return {key: w.grad for key, w in model.named_parameters() if w.grad is not None}


def observe(model, tokens):
    """Return logits, plain, decoded and padded, and the gradients and outcome of one step."""
    mask = torch.ones_like(tokens)
    mask[0, :6] = 0
    seen = {"decoded": generated(model, tokens)}
    seen["padded"] = generated(model, tokens * mask, attention_mask=mask)
    trained = copy.deepcopy(model).train()
    seen |= gradients(trained, trained(tokens, labels=tokens, use_cache=False).loss)
    torch.optim.SGD(trained.parameters(), lr=0.01).step()
    with torch.no_grad():
        return seen | {"logits": model(tokens).logits, "trained": trained.eval()(tokens).logits}


def differing(found, expected):
    return {key for key, x in found.items() if not (x - expected[key]).norm() <= 2e-4 * x.norm()}


def forgetful(function):
    """Return a layer or step of xscan's whose decay is too fast by half."""

    def wrong(*given, **options):
        if options.get("log_decay") is not None:
            return function(*given, **options | {"log_decay": 1.5 * options["log_decay"]})
        if "A" in options:
            return function(*given, **options | {"A": 1.5 * options["A"]})
        return function(*given[:2], 1.5 * given[2], *given[3:], **options)

    return wrong


@each(FAMILIES)
@pytest.mark.usefixtures("everywhere")
def test_a_switched_model_behaves_the_same_and_a_wrong_decay_would_show(
    family, device, called, monkeypatch
):
    model, tokens = build(family, device)
    expected = observe(model, tokens)
    assert any(key.endswith("A_log") for key in expected)
    assert family in switch.enable()
    found = observe(model, tokens)
    assert found.keys() == expected.keys()
    assert not differing(found, expected)

    (layer,) = called.intersection(LAYERS[:3])
    assert called == {layer, f"{layer}_step", "causal_conv", "causal_conv_step"}
    for name in (layer, f"{layer}_step"):
        with monkeypatch.context() as patch:
            patch.setattr(xscan, name, forgetful(getattr(xscan, name)))
            assert differing({"decoded": generated(model, tokens)}, expected)


# These three do not pass the packing on to their layers.
@each([family for family in FAMILIES if family not in ("mamba", "falcon_mamba", "jamba")])
def test_packed_training_equals_separate_sequences(family, device):
    model, tokens = build(family, device)
    model.train()
    parts = tokens[:1].split([9, 2, 10], dim=1)

    def outcome(logits):
        return gradients(model, logits.sin().sum()) | {"logits": logits}

    expected = outcome(torch.cat([model(part, use_cache=False).logits for part in parts], dim=1))
    collate = transformers.DataCollatorWithFlattening(
        return_seq_idx=True, return_flash_attn_kwargs=True
    )
    packed = collate([{"input_ids": part[0].tolist()} for part in parts])
    packed = {key: x.to(device) if torch.is_tensor(x) else x for key, x in packed.items()}
    del packed["labels"]
    switch.enable()
    assert not differing(outcome(model(**packed, use_cache=False).logits), expected)


@pytest.mark.parametrize(
    "packing", [{"seq_idx": [[0, 0, 1, 1]]}, {"cu_seq_lens_q": [0, 2, 4]}], ids=list
)
def test_either_way_of_packing_is_heeded_and_stray_keywords_are_not(put, packing):
    switch.enable()
    x, zero = put([1.0] * 4).reshape(1, 4, 1, 1), put([[0.0]])
    flat, row = x[..., 0], x[..., 0].mT
    mamba, mamba2, kimi = map(modeling, ("zamba", "bamba", "kimi_linear"))

    def delta_rule(*operands, **options):
        return kimi.chunk_kimi_delta_attention(*operands, **options)[0]

    for function, *given in (  # Each is a running sum, the delta rule nearly.
        (mamba2.mamba2_chunk_scan, x, flat, zero[0], x, x, 256),
        (mamba.mamba_selective_scan, row, row, zero, row, row),
        (delta_rule, x, x / 1e4, x, 0 * x, 1e4 * flat),
        (kimi.causal_conv1d_fn, row, row[0]),
    ):
        plain = function(*given, position_ids=put([0]), use_cache=True)
        torch.testing.assert_close(plain.flatten(), put([1.0, 2, 3, 4]), atol=1e-2, rtol=0)
        packed = function(*given, **{key: put(x) for key, x in packing.items()})
        torch.testing.assert_close(packed.flatten(), put([1.0, 2, 1, 2]), atol=1e-2, rtol=0)
    with pytest.raises(ValueError, match="pass seq_idx"):
        mamba2.mamba2_chunk_scan(x, flat, zero[0], x, x, 256, cu_seqlens=put([0, 2, 4]))


def test_a_layer_is_switched_where_it_has_a_kernel_or_transformers_cannot_do(monkeypatch, called):
    module, table = modeling("qwen3_next"), {}
    monkeypatch.setattr(switch, "kernels_of", lambda _: SimpleNamespace(layers=table))
    x, weight, seq_idx = torch.randn(1, 3, 8), torch.randn(3, 2), torch.arange(8)[None] // 4
    theirs = module.causal_conv1d_fn
    switch.enable()

    def is_ours(x, **options):
        called.clear()
        y = module.causal_conv1d_fn(x, weight, **options)
        parts = x.chunk(1 if options.pop("seq_idx", None) is None else 2, dim=2)
        expected = torch.cat([theirs(part, weight, **options) for part in parts], dim=2)
        torch.testing.assert_close(y, expected)
        return bool(called)

    assert not is_ours(x)
    assert is_ours(x, seq_idx=seq_idx)
    table["causal_conv"] = None
    assert is_ours(x)
    assert is_ours(x, activation="gelu")
    assert not is_ours(x, dilation=3)
    assert is_ours(x, dilation=3, seq_idx=seq_idx)
    assert not is_ours(x.requires_grad_())
    table["causal_conv_backward"] = None
    assert is_ours(x)


@pytest.mark.parametrize("backend", ["numpy", "cuda"])
@pytest.mark.parametrize("trains", [False, True])
def test_every_layer_is_switched_on_the_cpu_and_cuda(monkeypatch, backend, trains):
    monkeypatch.setattr(switch, "device_of", lambda *_: SimpleNamespace(backend=backend))
    assert all(switch._has_kernel(None, swap.layer, trains) for swap in switch._SWAPS.values())


def test_a_package_keeps_the_packed_calls_that_it_heeds(monkeypatch, put):
    module, x, offsets = modeling("qwen3_next"), put([[[[1.0]], [[2.0]]]]), put([0, 1, 2])

    def package(query, key, value, g, beta, **kwargs):
        return None, None

    monkeypatch.setattr(module, "torch_chunk_gated_delta_rule", package)
    monkeypatch.setattr(switch, "_has_kernel", lambda *_: False)
    monkeypatch.setattr(switch, "_has_package", lambda device, name: name == "fla")
    switch.enable()
    operands = x, x, x, -x[..., 0], x[..., 0]
    assert module.torch_chunk_gated_delta_rule(*operands, cu_seqlens=offsets)[0] is None
    y, _ = module.torch_chunk_gated_delta_rule(*operands, seq_idx=offsets[None, :2])
    torch.testing.assert_close(y, x**4)


@each(["mamba2", "mamba", "qwen3_next"], usual=["mamba"])
def test_a_switched_model_compiles_whole(family, device):
    model, tokens = build(family, device)
    with torch.no_grad():
        expected = {"logits": model(tokens, use_cache=False).logits}
        switch.enable()
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        assert not differing({"logits": compiled(tokens, use_cache=False).logits}, expected)


def test_enabling_twice_is_undone_by_disabling_once():
    module = modeling("mamba")
    before = dict(vars(module))
    assert set(switch.enable()) >= set(FAMILIES)
    switch.enable()
    assert module.mamba_selective_scan is not before["mamba_selective_scan"]
    switch.disable()
    assert vars(module) == before


@pytest.mark.parametrize("function", [None, lambda x, dt: x])
def test_a_family_laid_out_differently_is_left_alone(monkeypatch, function):
    module = modeling("zamba2")
    monkeypatch.setattr(module, "mamba2_selective_state_update", function)
    before = dict(vars(module))
    assert set(FAMILIES) - set(switch.enable()) == {"zamba2"}
    assert vars(module) == before

    monkeypatch.setattr(switch, "_families", lambda: [module])
    with pytest.raises(
        RuntimeError, match=f"cannot switch transformers {transformers.__version__}"
    ):
        switch.enable()


def test_a_new_family_is_found_by_what_it_defines(monkeypatch, tmp_path):
    defines = "\ndef mamba2_chunk_scan(hidden_states, dt, A, B, C, chunk_size, **kwargs): ...\n"
    for name, source in {"novel": defines, "needy": f"import absent{defines}", "plain": ""}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / f"modeling_{name}.py").write_text(source)
    monkeypatch.setattr(sys.modules["transformers.models"], "__path__", [str(tmp_path)])
    monkeypatch.setattr(switch, "_families", switch._families.__wrapped__)
    assert switch.enable() == ["novel"]
