"""`unspool tokenize` gives the ids of the `tokenizers` package."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from text_samples import SAMPLES, fuzz

tokenizers = pytest.importorskip("tokenizers", reason="needs the tokenizers package")
huggingface_hub = pytest.importorskip("huggingface_hub", reason="needs the huggingface_hub package")
make_expected = pytest.importorskip("make_expected")

CODEGEN = Path(__file__).resolve().parents[3] / "shared/tokenizers/codegen.json"
STYLES = json.loads((make_expected.FOLDER / "styles.json").read_text(encoding="utf-8"))


def fuzzed(file, count):
    tokens = [token["content"] for token in json.loads(file.read_text(encoding="utf-8"))["added_tokens"]]
    generator = random.Random(1)
    return [fuzz(generator, tokens) for _ in range(count)]


def write_style(folder, name, patch=None):
    base = json.loads((make_expected.FOLDER / f"{STYLES[name]['base']}.json").read_text(encoding="utf-8"))
    file = folder / "style.json"
    file.write_text(json.dumps(make_expected.patched(make_expected.patched(base, STYLES[name]["patch"]), patch or {})))
    return file


@pytest.fixture
def compare(unspool_bin, tmp_path):
    def run(file, texts):
        shutil.copyfile(file, tmp_path / "tokenizer.json")
        prompts = tmp_path / "prompts.jsonl"
        prompts.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))
        command = [unspool_bin / "unspool", "tokenize", tmp_path, "--input", prompts]
        lines = subprocess.check_output(command, text=True).splitlines()
        reference = tokenizers.Tokenizer.from_file(str(file))
        for text, line in zip(texts, lines, strict=True):
            assert json.loads(line) == reference.encode(text).ids, ascii(text[:500])

    return run


def published_texts(file):
    return SAMPLES + fuzzed(file, 5000) + [unit * make_expected.LONG_REPEATS for unit in make_expected.LONG_UNITS]


@pytest.mark.parametrize("model", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_published_tokenizer(compare, model):
    try:
        file = Path(huggingface_hub.hf_hub_download(model, "tokenizer.json"))
    except OSError as error:
        pytest.skip(f"cannot download {model}: {error}")
    compare(file, published_texts(file))


@pytest.mark.skipif(not CODEGEN.exists(), reason=f"needs CodeGen's tokenizer.json at {CODEGEN}")
def test_codegen_tokenizer(compare):
    compare(CODEGEN, published_texts(CODEGEN))


@pytest.mark.parametrize("name", STYLES)
def test_trained_style(compare, tmp_path, name):
    file = write_style(tmp_path, name)
    compare(file, fuzzed(file, 500))


def test_every_character_of_the_assigned_planes(compare, tmp_path):
    """Under NFC, Qwen2's pattern and Digits. Each word gets a leading space, so the ids show where the cuts are."""
    steps = [make_expected.split(make_expected.chat_pattern(r"\p{N}")), make_expected.digits(individual=True)]
    file = write_style(tmp_path, "qwen2", make_expected.cut_visibly_by(make_expected.sequence("pretokenizers", *steps)))
    codes = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200)]
    probes = [f"a{chr(code)}!{chr(code)}\u0334" for code in codes]
    compare(file, ["".join(probes[begin : begin + 32]) for begin in range(0, len(probes), 32)])
