"""A GGUF file gives the ids of llama.cpp's test vectors, and those of the tokenizer that it was made from."""

import json
import random
import subprocess
import unicodedata
from pathlib import Path

import pytest
from gguf_models import CONTROL, NORMAL, USER_DEFINED, gguf, vocabulary
from llama_cpp_source import VOCABULARIES
from text_samples import SAMPLES, fuzz

tokenizers = pytest.importorskip("tokenizers", reason="needs the tokenizers package")
huggingface_hub = pytest.importorskip("huggingface_hub", reason="needs the huggingface_hub package")
SEPARATOR = "\n__ggml_vocab_test__\n"


def ids_of(unspool_bin, folder, model, texts):
    prompts = folder / "prompts.jsonl"
    prompts.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))
    output = subprocess.check_output([unspool_bin / "unspool", "tokenize", model, "--input", prompts], text=True)
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize(
    ("name", "opening"),
    {
        "command-r": [5],
        "deepseek-coder": [32013],
        "deepseek-llm": [100000],
        "falcon": [],
        "gemma-4": [2],
        "gpt-2": [],
        "llama-bpe": [128000],
        "llama-spm": [1],
        "mpt": [],
        "phi-3": [1],
        "qwen2": [],
        "qwen35": [],
        "refact": [],
        "starcoder": [],
    }.items(),
)
def test_the_vectors_of_llama_cpp(unspool_bin, tmp_path, name, opening):
    model = VOCABULARIES / f"ggml-vocab-{name}.gguf"
    if not model.exists():
        pytest.skip("needs the vocabularies that scripts/test-transformers fetches")
    texts = Path(f"{model}.inp").read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)
    expected = [opening + list(map(int, line.split())) for line in Path(f"{model}.out").read_text().splitlines()]
    assert len(texts) > 40
    for text, ours, theirs in zip(texts, ids_of(unspool_bin, tmp_path, model, texts), expected, strict=True):
        # These vectors leave out the normaliser that the model's own tokenizer has.
        if name != "qwen35" or unicodedata.is_normalized("NFC", text):
            assert ours == theirs, ascii(text)


@pytest.mark.parametrize(
    ("model", "pre"),
    [("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm"), ("ibm-granite/granite-3.1-1b-a400m-instruct", "refact")],
)
def test_the_ids_of_the_original(unspool_bin, tmp_path, model, pre):
    try:
        path = huggingface_hub.hf_hub_download(model, "tokenizer.json")
    except OSError as error:
        pytest.skip(f"cannot download {model}: {error}")
    original, file = tokenizers.Tokenizer.from_file(path), json.loads(Path(path).read_bytes())
    if pre == "refact":
        # The converter names this for Granite, whose own file does not cut digits first.
        steps = tokenizers.pre_tokenizers
        original.pre_tokenizer = steps.Sequence([steps.Digits(individual_digits=True), original.pre_tokenizer])
    added = {token["content"]: CONTROL if token["special"] else USER_DEFINED for token in file["added_tokens"]}
    tokens = [original.id_to_token(id) for id in range(original.get_vocab_size())]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in file["model"]["merges"]]
    types = [added.get(token, NORMAL) for token in tokens]
    converted = tmp_path / "v.gguf"
    converted.write_bytes(gguf(vocabulary(model="gpt2", pre=pre, tokens=tokens, merges=merges, token_type=types)))
    generator = random.Random(1)
    texts = SAMPLES + [fuzz(generator, list(added)) for _ in range(2000)]
    for text, ids in zip(texts, ids_of(unspool_bin, tmp_path, converted, texts), strict=True):
        assert ids == original.encode(text).ids, ascii(text)


UPPER, LOWER = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}", r"\p{Ll}\p{Lm}\p{Lo}\p{M}"
ENDINGS, SPACES = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"\s*[\r\n]+|\s+(?!\S)|\s+"


def cased(number, ending=f"{ENDINGS}?", slash="/", less=""):
    start, upper, lower = r"[^\r\n\p{L}\p{N}]?", f"[{UPPER}{less}]", f"[{LOWER}{less}]"
    words = f"{start}{upper}*{lower}+{ending}|{start}{upper}+{lower}*{ending}"
    return rf"{words}|{number}| ?[^\s\p{{L}}\p{{N}}]+[\r\n{slash}]*|{SPACES}"


# Those without a vocabulary here, as the models' own files spell them.
PATTERNS = {
    "gpt-4o": [cased(r"\p{N}{1,3}")],
    "tekken": [cased(r"\p{N}", ending="")],
    "kimi-k2": [r"[\p{Han}]+|" + cased(r"\p{N}{1,3}", slash="", less=r"&&[^\p{Han}]")],
    "youtu": ["[가-힣ㄱ-ㆎ]+|[！…“”‘’—：；，、-〿︰-﹏]+|[ㄅ-ㄯ]+|[一-龥぀-ゟ゠-ヿ]+", cased(r"\p{N}")],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[一-龥぀-ゟ゠-ヿ]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
        r"| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
    ],
    "seed-coder": [ENDINGS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+|" + SPACES],
    "minicpm5": [r"\p{N}{1,3}", ENDINGS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}+| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES],
    "viking": [r" ?[^(\s|.,!?…。，、।۔،)]+", r"\p{N}"],
}


@pytest.mark.parametrize("pre", PATTERNS)
def test_a_pre_tokenizer_cuts_as_its_patterns_do(unspool_bin, tmp_path, pre):
    """The merges are trained on uncut text, so that a wrong cut changes the ids."""
    generator = random.Random(1)
    texts = SAMPLES + [fuzz(generator, ["camelCase'S", "./a/\n/", "中文 漢a", "12345"]) for _ in range(500)]
    steps = tokenizers.pre_tokenizers
    original = tokenizers.Tokenizer(tokenizers.models.BPE())
    original.pre_tokenizer = as_bytes = steps.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=2000, initial_alphabet=as_bytes.alphabet(), show_progress=False)
    # A token that looks like a marker would be taken for one.
    original.train_from_iterator([text.replace("<|", "").replace("<｜", "") for text in texts], trainer)
    splits = [
        steps.Digits(individual_digits=True)
        if pattern == r"\p{N}"
        else steps.Split(tokenizers.Regex(pattern), "isolated")
        for pattern in PATTERNS[pre]
    ]
    original.pre_tokenizer = steps.Sequence([*splits, as_bytes])
    original.model.ignore_merges = pre in ("tekken", "youtu", "minicpm5")

    tokens = [original.id_to_token(id) for id in range(original.get_vocab_size())]
    merges = [" ".join(pair) for pair in json.loads(original.to_str())["model"]["merges"]]
    converted = tmp_path / "v.gguf"
    converted.write_bytes(gguf(vocabulary(model="gpt2", pre=pre, tokens=tokens, merges=merges)))
    for text, ids in zip(texts, ids_of(unspool_bin, tmp_path, converted, texts), strict=True):
        assert ids == original.encode(text).ids, ascii(text)
