"""A model of each family with trained weights, from the folder that cut_trained_checkpoints.py writes.

Qwen2 takes SmolLM2's weights and CodeGen takes GPT-2's. They predict nothing useful, but keep the outliers and the
uneven scales that make trained weights harder on 16 bits than random ones.
"""

import json
from pathlib import Path
from typing import Any

import reference_models
import torch

DONORS = {"gpt2": "gpt2", "llama": "llama", "qwen2": "llama", "codegen": "gpt2"}


def relaid(donor: Any, settings: dict[str, Any], tensors: dict[str, Any]) -> Any:
    keys = ["vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "max_position_embeddings"]
    model = reference_models.empty_model({key: getattr(donor.config, key) for key in keys} | settings)
    model.load_state_dict({name: tensors[name] for name in model.state_dict()})
    return model


def as_qwen2(llama: Any) -> Any:
    tensors = llama.state_dict()
    generator = torch.Generator().manual_seed(0)
    for name, weight in list(tensors.items()):
        if name.endswith(("q_proj.weight", "k_proj.weight", "v_proj.weight")):
            deviation = 0.05 if "v_proj" in name else 1.0
            tensors[name.replace("weight", "bias")] = deviation * torch.randn(len(weight), generator=generator)
    keys = ["intermediate_size", "num_key_value_heads", "rms_norm_eps", "rope_parameters", "tie_word_embeddings"]
    return relaid(llama, {"model_type": "qwen2"} | {key: getattr(llama.config, key) for key in keys}, tensors)


def as_codegen(gpt2: Any) -> Any:
    tensors = gpt2.state_dict()
    hidden = gpt2.config.n_embd
    for index, layer in enumerate(gpt2.transformer.h):
        prefix = f"transformer.h.{index}."
        query, key, value = layer.attn.c_attn.weight.data.T.reshape(3, 4, -1, hidden)
        tensors[prefix + "attn.qkv_proj.weight"] = torch.stack([query, value, key], dim=1).reshape(-1, hidden)
        tensors[prefix + "attn.out_proj.weight"] = layer.attn.c_proj.weight.data.T
        for name, linear in {"fc_in": layer.mlp.c_fc, "fc_out": layer.mlp.c_proj}.items():
            tensors[f"{prefix}mlp.{name}.weight"] = linear.weight.data.T
            tensors[f"{prefix}mlp.{name}.bias"] = linear.bias.data
    tensors["lm_head.bias"] = torch.linspace(1, -1, gpt2.config.vocab_size)
    return relaid(gpt2, {"model_type": "codegen", "rotary_dim": 32, "bos_token_id": 0, "eos_token_id": 0}, tensors)


def trained_model(folder: Path, family: str) -> tuple[Any, list[list[int]]]:
    """The model, and prompts of real text for it."""
    source = folder / DONORS[family]
    model = reference_models.load(source)
    if family == "qwen2":
        model = as_qwen2(model)
    elif family == "codegen":
        model = as_codegen(model)
    return model, json.loads((source / "prompts.json").read_text())
