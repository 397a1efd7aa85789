"""Folders that pair a small tokenizer with the configs that transformers reads beside it."""

import hashlib
import json
import random
import shutil
import subprocess
from pathlib import Path
from typing import Any

Json = dict[str, Any]
STORED = Path(__file__).resolve().parents[1] / "data/tokenizers"
STYLES = json.loads((STORED / "styles.json").read_text(encoding="utf-8"))
MARKS = ["<|end|>", "<|endoftext|>", "<s>", "</s>", "<unk>", "<pad>", "<mask>", "<left>", "<new>", "<img>", "[PAD]"]
TEXTS = [
    "Hello there",
    " don't  (go) 1234\n\tcafe\u0301 नमस्ते leading ",
    "a" + " b ".join(MARKS),
    "".join(MARKS) + "<extra_id_1>x<|padding|>▁<PRE><bos>",
]
BYTE_LEVEL_CLASSES = ["GPT2Tokenizer", "CodeGenTokenizerFast", "GPTNeoXTokenizer", "Qwen2Tokenizer", "Qwen3_5Tokenizer"]
CLASSES = {
    "llama3": [*BYTE_LEVEL_CLASSES, "BartTokenizer", "RobertaTokenizerFast", "LlamaTokenizerFast"],
    "llama2": ["LlamaTokenizer", "CodeLlamaTokenizerFast", "GemmaTokenizer"],
    "flan_t5": ["T5Tokenizer"],
}
GENERIC = ["PreTrainedTokenizerFast", "TokenizersBackend", "UnheardOfTokenizer"]
MODEL_TYPES = {
    "llama3": [
        *("bart", "codegen", "deepseek_v3", "glm4_moe_lite", "gpt2", "gpt_bigcode", "gpt_neox", "gpt_oss", "gptj"),
        *("granite", "granitemoe", "llama", "phi3", "qwen2", "qwen3", "qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text"),
        *("qwen3_5_text", "qwen3_moe", "qwen3_next", "starcoder2"),
    ],
    "llama2": ["gemma3", "gemma3_text", "gemma4", "gemma4_text", "llama", "mistral", "mixtral", "phi3"],
    "flan_t5": ["t5"],
}


def patched(base: Json, patch: Json) -> Json:
    """RFC 7396."""
    result = dict(base)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = patched(result.get(key) or {}, value) if isinstance(value, dict) else value
    return result


def flags(content: str, *set_flags: str) -> Json:
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"content": content} | {name: name in set_flags for name in names}


def typed(content: str, *set_flags: str) -> Json:
    return flags(content, *set_flags) | {"__type": "AddedToken"}


PADDING = {"direction": "Right", "pad_to_multiple_of": None, "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
NUMBERED = {"901": flags("<left>", "lstrip"), "900": flags("<new>", "special", "rstrip"), "1": flags("</s>", "lstrip")}
NUMBERED |= {"950": flags("there", "normalized"), "951": flags("go", "single_word")}
# Each is a patch for the files, of which "tokenizer.json" is patched in its turn.
CONFIG = "tokenizer_config.json"
SETTINGS: dict[str, Json] = {
    "plain": {},
    "prefix_space": {CONFIG: {"add_prefix_space": True}},
    "no_prefix_space": {CONFIG: {"add_prefix_space": False}},
    "legacy": {CONFIG: {"legacy": True}},
    "bos_and_eos": {CONFIG: {"add_bos_token": True, "add_eos_token": True}},
    "no_bos": {CONFIG: {"add_bos_token": False}},
    "split_special": {CONFIG: {"split_special_tokens": True}},
    "named": {CONFIG: {"eos_token": "<new>", "cls_token": "<img>", "mask_token": typed("<mask>", "lstrip")}},
    "unnamed": {CONFIG: {"pad_token": None, "bos_token": None}},
    "own_names": {CONFIG: {"image_token": "<img>", "left_token": typed("<left>", "rstrip")}},
    "additional": {CONFIG: {"additional_special_tokens": ["<left>", "<new>"]}},
    "extra_list": {CONFIG: {"extra_special_tokens": ["<img>"]}},
    "extra_names": {CONFIG: {"extra_special_tokens": {"new_token": "<new>", "a": "<img>"}}},
    "numbered": {CONFIG: {"added_tokens_decoder": NUMBERED}},
    "none_numbered": {CONFIG: {"added_tokens_decoder": {}}},
    "extra_ids": {CONFIG: {"extra_ids": 1}},
    "python_numbers": {CONFIG: {"model_max_length": 10**400, "a": float("nan"), "b": [float("-inf"), "\ud83d"]}},
    "own_code": {CONFIG: {"auto_map": {"AutoTokenizer": ["own.OwnTokenizer", None]}}},
    "map": {"special_tokens_map.json": {"pad_token": flags("<pad>", "lstrip"), "additional_special_tokens": ["<new>"]}},
    "older_added": {"added_tokens.json": {"<pad>": 901, "<new>": 900}},
    "padded": {"tokenizer.json": {"padding": PADDING | {"strategy": {"Fixed": 64}}}},
    "cut": {"tokenizer.json": {"truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0}}},
    "no_frame": {"tokenizer.json": {"post_processor": None}},
    "versioned": {CONFIG: {"fast_tokenizer_files": ["tokenizer.4.0.0.json", "tokenizer.99.0.json"]}},
}


def write_folder(folder: Path, style: str, model_type: str, name: str | None, *settings: str) -> Path:
    files: Json = {"config.json": {"model_type": model_type}, CONFIG: {"tokenizer_class": name} if name else {}}
    for setting in settings:
        for file, content in SETTINGS[setting].items():
            files[file] = files.get(file, {}) | content
    base = json.loads((STORED / f"{STYLES[style]['base']}.json").read_text(encoding="utf-8"))
    tokenizer = patched(patched(base, STYLES[style]["patch"]), files.get("tokenizer.json", {}))
    tokenizer["added_tokens"] = [token | {"id": place} for place, token in enumerate(tokenizer["added_tokens"])]
    files["tokenizer.json"] = tokenizer
    if "versioned" in settings:
        files["tokenizer.4.0.0.json"] = tokenizer | {"added_tokens": [flags("there") | {"id": 900}]}
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file, content in files.items():
        (folder / file).write_text(json.dumps(content))
    return folder


def run_probe(programs: Path, folder: Path, texts: list[str]) -> tuple[list[list[int]], list[str]]:
    """The ids of each text, and the text of those ids."""
    lines = "".join(f"both {text.encode().hex(' ')}\n" for text in texts)
    output = subprocess.check_output([programs / "codec_probe", folder], input=lines, text=True)
    answers = [line.split(";") for line in output.splitlines()]
    return [list(map(int, ids.split())) for ids, _ in answers], [bytes.fromhex(text).decode() for _, text in answers]


def digest_of(ids: list[list[int]], texts: list[str]) -> str:
    return hashlib.sha256(json.dumps([ids, texts]).encode()).hexdigest()[:8]


def cases() -> list[tuple[Any, ...]]:
    """The arguments of write_folder: each setting under each class, and each type of model under several."""
    result: list[tuple[Any, ...]] = []
    for style, names in CLASSES.items():
        unregistered = "t5" if style == "flan_t5" else "llama"
        result += [(style, unregistered, name, setting) for name in [*names, GENERIC[0]] for setting in SETTINGS]
        for model_type in MODEL_TYPES[style]:
            result += [(style, model_type, name, "prefix_space") for name in [None, names[0], names[-1], *GENERIC]]
            result.append((style, model_type, names[0], "own_code"))
    return result


def mixed_case(generator: random.Random) -> tuple[Any, ...]:
    style = generator.choice(["llama3", "llama3", "llama2", "llama2", "flan_t5"])
    name = generator.choice([*CLASSES[style], *CLASSES[style], GENERIC[0], None])
    settings = generator.sample([setting for setting in SETTINGS if setting != "own_code"], generator.randint(2, 6))
    return (style, generator.choice([*MODEL_TYPES[style], *["llama"] * 8]), name, *settings)
