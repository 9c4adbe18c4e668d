"""A small random model of each of transformers' recurrent families."""

import inspect
from importlib import import_module

import torch

# Each family takes those that its configuration has.
SMALL = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2}
SMALL |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None, "initializer_range": 0.1}
SMALL |= dict.fromkeys(("num_attention_heads", "num_key_value_heads", "num_experts_per_tok"), 2)
SMALL |= dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 2)
SMALL |= dict.fromkeys(("n_groups", "mamba_n_groups", "mamba_ngroups", "linear_num_key_heads"), 2)
SMALL |= dict.fromkeys(("num_heads", "mamba_n_heads", "mamba_num_heads", "n_mamba_heads"), 4)
SMALL |= dict.fromkeys(("linear_num_heads", "linear_num_value_heads"), 4)
SMALL |= dict.fromkeys(("state_size", "mamba_d_state", "ssm_state_size", "hc_lowrank"), 8)
SMALL |= dict.fromkeys(("chunk_size", "mamba_chunk_size", "linear_key_head_dim"), 8)
SMALL |= dict.fromkeys(("head_dim", "mamba_d_head", "mamba_head_dim", "linear_head_dim"), 16)
SMALL |= dict.fromkeys(("linear_value_head_dim", "v_head_dim", "qk_nope_head_dim"), 16)
SMALL |= dict.fromkeys(("kv_lora_rank", "index_head_dim", "indexer_head_dim"), 16)
SMALL |= {f"{kind}intermediate_size": 32 for kind in ("", "moe_", "shared_", "shared_expert_")}
SMALL |= {"n_group": 1, "topk_group": 1, "mamba_d_ssm": 64}

HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
INDEXED = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_budget": 32}
INDEXED |= {"indexer_compress_ratio": 4, **HYBRID}
NGRAMS = {"ple_layer_ids": [1], "ple_embed_dim": 16, "heads_per_ngram": 2, "eos_token_id": 63}
NGRAMS |= {"ngram_vocab_size_base": 64, "split_ngram_parts": 1, **INDEXED}
GLM = {"layer_types": ["linear_attention", "indexed_attention"], "head_dim": 0, "q_lora_rank": 16}

FAMILIES = {
    "mamba2": ("Mamba2", {}),
    "bamba": ("Bamba", {"attn_layer_indices": [1]}),
    "granitemoehybrid": ("GraniteMoeHybrid", {"layer_types": ["mamba", "attention"]}),
    "nemotron_h": ("NemotronH", {"layers_block_type": ["mamba", "attention"]}),
    "falcon_h1": ("FalconH1", {}),
    "zamba2": ("Zamba2", {"layers_block_type": ["mamba", "hybrid"]}),
    "mamba": ("Mamba", {}),
    "falcon_mamba": ("FalconMamba", {}),
    "jamba": ("Jamba", {"attn_layer_period": 2, "attn_layer_offset": 1}),
    "zamba": ("Zamba", {"layers_block_type": ["hybrid", "hybrid"], "n_mamba_heads": 2}),
    "qwen3_next": ("Qwen3Next", HYBRID),
    "qwen3_5": ("Qwen3_5", HYBRID),
    "qwen3_5_moe": ("Qwen3_5Moe", HYBRID),
    "qwen4": ("Qwen4", INDEXED),
    "qwen4_moe": ("Qwen4Moe", NGRAMS),
    "qwen4_exp": ("Qwen4Exp", NGRAMS),
    "olmo_hybrid": ("OlmoHybrid", HYBRID),
    "lara_mini": ("LaraMini", HYBRID),
    "kimi_linear": ("KimiLinear", HYBRID),
    "bailing_hybrid": ("BailingHybrid", HYBRID),
    "glm5_next": ("Glm5Next", GLM),
}
VISION = {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 32}
VISION |= {"intermediate_size": 16, "projection_intermediate_size": 16}


def modeling(family):
    return import_module(f"transformers.models.{family}.modeling_{family}")


def build(family, device):
    """Return a model whose recurrences matter: with the default weights they barely do."""
    (name, own), classes = FAMILIES[family], vars(modeling(family))
    configure = classes.get(f"{name}TextConfig") or classes[f"{name}Config"]
    known = inspect.signature(configure).parameters
    config = configure(**{key: value for key, value in SMALL.items() if key in known} | own)
    torch.manual_seed(0)
    if f"{name}ForCausalLM" in classes:
        model = classes[f"{name}ForCausalLM"](config)
    else:
        both = classes[f"{name}Config"](text_config=config, vision_config=VISION)
        model = classes[f"{name}ForConditionalGeneration"](both)
    for key, weight in model.named_parameters():
        if key.endswith(("in_proj.weight", "conv1d.weight")):
            torch.nn.init.normal_(weight, std=0.4)
        elif key.endswith(("A_log", "dt_bias", "dt_proj.bias", "dt_proj_bias")):
            torch.nn.init.uniform_(weight, -2, 0)
    return model.to(device).eval(), torch.randint(1, 63, (2, 21)).to(device)
