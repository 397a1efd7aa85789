"""Checkpoints for the tests of the routes, and `unspool generate` as the truth to compare with."""

import json
import shutil
import struct
import subprocess
from pathlib import Path

from serving import DEVICE, LLAMA, TIER, TIMEOUT, TINY

MARKERS = ["<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"]
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
# Byte-level vocabularies spell the other bytes with the characters from U+0100 on.
SPELLING = {byte: chr(byte) for byte in PRINTABLE} | {
    byte: chr(256 + rank) for rank, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))
}


def token_bytes(model: Path) -> dict[int, bytes]:
    byte_of = {character: byte for byte, character in SPELLING.items()}
    vocabulary = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"]
    return {token: bytes(map(byte_of.get, spelled)) for spelled, token in vocabulary.items()}


def generate(unspool_bin: Path, model: Path, *requests: dict) -> list[dict]:
    flags = ["--device", DEVICE, "--tier", TIER, "--threads", "1", "--json", "--input", "-", "--input-format", "jsonl"]
    lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
    command = [unspool_bin / "unspool", "generate", model, *flags]
    result = subprocess.run(command, input=lines, capture_output=True, timeout=TIMEOUT)
    assert result.returncode == 0, result.stdout + result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def coder(folder: Path) -> Path:
    """Random weights, with the markers of Qwen2.5-Coder and a context of 1,024."""
    model = shutil.copytree(TINY / "qwen2", folder / "coder")
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    first, like = len(tokenizer["model"]["vocab"]), tokenizer["added_tokens"][0]
    tokenizer["added_tokens"] += [like | {"id": first + i, "content": marker} for i, marker in enumerate(MARKERS)]
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1024}))
    return model


def reciter(folder: Path, *pieces: str | bytes, forever=False) -> Path:
    """After any other token it says these, which are all different, one token each. Then it ends, or starts again."""
    tokenizer = json.loads((LLAMA / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    spelled = ["".join(map(SPELLING.get, piece if isinstance(piece, bytes) else piece.encode())) for piece in pieces]
    script = [vocabulary.setdefault(piece, len(vocabulary)) for piece in spelled]
    assert len(set(script)) == len(script)

    # The layer adds nothing, so a token's embedding is its place in the script, and the output layer reads the next.
    width, tokens = 64, len(vocabulary)
    embedding, output = [0.0] * (tokens * width), [0.0] * (tokens * width)
    for token in range(tokens):
        embedding[token * width + (script.index(token) + 1 if token in script else 0)] = 1
    for place, token in enumerate([*script, script[0] if forever else 0]):
        output[token * width + place] = 4
    tensors = {"model.embed_tokens": ([tokens, width], embedding), "lm_head": ([tokens, width], output)}
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        tensors[f"model.{name}"] = ([width], [1] * width)
    for name in (*(f"self_attn.{part}" for part in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"):
        tensors[f"model.layers.0.{name}_proj"] = ([width, width], [0] * width**2)

    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        span = [len(data), len(data) + 4 * len(values)]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": span}
        data += struct.pack(f"<{len(values)}f", *values)
    index = json.dumps(header).encode()
    index += b" " * (-len(index) % 8)
    config = {"model_type": "llama", "vocab_size": tokens, "hidden_size": width, "intermediate_size": width}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 4096, "eos_token_id": 0}

    model = folder / "reciter"
    model.mkdir()
    (model / "model.safetensors").write_bytes(struct.pack("<Q", len(index)) + index + data)
    (model / "config.json").write_text(json.dumps(config))
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    return model
