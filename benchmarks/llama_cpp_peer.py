"""Times llama.cpp through llama-bench, on a random F16 GGUF file of the shape."""

import importlib.util
import json
from pathlib import Path
from typing import Any

from workload import NotRunError, Speed, Workload, json_from

FAMILIES = ("llama", "qwen2")


def layer_shapes(config: dict[str, Any], head_size: int) -> dict[str, tuple[int, ...]]:
    hidden, ffn, heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
    queries, keys = heads * head_size, config.get("num_key_value_heads", heads) * head_size
    shapes: dict[str, tuple[int, ...]] = {
        "attn_norm.weight": (hidden,),
        "attn_output.weight": (hidden, queries),
        "ffn_norm.weight": (hidden,),
        "ffn_gate.weight": (ffn, hidden),
        "ffn_up.weight": (ffn, hidden),
        "ffn_down.weight": (hidden, ffn),
    }
    for name, rows in (("attn_q", queries), ("attn_k", keys), ("attn_v", keys)):
        shapes[f"{name}.weight"] = (rows, hidden)
        if config["model_type"] == "qwen2":
            shapes[f"{name}.bias"] = (rows,)
    return shapes


def write_gguf(config: dict[str, Any], path: Path) -> None:
    import gguf
    import numpy as np

    hidden, vocabulary, heads = config["hidden_size"], config["vocab_size"], config["num_attention_heads"]
    head_size = config.get("head_dim") or hidden // heads
    writer = gguf.GGUFWriter(path, config["model_type"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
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

    shapes: dict[str, tuple[int, ...]] = {"token_embd.weight": (vocabulary, hidden), "output_norm.weight": (hidden,)}
    if not config.get("tie_word_embeddings", False):
        shapes["output.weight"] = (vocabulary, hidden)
    for layer in range(config["num_hidden_layers"]):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in layer_shapes(config, head_size).items()}

    # Every matrix is a view of the same numbers, so that a large model needs little memory to write.
    noise = np.random.default_rng(0).normal(0, 0.02, 1_000_003).astype(np.float16)
    numbers = np.resize(noise, max(int(np.prod(shape)) for shape in shapes.values()))
    for name, shape in shapes.items():
        is_matrix = len(shape) > 1
        writer.add_tensor(name, numbers[: np.prod(shape)].reshape(shape) if is_matrix else np.ones(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def measure(llama_bench: Path | None, folder: Path, work: Workload) -> Speed:
    """Takes each rate from whichever is faster, flash attention on or off. Keeps the GGUF file in `folder`."""
    config = json.loads(work.shape.read_text())
    if llama_bench is None:
        raise NotRunError("no --llama-bench was given")
    if config["model_type"] not in FAMILIES:
        raise NotRunError(f"no GGUF layout for {config['model_type']}")
    if work.batch > 1:
        raise NotRunError("llama-bench runs one sequence at a time")
    if importlib.util.find_spec("gguf") is None:
        raise NotRunError("the gguf package is not installed")
    model = folder / "model.gguf"
    if not model.exists():
        write_gguf(config, model)

    command = [str(llama_bench), "-m", str(model), "-o", "json", "-r", "2", "-fa", "0,1"]
    command += ["-ngl", "999"] if work.device == "cuda" else ["-ngl", "0", "-dev", "none"]
    if work.threads:
        command += ["-t", str(work.threads)]

    def best_rate(prompt: int, generated: int, depth: int) -> float:
        tests = json_from([*command, "-p", str(prompt), "-n", str(generated), "-d", str(depth)])
        if work.device == "cuda" and "CUDA" not in tests[0]["backends"]:
            raise NotRunError("this llama-bench has no CUDA back end")
        return max(float(test["avg_ts"]) for test in tests)

    return Speed(best_rate(work.prompt_tokens, 0, 0), best_rate(0, work.max_tokens - 1, work.prompt_tokens))
