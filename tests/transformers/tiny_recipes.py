"""What a tiny checkpoint is made from, and the recipes of the families whose layers are all alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

TOKENIZER_SIZE = 301
END_TOKEN = 0

Tensors = dict[str, Any]


@dataclass
class Recipe:
    settings: dict[str, Any]
    dtype: str
    # Write `settings` itself as config.json, in transformers 4's form and with every other key left to its default.
    old_config: bool = False
    shard_size: str = "1GB"
    tokenizer: bool = False
    edit: Callable[[Tensors], Tensors] | None = None
    # For T5: enlarge the residual stream until the largest feed-forward output is near this.
    peak: float | None = None
    # Store the names and stacks of transformers' modules, instead of those that the family is published with.
    module_layout: bool = False


def as_first_published(tensors: Tensors) -> Tensors:
    """No `transformer.` in the names, and leftover mask buffers."""
    masks = {f"h.{layer}.attn.bias": torch.ones(1, 1, 8, 8, dtype=torch.bool).tril() for layer in range(2)}
    return {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()} | masks


def with_other_head(tensors: Tensors) -> Tensors:
    """An output layer of its own, although the config says that it is tied."""
    return tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].flip(0)}


def with_mixed_types(tensors: Tensors) -> Tensors:
    return {name: t.float() if t.dim() == 1 or "k_proj" in name else t for name, t in tensors.items()}


def with_unused_cross_bias(tensors: Tensors) -> Tensors:
    """The first T5 checkpoints hold a table that no layer reads."""
    table = tensors["decoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
    return tensors | {"decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight": table.flip(0)}


def with_flan_head(tensors: Tensors) -> Tensors:
    return tensors | {"lm_head.weight": tensors["shared.weight"].flip(0)}


def with_table_in_decoder(tensors: Tensors) -> Tensors:
    """As bart-large-cnn stores its one table."""
    return {name.replace("model.shared", "model.decoder.embed_tokens"): tensor for name, tensor in tensors.items()}


def as_bare_body(tensors: Tensors) -> Tensors:
    """No `model.` in the names, no bias on the logits, and the tied table three times."""
    body = {name.removeprefix("model."): tensor for name, tensor in tensors.items() if name.startswith("model.")}
    return body | {f"{stack}.embed_tokens.weight": body["shared.weight"].clone() for stack in ("encoder", "decoder")}


def with_stored_positions(tensors: Tensors) -> Tensors:
    """Tables unlike the sinusoids, so that using them shows."""
    like = tensors["model.encoder.embed_tokens.weight"]
    shape, generator = (MARIAN["max_position_embeddings"], like.shape[1]), torch.Generator().manual_seed(0)
    names = (f"model.{stack}.embed_positions.weight" for stack in ("encoder", "decoder"))
    return tensors | {name: torch.randn(shape, generator=generator).to(like.dtype) for name in names}


COMMON = {"vocab_size": 67, "bos_token_id": END_TOKEN, "eos_token_id": END_TOKEN}
GPT2 = COMMON | {"model_type": "gpt2", "n_layer": 2, "n_embd": 24, "n_head": 3, "n_positions": 128}
CODEGEN = GPT2 | {"model_type": "codegen", "n_embd": 32, "n_head": 4, "rotary_dim": 4, "n_inner": 37}
LLAMA = COMMON | {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 22,
    "intermediate_size": 37,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "max_position_embeddings": 128,
}
QWEN2 = LLAMA | {"model_type": "qwen2", "hidden_size": 21, "num_attention_heads": 7, "head_dim": 8}
MISTRAL = LLAMA | {"model_type": "mistral", "sliding_window": 20}
QWEN3 = LLAMA | {"model_type": "qwen3", "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
STARCODER2 = LLAMA | {"model_type": "starcoder2", "hidden_size": 24, "num_attention_heads": 3, "head_dim": 8}
BIGCODE = GPT2 | {"model_type": "gpt_bigcode", "n_inner": 37}
NEOX = COMMON | {
    "model_type": "gpt_neox",
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 37,
    "num_attention_heads": 2,
    "max_position_embeddings": 128,
}
T5 = COMMON | {
    "model_type": "t5",
    "num_layers": 2,
    "d_model": 20,
    "d_ff": 37,
    "num_heads": 3,
    "d_kv": 8,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 12,
    "pad_token_id": 1,
    "decoder_start_token_id": 1,
}
FLAN = T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
BART = COMMON | {
    "model_type": "bart",
    "d_model": 16,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 29,
    "decoder_ffn_dim": 37,
    "max_position_embeddings": 128,
    "pad_token_id": 1,
    "decoder_start_token_id": END_TOKEN,
    "forced_eos_token_id": None,
}
MARIAN = BART | {"model_type": "marian", "d_model": 24, "encoder_attention_heads": 3, "decoder_attention_heads": 3}
MARIAN |= {"activation_function": "swish", "scale_embedding": True, "decoder_start_token_id": 1}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 200.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"factor": 4.0, "original_max_position_embeddings": 32}
TUNED_YARN = YARN | {"beta_fast": 3.0, "beta_slow": 0.5, "mscale": 2.0, "mscale_all_dim": 0.5, "truncate": False}

RECIPES = {
    "gpt2": Recipe(GPT2, "f32", old_config=True, edit=as_first_published),
    "gpt2-layer-scaled": Recipe(
        GPT2 | {"n_inner": 37, "scale_attn_by_inverse_layer_idx": True, "activation_function": "gelu"}, "f16"
    ),
    "gpt2-unscaled-untied": Recipe(
        GPT2
        | {"n_inner": 37, "scale_attn_weights": False, "tie_word_embeddings": False, "activation_function": "relu"},
        "bf16",
    ),
    "llama": Recipe(
        LLAMA | {"vocab_size": TOKENIZER_SIZE, "max_position_embeddings": 256, "rms_norm_eps": 0.01},
        "bf16",
        tokenizer=True,
    ),
    "llama-biases-sharded": Recipe(
        LLAMA | {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 2}, "f32", shard_size="24KB"
    ),
    "llama-rope-linear": Recipe(
        LLAMA
        | {"hidden_size": 32, "head_dim": None, "num_attention_heads": 4, "num_key_value_heads": 2}
        | {"rope_theta": 500.0, "rope_scaling": {"type": "linear", "factor": 3.0}},
        "f16",
        old_config=True,
    ),
    "llama-rope-llama3": Recipe(LLAMA | {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True}, "bf16"),
    "llama-rope-yarn": Recipe(
        LLAMA | {"rope_parameters": TUNED_YARN | {"rope_type": "yarn", "rope_theta": 100.0}},
        "f16",
        edit=with_mixed_types,
    ),
    "qwen2": Recipe(QWEN2 | {"vocab_size": TOKENIZER_SIZE + 30, "tie_word_embeddings": True}, "bf16", tokenizer=True),
    "qwen2-rope-yarn": Recipe(
        QWEN2
        | {"rope_theta": 100.0, "rope_scaling": YARN | {"type": "yarn"}, "tie_word_embeddings": True}
        | {"sliding_window": 4, "use_sliding_window": False, "max_window_layers": 1},
        "f16",
        old_config=True,
        edit=with_other_head,
    ),
    "codegen": Recipe(CODEGEN, "f16", old_config=True),
    "codegen-eight-heads": Recipe(CODEGEN | {"n_layer": 1, "n_embd": 64, "n_head": 8, "rotary_dim": 8}, "bf16"),
    "gptj": Recipe(CODEGEN | {"model_type": "gptj", "n_embd": 24, "n_head": 3}, "f16", old_config=True),
    "gpt_neox": Recipe(NEOX | {"rotary_pct": 0.5, "rotary_emb_base": 100}, "f16", old_config=True),
    "gpt_neox-sequential": Recipe(
        NEOX
        | {"use_parallel_residual": False, "attention_bias": False, "tie_word_embeddings": True}
        | {"rope_parameters": YARN | {"rope_type": "yarn", "rope_theta": 100.0, "partial_rotary_factor": 0.75}},
        "bf16",
    ),
    "gpt_bigcode": Recipe(BIGCODE, "bf16", old_config=True),
    "gpt_bigcode-multi-head": Recipe(BIGCODE | {"multi_query": False, "scale_attn_weights": False}, "f16"),
    "starcoder2": Recipe(STARCODER2 | {"sliding_window": 9, "norm_epsilon": 0.01}, "bf16", old_config=True),
    "mistral": Recipe(MISTRAL, "bf16"),
    "mistral-layer-types": Recipe(
        MISTRAL | {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}, "f16", old_config=True
    ),
    "qwen2-window": Recipe(
        QWEN2 | {"sliding_window": 16, "use_sliding_window": True, "max_window_layers": 1}, "bf16", old_config=True
    ),
    "qwen3": Recipe(QWEN3 | {"tie_word_embeddings": True, "rms_norm_eps": 0.01}, "bf16", old_config=True),
    "qwen3-biases-window": Recipe(
        QWEN3 | {"attention_bias": True, "sliding_window": 7, "use_sliding_window": True, "max_window_layers": 1}, "f16"
    ),
    "t5": Recipe(
        T5 | {"vocab_size": TOKENIZER_SIZE}, "bf16", old_config=True, tokenizer=True, edit=with_unused_cross_bias
    ),
    "t5-flan": Recipe(FLAN | {"num_decoder_layers": 1}, "f32", old_config=True, edit=with_flan_head),
    "t5-large-activations": Recipe(FLAN | {"feed_forward_proj": "gated-silu"}, "f16", edit=with_flan_head, peak=66000),
    "bart": Recipe(
        BART | {"vocab_size": TOKENIZER_SIZE}, "f16", old_config=True, tokenizer=True, edit=with_table_in_decoder
    ),
    "bart-bare": Recipe(BART | {"encoder_attention_heads": 1, "scale_embedding": True}, "bf16", edit=as_bare_body),
    "marian": Recipe(MARIAN, "f16", old_config=True),
    "marian-two-vocabularies": Recipe(
        MARIAN | {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 45, "encoder_layers": 1},
        "bf16",
        edit=with_stored_positions,
    ),
}
