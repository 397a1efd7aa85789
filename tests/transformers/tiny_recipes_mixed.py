"""The recipes of the families with experts, delta nets, latents or several kinds of layer, and of their dense kin.

A recipe with `old_config` has the form of the family's published config. The others have what transformers saves.
"""

import re

import torch
from tiny_recipes import LLAMA, QWEN3, TUNED_YARN, YARN, Recipe, Tensors


def in_mxfp4(tensors: Tensors) -> Tensors:
    """Random codes and exponents in place of the experts' matrices."""
    generator = torch.Generator().manual_seed(0)
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = tensors.pop(name).shape
        shape = (experts, outputs, inputs // 32)
        tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), generator=generator, dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(121, 125, shape, generator=generator, dtype=torch.uint8)
    return tensors


def with_prediction_layer(tensors: Tensors) -> Tensors:
    """Tensors that no layer reads, one of them in a type that no weight may have."""
    return tensors | {"mtp.norm.weight": torch.ones(3), "mtp.fc.weight": torch.ones(2, 3).to(torch.float8_e4m3fn)}


def with_first_layer_unstacked(tensors: Tensors) -> Tensors:
    prefix = "model.layers.0.mlp.experts"
    stacks = zip(tensors.pop(f"{prefix}.gate_up_proj"), tensors.pop(f"{prefix}.down_proj"), strict=True)
    for expert, (gate_up, down) in enumerate(stacks):
        for name, matrix in zip(("gate", "up", "down"), (*gate_up.chunk(2), down), strict=True):
            tensors[f"{prefix}.{expert}.{name}_proj.weight"] = matrix.clone()
    return tensors


def as_gemma3_is_published(tensors: Tensors) -> Tensors:
    return {re.sub(r"^model\.language_model", "language_model.model", name): t for name, t in tensors.items()}


SMALL = QWEN3 | {"intermediate_size": 19}
GRANITE = SMALL | {"model_type": "granite", "tie_word_embeddings": True, "attention_multiplier": 0.3}
GRANITE |= {"embedding_multiplier": 3.0, "residual_multiplier": 0.6, "logits_scaling": 1.3}
GRANITEMOE = GRANITE | {"model_type": "granitemoe", "num_local_experts": 5, "num_experts_per_tok": 3}
MIXTRAL = SMALL | {"model_type": "mixtral", "num_local_experts": 3}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 11}
QWEN3_MOE = SMALL | EXPERTS | {"model_type": "qwen3_moe"}

HYBRID = LLAMA | {"intermediate_size": 19, "full_attention_interval": 2, "linear_num_key_heads": 2}
HYBRID |= {"linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 8}
MROPE = {"rope_type": "default", "rope_theta": 100, "partial_rotary_factor": 0.5}
MROPE |= {"mrope_interleaved": True, "mrope_section": [2, 1, 1]}
QWEN3_5 = HYBRID | {"model_type": "qwen3_5_text", "rope_parameters": MROPE}
QWEN3_5_MOE = QWEN3_5 | EXPERTS | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 11}
QWEN3_NEXT = HYBRID | EXPERTS | {"model_type": "qwen3_next", "shared_expert_intermediate_size": 11, "head_dim": 32}
QWEN_TOWER = {"depth": 0, "hidden_size": 4, "num_heads": 1, "patch_size": 1, "num_position_embeddings": 1}
QWEN_TOWER |= {"out_hidden_size": 22}

GPT_OSS = SMALL | {"model_type": "gpt_oss", "num_local_experts": 5, "num_experts_per_tok": 2, "sliding_window": 9}
GPT_OSS |= {"swiglu_limit": 1.5}
PHI3 = SMALL | {"model_type": "phi3", "hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
PHI3 |= {"head_dim": 16, "pad_token_id": 0}
LONGROPE = {"short_factor": [1.0, 1.2, 1.5, 2.0], "long_factor": [1.5, 3.0, 5.0, 9.0]}

GEMMA3 = SMALL | {"model_type": "gemma3_text", "hidden_size": 20, "sliding_window": 9, "sliding_window_pattern": 2}
GEMMA3 |= {"query_pre_attn_scalar": 11, "final_logit_softcapping": 5.0, "attn_logit_softcapping": 2.0}
SIGLIP = {"num_hidden_layers": 0, "hidden_size": 4, "num_attention_heads": 1, "image_size": 2, "patch_size": 1}
SIGLIP |= {"vision_use_head": False}
GEMMA4 = SMALL | {"model_type": "gemma4_text", "sliding_window": 9, "global_head_dim": 16}
GEMMA4 |= {"num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0, "final_logit_softcapping": 6.0}
GEMMA4_MOE = GEMMA4 | {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 11}
GEMMA4_MOE |= {"attention_k_eq_v": True, "use_bidirectional_attention": "vision"}
GEMMA4_SMALL = GEMMA4 | {"hidden_size_per_layer_input": 6, "vocab_size_per_layer_input": 70, "num_hidden_layers": 5}
GEMMA4_SMALL |= {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "num_attention_heads": 2}
GEMMA4_SMALL |= {"layer_types": [f"{kind}_attention" for kind in ("sliding", "full", "sliding", "sliding", "full")]}
GEMMA4_ROPE = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    "full_attention": {"rope_type": "proportional", "rope_theta": 200.0, "partial_rotary_factor": 0.4, "factor": 2.0},
}

LATENT = {key: value for key, value in SMALL.items() if key != "head_dim"}
LATENT |= {"num_attention_heads": 3, "num_key_value_heads": 3, "kv_lora_rank": 16, "q_lora_rank": 13}
LATENT |= {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16, "rms_norm_eps": 0.01}
LATENT |= {"n_routed_experts": 9, "num_experts_per_tok": 3, "moe_intermediate_size": 7}
DEEPSEEK = LATENT | {"model_type": "deepseek_v3", "first_k_dense_replace": 1, "n_group": 3, "topk_group": 2}
GLM = LATENT | {"model_type": "glm4_moe_lite"}

RECIPES = {
    "granite": Recipe(GRANITE | {"attention_bias": True, "mlp_bias": True}, "bf16", old_config=True),
    "granitemoe": Recipe(GRANITEMOE, "bf16", old_config=True),
    "granitemoe-modules": Recipe(
        GRANITEMOE | {"attention_bias": True, "hidden_act": "gelu"}, "f16", module_layout=True
    ),
    "mixtral": Recipe(MIXTRAL, "bf16", old_config=True),
    "mixtral-stacked-window": Recipe(MIXTRAL | {"sliding_window": 9}, "f16", module_layout=True),
    "qwen3_moe": Recipe(QWEN3_MOE | {"norm_topk_prob": True, "sliding_window": 5}, "bf16", old_config=True),
    "qwen3_moe-dense-layers": Recipe(
        QWEN3_MOE
        | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3], "attention_bias": True}
        | {"use_sliding_window": True, "sliding_window": 9},
        "f16",
        module_layout=True,
    ),
    "qwen3_5": Recipe(
        {"model_type": "qwen3_5", "text_config": QWEN3_5, "vision_config": QWEN_TOWER, "tie_word_embeddings": True},
        "bf16",
        old_config=True,
        edit=with_prediction_layer,
    ),
    "qwen3_5-text": Recipe(
        QWEN3_5
        | {"layer_types": ["full_attention", "linear_attention"], "attention_bias": True, "rms_norm_eps": 0.01}
        | {
            "linear_conv_kernel_dim": 3,
            "linear_num_value_heads": 2,
            "rope_parameters": MROPE | YARN | {"rope_type": "yarn"},
        },
        "f16",
    ),
    "qwen3_5_moe": Recipe(
        {"model_type": "qwen3_5_moe", "text_config": QWEN3_5_MOE, "vision_config": QWEN_TOWER},
        "bf16",
        old_config=True,
        module_layout=True,
    ),
    "qwen3_5_moe-text-both-layouts": Recipe(
        QWEN3_5_MOE | {"shared_expert_intermediate_size": 13},
        "f16",
        module_layout=True,
        edit=with_first_layer_unstacked,
    ),
    "qwen3_next": Recipe(QWEN3_NEXT | {"rope_theta": 100}, "bf16", old_config=True),
    "qwen3_next-dense-layer": Recipe(QWEN3_NEXT | {"mlp_only_layers": [0], "norm_topk_prob": False}, "f16"),
    "gpt_oss": Recipe(
        GPT_OSS
        | {"hidden_size": 32, "intermediate_size": 64, "num_local_experts": 3}
        | {"quantization_config": {"quant_method": "mxfp4"}},
        "bf16",
        old_config=True,
        edit=in_mxfp4,
    ),
    "gpt_oss-16-bit": Recipe(GPT_OSS | {"rope_parameters": TUNED_YARN | {"rope_type": "yarn"}}, "bf16"),
    "phi3": Recipe(PHI3 | {"sliding_window": 20}, "bf16", old_config=True),
    # The prompt is the shortest sequence that is long, and in the next the whole text is the longest that is short.
    "phi3-long": Recipe(
        PHI3
        | {"partial_rotary_factor": 0.5, "original_max_position_embeddings": 36}
        | {"rope_scaling": LONGROPE | {"type": "su"}},
        "bf16",
        old_config=True,
    ),
    "phi3-short": Recipe(
        PHI3
        | {"original_max_position_embeddings": 52, "tie_word_embeddings": True}
        | {"rope_parameters": LONGROPE | {"rope_type": "longrope", "partial_rotary_factor": 0.5, "factor": 7.0}},
        "f16",
    ),
    "gemma3": Recipe(
        {"model_type": "gemma3", "vision_config": SIGLIP, "mm_tokens_per_image": 1}
        | {"text_config": GEMMA3 | {"rope_scaling": {"rope_type": "linear", "factor": 3.0}}},
        "bf16",
        old_config=True,
        module_layout=True,
        edit=as_gemma3_is_published,
    ),
    "gemma3-text": Recipe(GEMMA3 | {"rope_theta": 300.0, "rope_local_base_freq": 40.0}, "f16", old_config=True),
    "gemma3-saved": Recipe(
        {"model_type": "gemma3", "vision_config": SIGLIP, "mm_tokens_per_image": 1, "tie_word_embeddings": False}
        | {"text_config": GEMMA3 | {"attention_bias": True, "rope_scaling": YARN | {"rope_type": "yarn"}}},
        "bf16",
    ),
    "gemma4": Recipe({"model_type": "gemma4", "text_config": GEMMA4_MOE}, "bf16", old_config=True),
    "gemma4-small": Recipe({"model_type": "gemma4", "text_config": GEMMA4_SMALL}, "bf16", old_config=True),
    "gemma4-text": Recipe(
        GEMMA4 | {"attention_k_eq_v": True, "attention_bias": True, "rope_parameters": GEMMA4_ROPE}, "f16"
    ),
    "deepseek_v3": Recipe(
        DEEPSEEK | {"rope_theta": 100, "rope_scaling": YARN | {"type": "yarn", "mscale": 1.0, "mscale_all_dim": 1.0}},
        "bf16",
        old_config=True,
        edit=with_prediction_layer,
    ),
    "deepseek_v3-plain-queries": Recipe(
        DEEPSEEK
        | {"q_lora_rank": None, "rope_interleave": False, "n_shared_experts": 2, "norm_topk_prob": False}
        | {"attention_bias": True, "topk_group": 1},
        "f16",
        module_layout=True,
    ),
    "glm4_moe_lite": Recipe(GLM | {"partial_rotary_factor": 1.0, "topk_method": "noaux_tc"}, "bf16", old_config=True),
    "glm4_moe_lite-biases": Recipe(GLM | {"attention_bias": True, "mlp_layer_types": ["sparse", "dense"]}, "f16"),
}
