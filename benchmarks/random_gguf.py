"""Writes a model shape as a GGUF file of random weights, with the tensor types that llama-quantize would choose."""

import argparse
import json
from functools import cache
from pathlib import Path
from typing import Any

ARCHITECTURES = {"llama": "llama", "qwen2": "qwen2", "granitemoe": "granitemoe", "qwen3_moe": "qwen3moe"}
FILE_TYPES = ("F16", "Q8_0", "Q4_0", "Q4_K_M")
# Of each type's block: where its fp16 numbers lie, and values that give random codes a spread of about 0.02.
BLOCK_SCALES = {
    "Q8_0": (0, [2.7e-4]),
    "Q4_0": (0, [4.3e-3]),
    "Q5_0": (0, [2.2e-3]),
    "Q4_K": (0, [0.8e-4, 6e-4]),
    "Q6_K": (208, [1.5e-5]),
}


def expert_count(config: dict[str, Any]) -> int:
    return int(config.get("num_local_experts", config.get("num_experts", 0)))


def layer_shapes(config: dict[str, Any], head_size: int) -> dict[str, tuple[int, ...]]:
    hidden, ffn, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    queries, keys = heads * head_size, config.get("num_key_value_heads", heads) * head_size
    shapes: dict[str, tuple[int, ...]] = {
        "attn_norm.weight": (hidden,),
        "attn_output.weight": (hidden, queries),
        "ffn_norm.weight": (hidden,),
    }
    experts = expert_count(config)
    ffn = config.get("moe_intermediate_size", ffn)
    if config["model_type"] == "qwen3_moe":
        shapes |= {"attn_q_norm.weight": (head_size,), "attn_k_norm.weight": (head_size,)}
    for name, shape in (("ffn_gate", (ffn, hidden)), ("ffn_up", (ffn, hidden)), ("ffn_down", (hidden, ffn))):
        shapes |= {f"{name}_exps.weight": (experts, *shape)} if experts else {f"{name}.weight": shape}
    if experts:
        shapes["ffn_gate_inp.weight"] = (experts, hidden)
    for name, rows in (("attn_q", queries), ("attn_k", keys), ("attn_v", keys)):
        shapes[f"{name}.weight"] = (rows, hidden)
        if config["model_type"] == "qwen2":
            shapes[f"{name}.bias"] = (rows,)
    return shapes


def is_finer(file_type: str, name: str, layers: int) -> bool:
    """Whether this matrix of a layer gets more bits than the others."""
    _, number, kind, _ = name.split(".")
    layer = int(number)
    is_chosen = layer < layers // 8 or layer >= 7 * layers // 8 or (layer - layers // 8) % 3 == 2
    return file_type == "Q4_K_M" and is_chosen and kind.startswith(("attn_v", "ffn_down"))


def matrix_type(file_type: str, columns: int, finer: bool) -> str:
    if file_type == "F16" or columns % 32:
        return "F16"
    if finer and file_type != "Q8_0":
        return "Q8_0" if columns % 256 else "Q6_K"
    if file_type == "Q4_K_M":
        return "Q5_0" if columns % 256 else "Q4_K"
    return file_type


def random_matrix(type_name: str, gain: int, *shape: int) -> Any:
    """Rows of bytes, which repeat a run of valid blocks."""
    import gguf
    import numpy as np

    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type_name]]
    random, count = np.random.default_rng(0), 100_003
    if type_name == "F16":
        blocks = random.normal(0, 0.02 * gain, (count, 1)).astype(np.float16).view(np.uint8)
    else:
        offset, scales = BLOCK_SCALES[type_name]
        # No byte is 128: llama.cpp's quantiser never writes the 8-bit code -128, and its kernels rely on that.
        blocks = random.integers(-127, 128, (count, block_bytes), np.int8).view(np.uint8)
        signed = (random.choice([-1, 1], (count, 1)) * gain * scales).astype(np.float16)
        blocks[:, offset : offset + 2 * len(scales)] = signed.view(np.uint8)
    return np.resize(blocks, (*shape[:-1], shape[-1] // block_weights * block_bytes))


def write_gguf(config: dict[str, Any], file_type: str, path: Path) -> None:
    import gguf
    import numpy as np

    hidden, vocabulary, heads = config["hidden_size"], config["vocab_size"], config["num_attention_heads"]
    head_size = config.get("head_dim") or hidden // heads
    writer = gguf.GGUFWriter(path, ARCHITECTURES[config["model_type"]])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{file_type}"])
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(vocabulary)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(hidden)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads", heads))
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if expert_count(config):
        writer.add_expert_count(expert_count(config))
        writer.add_expert_used_count(config["num_experts_per_tok"])
    if "moe_intermediate_size" in config:
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])
    if config["model_type"] == "granitemoe":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])

    shapes: dict[str, tuple[int, ...]] = {"token_embd.weight": (vocabulary, hidden), "output_norm.weight": (hidden,)}
    if not config.get("tie_word_embeddings", False):
        shapes["output.weight"] = (vocabulary, hidden)
    for layer in range(config["num_hidden_layers"]):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in layer_shapes(config, head_size).items()}

    # Matrices of one shape share their bytes, so that a large model needs little time and memory.
    matrix = cache(random_matrix)
    random = np.random.default_rng(0)
    output = "output.weight" if "output.weight" in shapes else "token_embd.weight"
    for name, shape in shapes.items():
        if len(shape) == 1:
            writer.add_tensor(name, np.ones(shape, np.float32))
        elif name.endswith("ffn_gate_inp.weight"):
            # A router is never quantised.
            writer.add_tensor(name, random.normal(0, 0.02, shape).astype(np.float32))
        else:
            in_layer = name.startswith("blk.")
            finer = is_finer(file_type, name, config["num_hidden_layers"]) if in_layer else name == output
            type_name = matrix_type(file_type, shape[-1], finer)
            # Beside small embeddings, attention makes all tokens alike, and routers then send them to the same experts.
            gain = 1000 if name == "token_embd.weight" and expert_count(config) else 1
            writer.add_tensor(name, matrix(type_name, gain, *shape), raw_dtype=gguf.GGMLQuantizationType[type_name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", type=Path, help="a config file")
    parser.add_argument("file_type", choices=FILE_TYPES)
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    write_gguf(json.loads(arguments.shape.read_text()), arguments.file_type, arguments.file)
