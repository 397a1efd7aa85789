"""Writes tests/data/gguf: tiny random models that llama.cpp's converter has made into Q8_0 files.

Usage: python tests/transformers/make_gguf_files.py LLAMA_CPP [NAME...]

LLAMA_CPP is a folder of its source, such as vendor/llama.cpp in the archive of requirements/llama-cpp.txt. Beside
each file is transformers' result for the original checkpoint, as make_tiny_checkpoints.py describes it. The matrices
have values that Q8_0 holds exactly, so a right reader gives that result.
"""

import functools
import importlib
import itertools
import json
import math
import random
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import make_tiny_checkpoints as tiny
import reference_models
import tiny_recipes_mixed as mixed
import torch
from tiny_recipes import BIGCODE, GPT2, LLAMA3_ROPE, NEOX, QWEN3, STARCODER2, YARN, Recipe, Tensors

FOLDER = tiny.ROOT / "tests/data/gguf"


@dataclass
class Conversion:
    settings: dict[str, Any]
    # Arguments of the converter's class.
    options: dict[str, Any] = field(default_factory=dict)
    # Keys that published configs have, and that transformers no longer saves.
    published: dict[str, Any] = field(default_factory=dict)
    has_draft_layer: bool = False


def in_three_values(tensor: Any) -> Any:
    """Each block of Q8_0 then has a power of two as its scale, and codes of -127, 0 and 127."""
    size = 127 * 2.0 ** round(math.log2(1.2 * float(tensor.float().std()) / 127))
    return (size * tensor.sign() * (tensor.abs() > size / 3)).to(tensor.dtype)


def edit(conversion: Conversion, tensors: Tensors) -> Tensors:
    if "quantization_config" in conversion.published:
        tensors = mixed.in_mxfp4(tensors)
    if conversion.has_draft_layer:
        tensors["mtp.layers.0.input_layernorm.weight"] = tensors["model.layers.0.input_layernorm.weight"].clone()
    return {name: in_three_values(t) if t.dim() > 1 and t.is_floating_point() else t for name, t in tensors.items()}


WIDE = {"hidden_size": 32, "intermediate_size": 32}
DENSE = QWEN3 | WIDE
LLAMA = DENSE | {"model_type": "llama", "rms_norm_eps": 0.01}
EXPERTS = WIDE | {"num_experts": 3, "moe_intermediate_size": 32}
FUSED = {"fuse_qkv": True, "fuse_gate_up_exps": True}
# Two key heads, each with three value heads.
DELTA = WIDE | {"linear_num_value_heads": 6, "linear_key_head_dim": 8, "linear_value_head_dim": 32}
HYBRID_EXPERTS = EXPERTS | DELTA | {"linear_value_head_dim": 16, "shared_expert_intermediate_size": 32}
GEMMA3 = mixed.GEMMA3 | WIDE | {"num_hidden_layers": 6, "sliding_window_pattern": 6, "query_pre_attn_scalar": 8}
GEMMA3 |= {"attn_logit_softcapping": None, "intermediate_size": 5, "rope_theta": 300.0, "rope_local_base_freq": 40.0}
GEMMA4_ROPE = mixed.GEMMA4_ROPE | {
    "full_attention": {"rope_type": "proportional", "rope_theta": 200.0, "partial_rotary_factor": 0.4}
}
LATENT = WIDE | {"num_attention_heads": 2, "num_key_value_heads": 2, "kv_lora_rank": 32, "qk_nope_head_dim": 32}
LATENT |= {"q_lora_rank": 32, "n_routed_experts": 6, "moe_intermediate_size": 7}
TUNED_YARN = YARN | {"rope_type": "yarn", "rope_theta": 100.0, "beta_fast": 3.0, "beta_slow": 0.5}

CONVERSIONS = {
    "deepseek2": Conversion(
        mixed.DEEPSEEK | LATENT | {"rope_parameters": TUNED_YARN | {"mscale": 0.7, "mscale_all_dim": 0.7}},
        published={"scoring_func": "sigmoid"},
    ),
    "deepseek2-glm": Conversion(
        mixed.GLM | LATENT | {"q_lora_rank": None, "n_shared_experts": 2, "norm_topk_prob": False},
        published={"first_k_dense_replace": 1},
    ),
    "gemma3": Conversion(GEMMA3 | {"rope_scaling": {"rope_type": "linear", "factor": 3.0}}),
    "gemma4": Conversion(mixed.GEMMA4_MOE | EXPERTS | {"rope_parameters": GEMMA4_ROPE}),
    "gemma4-small": Conversion(mixed.GEMMA4_SMALL | {"hidden_size": 32, "vocab_size_per_layer_input": 67}, FUSED),
    "gpt-oss": Conversion(
        mixed.GPT_OSS | WIDE | {"num_local_experts": 3, "swiglu_limit": 7.0},
        published={"quantization_config": {"quant_method": "mxfp4"}},
    ),
    "gpt2": Conversion(GPT2 | {"n_embd": 32, "n_head": 4, "n_layer": 1, "n_positions": 64}, published={"n_ctx": 64}),
    "gptneox": Conversion(
        NEOX | WIDE | {"rotary_pct": 0.5, "use_parallel_residual": False}, published={"rotary_pct": 0.5}
    ),
    "granite": Conversion(mixed.GRANITE | WIDE),
    "granitemoe": Conversion(mixed.GRANITEMOE | WIDE | {"num_local_experts": 3, "num_experts_per_tok": 2}),
    "llama": Conversion(LLAMA | {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True}),
    "llama-biases-fused": Conversion(
        LLAMA | {"attention_bias": True, "mlp_bias": True, "rope_scaling": {"type": "linear", "factor": 3.0}}, FUSED
    ),
    "llama-mistral": Conversion(LLAMA | {"model_type": "mistral", "sliding_window": None, "head_dim": 16}),
    "llama-mixtral": Conversion(mixed.MIXTRAL | WIDE),
    "mistral3": Conversion(
        LLAMA | {"model_type": "mistral", "sliding_window": None},
        published={"architectures": ["Mistral3ForConditionalGeneration"]},
    ),
    "phi3": Conversion(
        mixed.PHI3
        | WIDE
        | {"sliding_window": 20, "original_max_position_embeddings": 36}
        | {"rope_parameters": mixed.LONGROPE | {"rope_type": "longrope", "partial_rotary_factor": 0.5}}
    ),
    "qwen2": Conversion(
        DENSE | {"model_type": "qwen2", "rope_parameters": TUNED_YARN | {"attention_factor": 1.3, "truncate": False}}
    ),
    "qwen3": Conversion(DENSE | {"head_dim": 16}),
    "qwen35": Conversion(mixed.QWEN3_5 | DELTA, has_draft_layer=True),
    "qwen35moe": Conversion(mixed.QWEN3_5_MOE | HYBRID_EXPERTS, FUSED, has_draft_layer=True),
    "qwen3moe": Conversion(mixed.QWEN3_MOE | EXPERTS | {"norm_topk_prob": True}),
    "qwen3next": Conversion(mixed.QWEN3_NEXT | HYBRID_EXPERTS | {"mlp_only_layers": []}, has_draft_layer=True),
    "starcoder": Conversion(BIGCODE | {"n_embd": 32, "n_head": 4, "n_layer": 1, "n_inner": None, "n_positions": 64}),
    "starcoder2": Conversion(STARCODER2 | DENSE | {"model_type": "starcoder2", "norm_epsilon": 0.01}),
}


def convert(conversion: Conversion, folder: Path, target: Path) -> None:
    converter, gguf = importlib.import_module("conversion"), importlib.import_module("gguf")
    config = converter.ModelBase.load_hparams(folder, False) | conversion.published
    (folder / "config.json").write_text(json.dumps(config, default=str))
    # Gemma 3's converter cuts the embedding to the tokenizer's size.
    tokens = {"model": {"vocab": list(range(config["vocab_size"]))}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokens))
    model = converter.get_model_class(config["architectures"][0])(
        folder, gguf.LlamaFileType.MOSTLY_Q8_0, target, model_name=target.stem, hparams=config, **conversion.options
    )
    model = getattr(model, "impl", model)
    model.set_vocab = lambda: model.gguf_writer.add_tokenizer_model("none")
    with torch.inference_mode():
        model.write()


def main() -> None:
    sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[2:] or CONVERSIONS:
        conversion = CONVERSIONS[name]
        recipe = Recipe(conversion.settings, "bf16", edit=functools.partial(edit, conversion))
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / name
            for seed in itertools.count():
                tiny.write_checkpoint(folder, recipe, seed)
                if "quantization_config" in conversion.published:
                    saved = json.loads((folder / "config.json").read_text())
                    tiny.write_json(folder / "config.json", saved | conversion.published)
                prompt = random.Random(seed).choices(range(1, conversion.settings["vocab_size"]), k=tiny.PROMPT_TOKENS)
                result = reference_models.greedy(reference_models.load(folder), prompt, tiny.GENERATED_TOKENS)
                if result["narrowest_lead"] >= tiny.NARROWEST_LEAD:
                    break
            convert(conversion, folder, FOLDER / f"{name}.gguf")
        tiny.write_json(FOLDER / f"{name}.json", result)
        print(f"{name}: seed {seed}, {(FOLDER / f'{name}.gguf').stat().st_size} bytes")


if __name__ == "__main__":
    main()
