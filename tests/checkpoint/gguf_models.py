"""Small GGUF files of the Llama family, with random weights and any keys."""

import json
import math
import random
import struct
from pathlib import Path

LLAMA = Path(__file__).resolve().parents[1] / "data/tiny/llama"
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
WIDTH = 256
# Each type's number, and the weights and bytes of a block, which starts with its scale.
TYPES = {"F16": (1, 1, 2), "Q4_0": (2, 32, 18), "Q8_0": (8, 32, 34), "IQ2_XXS": (16, 256, 66), "TQ2_0": (35, 256, 66)}
CHAT = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}<|im_start|>assistant\n"


def packed(value) -> tuple[int, bytes]:
    if isinstance(value, list):
        kind = packed(value[0])[0]
        return 9, struct.pack("<IQ", kind, len(value)) + b"".join(packed(item)[1] for item in value)
    if isinstance(value, str | bytes):
        data = value.encode() if isinstance(value, str) else value
        return 8, struct.pack("<Q", len(data)) + data
    kind, code = {bool: (7, "?"), int: (5, "i"), float: (6, "f")}[type(value)]
    return kind, struct.pack("<" + code, value)


def gguf(keys: dict, tensors: dict | None = None) -> bytes:
    """A tensor is a type's number, a shape with the row's length first, and bytes. A key of None is left out."""
    keys, tensors = {key: value for key, value in keys.items() if value is not None}, tensors or {}
    head, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys)), b""
    for key, value in keys.items():
        kind, content = packed(value)
        head += packed(key)[1] + struct.pack("<I", kind) + content
    for name, (kind, shape, content) in tensors.items():
        head += packed(name)[1] + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, len(data))
        data += content + bytes(-len(content) % 32)
    return head + bytes(-len(head) % 32) + data


def vocabulary(**keys) -> dict:
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def byte_level(added: dict[str, int] | None = None, **keys) -> dict:
    """The tiny Llama's tokenizer, whose 301 ids are followed by tokens of these types."""
    model, added = json.loads((LLAMA / "tokenizer.json").read_bytes())["model"], added or {}
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]
    types = [CONTROL] + [NORMAL] * (len(tokens) - 1) + list(added.values())
    usual = {"model": "gpt2", "pre": "gpt-2", "tokens": [*tokens, *added], "token_type": types, "merges": merges}
    return vocabulary(**usual | {"bos_token_id": 0, "eos_token_id": 0} | keys)


def llama_parts(keys: dict, kind: str = "Q8_0", seed: int = 1, **kinds: str) -> tuple[dict, dict]:
    """Keys and tensors. `kinds` gives some matrices, such as ffn_up, other types."""
    generator = random.Random(seed)
    ids = len(keys.get("tokenizer.ggml.tokens") or range(64))

    def matrix(name, rows):
        number, weights, size = TYPES[kinds.get(name, kind)]
        scale = struct.pack("<e", 0.002)
        blocks = [scale + generator.randbytes(size - 2) for _ in range(251)]
        return number, (WIDTH, rows), b"".join(generator.choices(blocks, k=rows * WIDTH // weights))

    gain = (0, (WIDTH,), struct.pack("<f", 1) * WIDTH)
    tensors = {f"{name}.weight": matrix(name, ids) for name in ("token_embd", "output")}
    tensors |= {f"{name}.weight": gain for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")}
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}.weight"] = matrix(name, WIDTH)
    shape = {
        "context_length": 512,
        "embedding_length": WIDTH,
        "feed_forward_length": WIDTH,
        "block_count": 1,
        "attention.head_count": 4,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "vocab_size": ids,
    }
    return {"general.architecture": "llama"} | {f"llama.{key}": value for key, value in shape.items()} | keys, tensors


def llama(keys: dict, *arguments, **kinds) -> bytes:
    return gguf(*llama_parts(keys, *arguments, **kinds))


def hybrid(**kinds: str) -> bytes:
    """A Qwen3.5 of one delta net, in Q4_0 but for `kinds`."""
    keys, tensors = llama_parts({}, "Q4_0")
    keys = {key.replace("llama.", "qwen35."): value for key, value in keys.items()}
    sizes = {"conv_kernel": 4, "state_size": 64, "group_count": 2, "time_step_rank": 4, "inner_size": WIDTH}
    keys |= {"general.architecture": "qwen35"} | {f"qwen35.ssm.{key}": size for key, size in sizes.items()}
    for name in ("attn_q", "attn_k", "attn_v"):
        del tensors[f"blk.0.{name}.weight"]
    for old, new in {"attn_output": "ssm_out", "ffn_norm": "post_attention_norm"}.items():
        tensors[f"blk.0.{new}.weight"] = tensors.pop(f"blk.0.{old}.weight")
    for name, rows in {"attn_qkv": 2 * WIDTH, "attn_gate": WIDTH, "ssm_beta": 4, "ssm_alpha": 4}.items():
        number, weights, size = TYPES[kinds.get(name, "Q4_0")]
        tensors[f"blk.0.{name}.weight"] = number, (WIDTH, rows), bytes(rows * WIDTH // weights * size)
    vectors = {"ssm_conv1d.weight": (4, 2 * WIDTH), "ssm_a": (4,), "ssm_dt.bias": (4,), "ssm_norm.weight": (64,)}
    for name, shape in vectors.items():
        tensors[f"blk.0.{name}"] = 0, shape, struct.pack("<f", -1) * math.prod(shape)
    return gguf(keys, tensors)


def chat_model() -> bytes:
    return llama(byte_level({"<|im_start|>": CONTROL, "<|im_end|>": CONTROL}) | {"tokenizer.chat_template": CHAT})
