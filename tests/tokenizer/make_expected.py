"""Write tests/data/tokenizers: three small trained tokenizers, and what `tokenizers` gives for each style of them.

A style is one of the three files with a JSON merge patch applied.
"""

import base64
import json
import random
from pathlib import Path
from typing import Any

from class_folders import patched
from sentencepiece import sentencepiece_model_pb2
from sentencepiece_models import pieces_of, train_pieces
from text_samples import CODE, RUNS, SAMPLES, SCRIPTS
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]
FOLDER = Path(__file__).resolve().parents[1] / "data/tokenizers"
LONG_UNITS = ["a", "\n", " ", "7", "=", "世", "\u0301\u0323", " \n"]
LONG_REPEATS = 50_000


def added(content: str, *flags: str) -> Json:
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": 0, "content": content} | {name: name in flags for name in names}


def sequence(key: str, *steps: Json) -> Json:
    return {"type": "Sequence", key: list(steps)}


def byte_level(*, prefix: bool = False, regex: bool = True) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": True, "use_regex": regex}


def split(regex: str, behavior: str = "Isolated", *, invert: bool = False) -> Json:
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}


def cut_by(*steps: Json) -> Json:
    return {"pre_tokenizer": sequence("pretokenizers", *steps, byte_level(regex=False))}


def cut_visibly_by(step: Json) -> Json:
    """Each word gets a leading space, so that the ids show every cut."""
    return {"pre_tokenizer": sequence("pretokenizers", step, byte_level(prefix=True, regex=False))}


def digits(*, individual: bool) -> Json:
    return {"type": "Digits", "individual_digits": individual}


def punctuation(behavior: str) -> Json:
    return {"type": "Punctuation", "behavior": behavior}


def replace(old: str, new: str, kind: str = "String") -> Json:
    return {"type": "Replace", "pattern": {kind: old}, "content": new}


def metaspace(**settings: object) -> Json:
    return {"type": "Metaspace", "replacement": "▁"} | settings


def template(*pieces: str, ids: dict[str, int]) -> Json:
    single = [{"Sequence" if piece == "A" else "SpecialToken": {"id": piece, "type_id": 0}} for piece in pieces]
    tokens = {name: {"id": name, "ids": [number], "tokens": [name]} for name, number in ids.items()}
    return {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": tokens}


def chat_pattern(number: str) -> str:
    contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
    return contraction + r"|[^\r\n\p{L}\p{N}]?\p{L}+|" + number + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def o200k_pattern() -> str:
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = [rf"[^\r\n\p{{L}}\p{{N}}]?{upper}{a}{lower}{b}(?i:'s|'t|'re|'ve|'m|'ll|'d)?" for a, b in ["*+", "+*"]]
    return "|".join([*words, r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"])


def deepseek_v3_splits() -> list[Json]:
    marks = r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    rest = "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"
    return [split(r"\p{N}{1,3}"), split("[一-龥\u3040-ゟ\u30a0-ヿ]+"), split(marks + rest)]


def train(pre_tokenizer: object, trainer: object) -> Json:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    runs = ["a" * 8, "\n" * 4, " " * 8, "1234 77", "'s's'S a's"]
    tokenizer.train_from_iterator(2 * CODE + SCRIPTS[:3] + 4 * runs, trainer)
    result: Json = json.loads(tokenizer.to_str())
    return result | {"pre_tokenizer": None, "added_tokens": []}


def train_t5_pieces() -> bytes:
    return train_pieces(2 * CODE + SCRIPTS[:3] + RUNS, vocab_size=200, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)


def unigram_base() -> Json:
    """Laid out as T5's file is."""
    model = train_t5_pieces()
    table = sentencepiece_model_pb2.ModelProto.FromString(model).normalizer_spec.precompiled_charsmap
    spaces = metaspace(add_prefix_space=True)
    return {
        "added_tokens": [added(control, "special") for control in ["<pad>", "</s>", "<unk>"]],
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()},
        "pre_tokenizer": sequence("pretokenizers", {"type": "WhitespaceSplit"}, spaces),
        "post_processor": template("A", "</s>", ids={"</s>": 1}),
        "decoder": spaces,
        "model": {"type": "Unigram", "unk_id": 2, "vocab": pieces_of(model)},
    }


def train_bases() -> dict[str, Json]:
    """Trained on whole texts, so that merges cross words and a wrong cut changes the ids."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    bytes_ = train(
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        trainers.BpeTrainer(vocab_size=420, initial_alphabet=alphabet, special_tokens=["<|end|>"]),
    )
    vocab = bytes_["model"]["vocab"]
    vocab["Ġleading"] = len(vocab)  # No merge leads here: only ignore_merges does.
    bytes_ |= {"added_tokens": [added("<|end|>", "special")], "decoder": byte_level()}

    controls = ["<unk>", "<s>", "</s>"]
    pieces = train(
        pre_tokenizers.Metaspace(split=False),
        trainers.BpeTrainer(vocab_size=520, special_tokens=controls + [f"<0x{byte:02X}>" for byte in range(256)]),
    )
    pieces["model"] |= {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
    pieces["model"]["merges"] = [" ".join(pair) for pair in pieces["model"]["merges"]]
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    pieces |= {
        "added_tokens": [added(control, "special") for control in controls],
        "post_processor": template("<s>", "A", ids={"<s>": 1}),
        "decoder": sequence("decoders", replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip),
    }
    return {"byte_level": bytes_, "sentencepiece": pieces, "unigram": unigram_base()}


def byte_level_styles() -> dict[str, Json]:
    gpt2 = {"pre_tokenizer": byte_level(), "post_processor": byte_level()}
    indents = [added(" " * size, "normalized") for size in (8, 4, 3, 2)] + [added("\t\t", "normalized")]
    flagged = [
        added("<left>", "lstrip"),
        added("<right>", "rstrip", "special"),
        added("<both>", "lstrip", "rstrip", "normalized"),
        added("word", "single_word"),
        added("cafe\u0301", "normalized"),
        added("世界"),
        added("\n", "rstrip"),
    ]
    styles = {
        "gpt2": gpt2 | {"model": {"type": None}},
        "codegen": gpt2 | {"added_tokens": [added("<|end|>", "special"), *indents]},
        "bart": gpt2
        | {
            "added_tokens": [added("<|end|>", "special", "normalized"), added("<left>", "special", "lstrip")],
            "post_processor": {"type": "RobertaProcessing", "cls": ["<|end|>", 0], "sep": ["!", 1]}
            | {"trim_offsets": True, "add_prefix_space": False},
        },
        "smollm2": {"pre_tokenizer": sequence("pretokenizers", digits(individual=True), byte_level())},
        "qwen2": cut_by(split(chat_pattern(r"\p{N}"))) | {"normalizer": {"type": "NFC"}},
        "llama3": cut_by(split(chat_pattern(r"\p{N}{1,3}")))
        | {
            "model": {"ignore_merges": True},
            "post_processor": sequence("processors", byte_level(), template("<|end|>", "A", ids={"<|end|>": 0})),
        },
        "deepseek_coder": cut_by(
            *map(split, ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\ud7ff]+"]), digits(individual=True)
        )
        | {"normalizer": sequence("normalizers")},
        "o200k": cut_visibly_by(split(o200k_pattern())),
        "deepseek_v3": cut_visibly_by(sequence("pretokenizers", *deepseek_v3_splits())),
        "falcon": {"pre_tokenizer": sequence("pretokenizers", punctuation("Contiguous"), byte_level())},
        "added_token_flags": gpt2 | {"normalizer": {"type": "NFC"}, "added_tokens": flagged},
        "chat_cuts": cut_visibly_by(split(chat_pattern(r"\p{N}{1,3}"))),
        "digit_runs": cut_visibly_by(digits(individual=False)),
        "empty_matches": cut_visibly_by(split(r"\d*|$", "MergedWithNext")),
        "repeated_group": cut_by(split(r"(?:\p{Ll}|\P{L}\u0323?)+")),
        "nfkd_replace": gpt2 | {"normalizer": sequence("normalizers", {"type": "NFKD"}, replace(r"\s+$", "", "Regex"))},
    }
    for behavior in ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]:
        styles[f"punctuation_{behavior}"] = cut_visibly_by(punctuation(behavior))
        styles[f"split_{behavior}"] = cut_visibly_by(split("[-e]", behavior))
        styles[f"split_{behavior}_inverted"] = cut_visibly_by(split("[-e]", behavior, invert=True))
    return styles


def sentencepiece_styles() -> dict[str, Json]:
    llama2 = {"normalizer": sequence("normalizers", {"type": "Prepend", "prepend": "▁"}, replace(" ", "▁"))}
    styles = {
        "llama2": llama2,
        "gemma": {
            "normalizer": replace(" ", "▁"),
            "pre_tokenizer": split(" ", "MergedWithPrevious") | {"pattern": {"String": " "}},
            "decoder": sequence("decoders", replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}),
        },
        "normalized_tokens": llama2
        | {"added_tokens": [added("<s>", "special"), added("hi there", "normalized"), added("▁word")]},
        "fused_unknowns": llama2 | {"model": {"byte_fallback": False}, "decoder": None},
        "separate_unknowns": llama2 | {"model": {"byte_fallback": False, "fuse_unk": False}},
        "dropped_unknowns": llama2 | {"model": {"byte_fallback": False, "unk_token": None}},
        "metaspace_legacy": {
            "pre_tokenizer": metaspace(add_prefix_space=True, str_rep="▁"),
            "decoder": metaspace(add_prefix_space=True),
            "post_processor": template("<s>", "A", "</s>", ids={"<s>": 1, "</s>": 2}),
        },
    }
    for scheme in ["always", "first", "never"]:
        styles[f"metaspace_{scheme}"] = {"pre_tokenizer": metaspace(prepend_scheme=scheme, split=False)}
        step = metaspace(prepend_scheme=scheme, split=True)
        styles[f"metaspace_{scheme}_split"] = {"pre_tokenizer": step, "decoder": step}
    return styles


def unigram_styles(base: Json) -> dict[str, Json]:
    def normalized_by(*steps: Json) -> Json:
        normalizer = sequence("normalizers", base["normalizer"], *steps) | {"precompiled_charsmap": None}
        return {"normalizer": normalizer, "pre_tokenizer": metaspace(add_prefix_space=True, pretokenizers=None)}

    def strip(*, left: bool, right: bool) -> Json:
        return {"type": "Strip", "strip_left": left, "strip_right": right}

    pieces = base["model"]["vocab"]
    some_bytes = [(f"<0x{byte:02X}>", 0.0) for byte in range(0xF0)]  # An emoji stays unknown.
    # With one score for each character all cuts tie. In the other file they would, but for how scores are rounded.
    tied = [(piece, -1.0 * len(piece)) for piece, _ in pieces] + [("e", -1.0)]
    nearly_tied = [(piece, -1.2345678901234567 * len(piece)) for piece, _ in pieces]
    return {
        "t5": {"model": {"type": None}},
        "flan_t5": normalized_by(replace(" {2,}", " ", "Regex")),
        "strip_right": normalized_by(strip(left=False, right=True), replace(" {2,}", "▁", "Regex")),
        "strip_left": normalized_by(strip(left=True, right=False)),
        "unigram_ties": {"model": {"vocab": tied}},
        "unigram_near_ties": {"model": {"vocab": nearly_tied}},
        "unigram_bytes": {
            "model": {"byte_fallback": True, "vocab": pieces + some_bytes},
            "added_tokens": [],
            "decoder": sequence("decoders", replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"})
            | {"replacement": None, "add_prefix_space": None},
        },
    }


def digest(ids: list[int]) -> int:
    """Stands for a list of ids that is too long to store."""
    result = 0
    for number in ids:
        result = (result * 1_000_003 + number + 1) % 2**64
    return result


def expectations(tokenizer: Tokenizer, *, with_long: bool) -> Json:
    ids = [tokenizer.encode(text).ids for text in SAMPLES]
    decoded = [tokenizer.decode(sample) for sample in ids]
    return {
        "id_count": tokenizer.get_vocab_size(),
        "ids": ids,
        "bare_ids": tokenizer.encode(SAMPLES[0], add_special_tokens=False).ids,
        "decoded": [None if text == sample else text for text, sample in zip(decoded, SAMPLES, strict=True)],
        "long": {unit: digest(tokenizer.encode(unit * LONG_REPEATS).ids) for unit in LONG_UNITS if with_long},
    }


def broken_bytes(tokenizer: Tokenizer) -> list[Json]:
    """Byte-level ids that spell mostly ill-formed UTF-8."""
    generator = random.Random(1)
    tokens = "aÀÂàáíðñôõÿĢıĲŁł¿"  # Both ends of each range that UTF-8 sets for a lead byte or the one after it.
    samples = [[tokenizer.token_to_id(token) for token in generator.choices(tokens, k=12)] for _ in range(40)]
    return [{"ids": ids, "decoded": tokenizer.decode(ids)} for ids in samples]


def write(name: str, document: Json) -> None:
    compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    lines = (f"{compact(key)}:{compact(value)}" for key, value in document.items())
    (FOLDER / name).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def main() -> None:
    bases = train_bases()
    with_long = ["gpt2", "codegen", "qwen2", "llama3", "deepseek_coder", "repeated_group", "llama2", "t5"]
    with_long += ["o200k", "deepseek_v3", "gemma"]
    styles = {}
    families = {
        "byte_level": byte_level_styles(),
        "sentencepiece": sentencepiece_styles(),
        "unigram": unigram_styles(bases["unigram"]),
    }
    for base, patches in families.items():
        for name, patch in patches.items():
            tokenizer = Tokenizer.from_str(json.dumps(patched(bases[base], patch)))
            styles[name] = {"base": base, "patch": patch} | expectations(tokenizer, with_long=name in with_long)
    for name, document in bases.items():
        write(f"{name}.json", document)
    write("styles.json", styles)
    broken = broken_bytes(Tokenizer.from_str(json.dumps(bases["byte_level"])))
    write("inputs.json", {"texts": SAMPLES, "long_repeats": LONG_REPEATS, "broken_bytes": broken})


if __name__ == "__main__":
    main()
