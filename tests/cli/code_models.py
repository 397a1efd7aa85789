"""Tiny models with the tokenizers of code models, which tests/tokenizer/make_completions.py writes."""

import json
import random
import re
import shutil
import struct
from pathlib import Path

from command_line import LLAMA, TINY, Unspool, json_lines

STORED = TINY.parent / "completion"
EXPECTED = json.loads((STORED / "expected.json").read_text(encoding="utf-8"))
FAMILIES = list(EXPECTED["ids"])
VOCABULARY = 512
VISIBLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
HIDDEN_BYTES = sorted(set(range(256)) - set(VISIBLE_BYTES))
BYTE_OF = {chr(byte): byte for byte in VISIBLE_BYTES} | {chr(256 + i): byte for i, byte in enumerate(HIDDEN_BYTES)}


def widened_weights() -> bytes:
    """The tiny Llama's, with random rows for a larger vocabulary."""
    file = (LLAMA / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(file[:8], "little")
    header, data, generator = json.loads(file[8:start]), b"", random.Random(1)
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        values = file[start:][slice(*tensor["data_offsets"])]
        if name in ("model.embed_tokens.weight", "lm_head.weight"):
            tensor["shape"][0] = VOCABULARY
            count = VOCABULARY * tensor["shape"][1]
            values = b"".join(struct.pack("<f", generator.gauss(0, 0.4))[2:] for _ in range(count))
        tensor["data_offsets"] = [len(data), len(data) + len(values)]
        data += values
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


WEIGHTS = widened_weights()


class CodeModel:
    def __init__(self, unspool: Unspool, family: str, **settings):
        self.unspool = unspool
        self.folder: Path = unspool.folder / family
        self.folder.mkdir(exist_ok=True)
        file = json.loads(shutil.copyfile(STORED / f"{family}.json", self.folder / "tokenizer.json").read_bytes())
        self.added = {token["content"]: token["id"] for token in file["added_tokens"]}
        self.ids = file["model"]["vocab"] | self.added
        self.names = {number: name for name, number in self.ids.items()}
        self.has_pieces = file["model"]["byte_fallback"]
        self.end = self.ids.get("<|endoftext|>", self.ids.get("<s>", file["added_tokens"][0]["id"]))
        config = json.loads((LLAMA / "config.json").read_bytes())
        config |= {"vocab_size": VOCABULARY, "bos_token_id": self.end, "eos_token_id": self.end} | settings
        (self.folder / "config.json").write_text(json.dumps(config))
        (self.folder / "model.safetensors").write_bytes(WEIGHTS)

    def spell(self, ids) -> bytes:
        return b"".join(self.bytes_of(self.names[number]) for number in ids)

    def bytes_of(self, name: str) -> bytes:
        if not self.has_pieces:
            return name.encode() if name in self.added else bytes(BYTE_OF[character] for character in name)
        return bytes([int(name[3:5], 16)]) if re.fullmatch("<0x..>", name) else name.replace("▁", " ").encode()

    def prompts(self, requests, *flags) -> list[list[int]]:
        feed = "".join(json.dumps(request) + "\n" for request in requests).encode()
        arguments = ("tokenize", self.folder, "--input", "-", "--input-format", "jsonl", *flags)
        return json_lines(self.unspool.run(*arguments, feed=feed)[0])

    def results(self, requests, *flags, status=0) -> list[dict]:
        return self.unspool.results(self.folder, requests, *flags, status=status)
