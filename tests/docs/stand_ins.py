"""A Hugging Face cache in which the manual's models are tiny ones, so that its commands run as they are written."""

import json
import shutil
from pathlib import Path

from checkpoints import coder
from gguf_models import byte_level, llama
from scripted import scripted
from serving import TINY

COMMIT = "607a30d783dfa663caf39e06633721c8d4cfcd7e"  # The one that docs/hub.md pins.
CONTEXT = 32768
CALL = '<|tool_call|>[{"name": "get_weather", "arguments": {"city": "Oslo"}}]'

STAND_INS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "instruct",
    "openai-community/gpt2": "llama",  # The tiny GPT-2 has no tokenizer.
    "Qwen/Qwen2.5-Coder-1.5B": "coder",
    "Qwen/Qwen2.5-Coder-7B": "coder",
    "ibm-granite/granite-3.1-1b-a400m-instruct": "caller",
    "bartowski/SmolLM2-135M-Instruct-GGUF": "gguf",
    "unsloth/Qwen3-30B-A3B-GGUF": "gguf",
    "google-t5/t5-small": "t5",
    "sentence-transformers/all-MiniLM-L6-v2": "embedder",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "reranker",
    "Helsinki-NLP/opus-mt-en-ROMANCE": "marian's tokenizer",
}


def with_long_context(model: Path) -> Path:
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": CONTEXT}))
    return model


def with_chat(model: Path) -> Path:
    """Random weights may never end a reply, so the model sets a limit."""
    (model / "chat_template.jinja").write_text("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")
    defaults = json.loads((model / "generation_config.json").read_text())
    (model / "generation_config.json").write_text(json.dumps(defaults | {"max_new_tokens": 128}))
    return with_long_context(model)


def with_gguf(folder: Path) -> Path:
    folder.mkdir()
    keys = byte_level() | {"tokenizer.chat_template": "{{ messages[-1].content }}"}
    (folder / "model-Q4_K_M.gguf").write_bytes(llama(keys))
    return folder


def make_cache(folder: Path) -> Path:
    models = {
        "llama": with_long_context(shutil.copytree(TINY / "llama", folder / "llama")),
        "instruct": with_chat(shutil.copytree(TINY / "llama", folder / "instruct")),
        "coder": with_long_context(coder(folder)),
        "caller": scripted(folder, CALL, "It is raining in Oslo.", form="granite", context=CONTEXT),
        "gguf": with_gguf(folder / "gguf"),
        "t5": TINY / "t5",
        "embedder": TINY.parent / "pooling/bert",
        "reranker": TINY.parent / "pooling/bert_reranker",
        "marian's tokenizer": TINY.parent / "tokenizers/marian",
    }
    for name, model in STAND_INS.items():
        repository = folder / "hub" / f"models--{name.replace('/', '--')}"
        shutil.copytree(models[model], repository / "snapshots" / COMMIT)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(COMMIT)
    return folder / "hub"
