"""Writes tests/data/tiny: small random checkpoints, each with transformers' fp32 greedy result in expected.json.

Usage: python tests/transformers/make_tiny_checkpoints.py
"""

import copy
import itertools
import json
import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import reference_models
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

ROOT = Path(__file__).resolve().parents[2]
PROMPT_TOKENS = 37
GENERATED_TOKENS = 16
TOKENIZER_SIZE = 301
END_TOKEN = 0
# A result counts only if each greedy token leads by this much, so that no fp32 rounding can change it.
NARROWEST_LEAD = 0.02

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


def as_first_published(tensors: Tensors) -> Tensors:
    """No `transformer.` in the names, and leftover mask buffers."""
    masks = {f"h.{layer}.attn.bias": torch.ones(1, 1, 8, 8, dtype=torch.bool).tril() for layer in range(2)}
    return {name.removeprefix("transformer."): tensor for name, tensor in tensors.items()} | masks


def with_other_head(tensors: Tensors) -> Tensors:
    """An output layer of its own, although the config says that it is tied."""
    return tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].flip(0)}


def with_mixed_types(tensors: Tensors) -> Tensors:
    return {name: t.float() if t.dim() == 1 or "k_proj" in name else t for name, t in tensors.items()}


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
}


def write_json(path: Path, content: dict[str, Any]) -> None:
    members = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    path.write_text("{\n" + ",\n".join(members) + "\n}\n")


def write_tokenizer(folder: Path) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=TOKENIZER_SIZE,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([" ".join((ROOT / "LICENSE").read_text().split())], trainer)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "generation_config.json", {"bos_token_id": END_TOKEN, "eos_token_id": END_TOKEN})


def write_checkpoint(folder: Path, recipe: Recipe, seed: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    dtype = reference_models.DTYPES[recipe.dtype]
    model = reference_models.random_model(copy.deepcopy(recipe.settings), seed).to(dtype)
    model.save_pretrained(folder, max_shard_size=recipe.shard_size)
    (folder / "generation_config.json").unlink()
    if recipe.old_config:
        write_json(folder / "config.json", recipe.settings | {"torch_dtype": str(dtype).removeprefix("torch.")})
    if recipe.edit:
        weights = folder / "model.safetensors"
        tensors = {name: tensor.clone() for name, tensor in load_file(weights).items()}
        save_file(recipe.edit(tensors), weights, metadata={"format": "pt"})
    if recipe.tokenizer:
        write_tokenizer(folder)


def is_usable(result: dict[str, Any]) -> bool:
    tokens = result["token_ids"]
    varied = len(set(tokens)) >= GENERATED_TOKENS // 3
    return varied and result["narrowest_lead"] >= NARROWEST_LEAD and all(END_TOKEN < t < TOKENIZER_SIZE for t in tokens)


def main() -> None:
    for name, recipe in RECIPES.items():
        folder = ROOT / "tests/data/tiny" / name
        for seed in itertools.count():
            write_checkpoint(folder, recipe, seed)
            ids = range(1, min(recipe.settings["vocab_size"], TOKENIZER_SIZE))
            prompt = random.Random(seed).choices(ids, k=PROMPT_TOKENS)
            result = reference_models.greedy(reference_models.load(folder), prompt, GENERATED_TOKENS)
            if is_usable(result):
                break
        write_json(folder / "expected.json", result)
        print(f"{name}: seed {seed}, {sum(file.stat().st_size for file in folder.iterdir())} bytes")


if __name__ == "__main__":
    main()
