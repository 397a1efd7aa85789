"""Write small folders that have no tokenizer.json, and what transformers gives for each, to tests/data/tokenizers."""

import json
import random
import shutil
import warnings
from pathlib import Path
from typing import Any

from make_expected import FOLDER, LONG_REPEATS, Json, added, digest, train_t5_pieces, write
from sentencepiece_models import pieces_of, train_pieces
from text_samples import CODE, FOLDER_SAMPLES, RUNS, SAMPLES, SCRIPTS
from transformers import AutoTokenizer

Files = dict[str, Any]


def numbered(*tokens: str) -> dict[str, int]:
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


def marian_folders() -> dict[str, Files]:
    def tokens(model: bytes) -> list[str]:
        return sorted(piece for piece, _ in pieces_of(model))

    source = train_pieces(CODE + SCRIPTS[:1] + RUNS, vocab_size=120)
    target = train_pieces(SCRIPTS, vocab_size=120)
    with_bytes = train_pieces(SCRIPTS[:2], vocab_size=320, byte_fallback=True, model_type="bpe")
    # As in published folders, the vocabulary lacks some pieces, and has some characters that are no piece.
    shared = [token for token in tokens(source) + tokens(target) if token != "k"]
    separate = {"tokenizer_class": "MarianTokenizer", "separate_vocabs": True}
    return {
        "marian": {
            "source.spm": source,
            "target.spm": target,
            "vocab.json": numbered("</s>", "<unk>", *shared, ">>fr<<", "❤", "<pad>"),
            "config.json": {"model_type": "marian"},
        },
        "marian_separate": {
            "source.spm": source,
            "target.spm": with_bytes,
            "vocab.json": numbered("</s>", "<unk>", "<pad>", *tokens(source)),
            "target_vocab.json": numbered("</s>", "<unk>", "<pad>", *tokens(with_bytes)),
            "tokenizer_config.json": separate | {"added_tokens_decoder": {"0": flagged("</s>", "special", "lstrip")}},
        },
    }


def flagged(content: str, *flags: str) -> Json:
    return {key: value for key, value in added(content, *flags).items() if key != "id"}


def byte_level_folders() -> dict[str, Files]:
    model = json.loads((FOLDER / "byte_level.json").read_text(encoding="utf-8"))["model"]
    merges = {"merges.txt": "".join(f"{a} {b}\n" for a, b in [("#version:", "0.2"), *model["merges"]]).encode()}
    gpt2 = numbered(*model["vocab"], "<|endoftext|>")
    size = len(gpt2)
    tuned = {
        "tokenizer_class": "GPT2TokenizerFast",
        "add_prefix_space": True,
        "add_bos_token": True,
        "pad_token": "<pad>",
        "additional_special_tokens": ["<both>"],
        "added_tokens_decoder": {str(size + 1): flagged("<left>", "lstrip"), str(size): flagged("<right>", "special")},
    }
    return {
        "codegen": merges
        | {
            "vocab.json": gpt2,
            "added_tokens.json": {"  ": size + 1, "    ": size},
            "special_tokens_map.json": {"pad_token": "<|end|>"},
            "config.json": {"model_type": "codegen"},
        },
        "gpt2_tuned": merges | {"vocab.json": gpt2, "tokenizer_config.json": tuned},
        "bart": merges
        | {
            "vocab.json": numbered("<s>", "<pad>", "</s>", "<unk>", *model["vocab"], "<mask>"),
            "config.json": {"model_type": "bart"},
        },
    }


def load(folder: Path) -> Any:
    with warnings.catch_warnings(action="ignore"):  # Marian asks for sacremoses, and never calls it.
        return AutoTokenizer.from_pretrained(folder)


def decoded(tokenizer: Any, ids: list[int]) -> str:
    text: str = tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return text


def target_ids(tokenizer: Any, text: str) -> list[int]:
    ids: list[int] = tokenizer(text_target=text, add_special_tokens=False).input_ids
    return ids


def id_count(tokenizer: Any) -> int:
    return len(tokenizer.target_encoder if getattr(tokenizer, "separate_vocabs", False) else tokenizer)


def expectations(tokenizer: Any) -> Json:
    generator = random.Random(1)
    texts = SAMPLES + FOLDER_SAMPLES
    targets = [target_ids(tokenizer, text) for text in SCRIPTS + FOLDER_SAMPLES]
    drawn = [generator.choices(range(id_count(tokenizer)), k=8) for _ in range(20)]
    return {
        "id_count": id_count(tokenizer),
        "ids": [tokenizer.encode(text) for text in texts],
        "targets": list(zip(SCRIPTS + FOLDER_SAMPLES, targets, strict=True)),
        "decoded": [(ids, decoded(tokenizer, ids)) for ids in targets + drawn],
        "long": digest(tokenizer.encode("a" * LONG_REPEATS)),
    }


def main() -> None:
    t5 = {
        "spiece.model": train_t5_pieces(),
        "tokenizer_config.json": {"tokenizer_class": "T5Tokenizer", "extra_ids": 3},
    }
    expected = {}
    for name, files in (marian_folders() | {"t5": t5} | byte_level_folders()).items():
        folder = FOLDER / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for file, content in files.items():
            data = content if isinstance(content, bytes) else (json.dumps(content, ensure_ascii=False) + "\n").encode()
            (folder / file).write_bytes(data)
        expected[name] = expectations(load(folder))
    write("folders.json", {"texts": SAMPLES + FOLDER_SAMPLES, "folders": expected})


if __name__ == "__main__":
    main()
