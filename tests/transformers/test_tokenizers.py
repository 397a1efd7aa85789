"""unspool gives the ids and the text of `tokenizers` and, for a folder without tokenizer.json, of transformers."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from text_samples import FOLDER_SAMPLES, SAMPLES, fuzz

tokenizers = pytest.importorskip("tokenizers", reason="needs the tokenizers package")
huggingface_hub = pytest.importorskip("huggingface_hub", reason="needs the huggingface_hub package")
make_expected = pytest.importorskip("make_expected")
make_folders = pytest.importorskip("make_folders")

CODEGEN = Path(__file__).resolve().parents[3] / "shared/tokenizers/codegen.json"
STYLES = json.loads((make_expected.FOLDER / "styles.json").read_text(encoding="utf-8"))
FOLDERS = json.loads((make_expected.FOLDER / "folders.json").read_text(encoding="utf-8"))["folders"]


def fuzzed(file, count):
    tokens = [token["content"] for token in json.loads(file.read_text(encoding="utf-8"))["added_tokens"]]
    generator = random.Random(1)
    return [fuzz(generator, tokens) for _ in range(count)]


def write_style(folder, name, patch=None):
    base = json.loads((make_expected.FOLDER / f"{STYLES[name]['base']}.json").read_text(encoding="utf-8"))
    file = folder / "style.json"
    file.write_text(json.dumps(make_expected.patched(make_expected.patched(base, STYLES[name]["patch"]), patch or {})))
    return file


def download(model, name):
    try:
        return Path(huggingface_hub.hf_hub_download(model, name))
    except OSError as error:
        pytest.skip(f"cannot download {model}: {error}")


def drawn_ids(id_count):
    generator = random.Random(2)
    return [generator.choices(range(id_count), k=generator.randint(1, 12)) for _ in range(500)]


class Unspool:
    """Runs the tokenizer of one folder."""

    def __init__(self, programs, folder):
        self.programs, self.folder = programs, folder

    def expect_ids(self, texts, encode):
        prompts = self.folder / "prompts.jsonl"
        prompts.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))
        command = [self.programs / "unspool", "tokenize", self.folder, "--input", prompts]
        for text, line in zip(texts, subprocess.check_output(command, text=True).splitlines(), strict=True):
            assert json.loads(line) == encode(text), ascii(text[:500])

    def expect_target_ids(self, texts, encode):
        for text, line in zip(texts, self.probe(f"target {text.encode().hex(' ')}" for text in texts), strict=True):
            assert list(map(int, line.split())) == encode(text), ascii(text)

    def expect_text(self, samples, decode):
        for ids, line in zip(samples, self.probe(f"decode {' '.join(map(str, ids))}" for ids in samples), strict=True):
            assert bytes.fromhex(line).decode() == decode(ids), ids

    def probe(self, lines):
        command = [self.programs / "codec_probe", self.folder]
        return subprocess.check_output(command, input="\n".join(lines) + "\n", text=True).splitlines()


@pytest.fixture
def unspool(unspool_bin, tmp_path):
    return Unspool(unspool_bin, tmp_path)


@pytest.fixture
def compare(unspool):
    def run(file, texts):
        shutil.copyfile(file, unspool.folder / "tokenizer.json")
        reference = tokenizers.Tokenizer.from_file(str(file))
        reference.no_padding()
        reference.no_truncation()
        unspool.expect_ids(texts, lambda text: reference.encode(text).ids)
        return reference

    return run


def published_texts(file):
    return SAMPLES + fuzzed(file, 5000) + [unit * make_expected.LONG_REPEATS for unit in make_expected.LONG_UNITS]


@pytest.mark.parametrize(
    "model",
    [
        "openai-community/gpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "google-t5/t5-small",
        "google/flan-t5-small",
        "facebook/bart-large-cnn",
        "sentence-transformers/all-MiniLM-L6-v2",
    ],
)
def test_published_tokenizer(compare, unspool, model):
    file = download(model, "tokenizer.json")
    reference = compare(file, published_texts(file))
    unspool.expect_text(drawn_ids(reference.get_vocab_size()), reference.decode)


@pytest.mark.skipif(not CODEGEN.exists(), reason=f"needs CodeGen's tokenizer.json at {CODEGEN}")
def test_codegen_tokenizer(compare):
    compare(CODEGEN, published_texts(CODEGEN))


@pytest.mark.parametrize("name", STYLES)
def test_trained_style(compare, tmp_path, name):
    file = write_style(tmp_path, name)
    compare(file, fuzzed(file, 500))


def test_every_character_of_the_assigned_planes(compare, tmp_path):
    """Under NFC, Qwen2's pattern, Digits and Punctuation. Each word gets a leading space, so the ids show the cuts."""
    steps = [make_expected.split(make_expected.chat_pattern(r"\p{N}")), make_expected.digits(individual=True)]
    steps.append(make_expected.punctuation("Isolated"))
    file = write_style(tmp_path, "qwen2", make_expected.cut_visibly_by(make_expected.sequence("pretokenizers", *steps)))
    codes = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200)]
    probes = [f"a{chr(code)}!{chr(code)}\u0334" for code in codes]
    compare(file, ["".join(probes[begin : begin + 32]) for begin in range(0, len(probes), 32)])


def test_every_character_under_t5s_normalizer(compare, tmp_path):
    """Beside characters that have a rule, so that the ids, which spell bytes, show where graphemes end."""
    normalizer = json.loads(download("google-t5/t5-small", "tokenizer.json").read_text(encoding="utf-8"))["normalizer"]
    file = write_style(tmp_path, "gpt2", {"normalizer": normalizer, "model": {"merges": []}})
    codes = [*range(0x3400), *range(0xA000, 0xAD00), *range(0xF900, 0x12000), *range(0x1D000, 0x1FB00)]
    probes = [f"ª{chr(code)}\n{chr(code)}\u0301\n{chr(code)}ª\n" for code in codes]
    compare(file, ["".join(probes[begin : begin + 32]) for begin in range(0, len(probes), 32)])


def test_every_character_under_berts_stages(compare, tmp_path):
    """The ids spell bytes, and each word gets a leading space."""
    steps = dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True)
    patch = make_expected.cut_visibly_by({"type": "BertPreTokenizer"})
    patch |= {"normalizer": {"type": "BertNormalizer", "strip_accents": None, **steps}, "model": {"merges": []}}
    # Unicode 16 and 17 gave these capitals a lower case, which an older utf8proc does not know.
    newest = {0x1C89, *range(0xA7CB, 0xA7DD), *range(0x10D50, 0x10D66), *range(0x16EA0, 0x16EB9)}
    codes = [*range(0xD800), *range(0xF800, 0x34000), *range(0xE0000, 0xE0200)]
    probes = [f"A{chr(code)}b" for code in codes if code not in newest]
    texts = ["".join(probes[begin : begin + 32]) for begin in range(0, len(probes), 32)]
    compare(write_style(tmp_path, "gpt2", patch), texts)


def compare_folder(unspool):
    reference = make_folders.load(unspool.folder)
    generator = random.Random(1)
    texts = SAMPLES + [fuzz(generator, [*reference.added_tokens_encoder, *FOLDER_SAMPLES]) for _ in range(500)]
    unspool.expect_ids(texts, reference.encode)
    unspool.expect_target_ids(texts[:300], lambda text: make_folders.target_ids(reference, text))
    unspool.expect_text(drawn_ids(make_folders.id_count(reference)), lambda ids: make_folders.decoded(reference, ids))


@pytest.mark.parametrize("name", FOLDERS)
def test_trained_folder(unspool, name):
    shutil.copytree(make_expected.FOLDER / name, unspool.folder, dirs_exist_ok=True)
    compare_folder(unspool)


@pytest.mark.parametrize(
    ("model", "files"),
    [
        ("google-t5/t5-small", ["spiece.model"]),
        ("facebook/bart-large-cnn", ["vocab.json", "merges.txt"]),
        ("google-bert/bert-base-cased", ["vocab.txt", "tokenizer_config.json"]),
    ],
)
def test_published_folder_without_tokenizer_json(unspool, model, files):
    for name in ["config.json", *files]:
        shutil.copyfile(download(model, name), unspool.folder / name)
    compare_folder(unspool)


@pytest.mark.parametrize("model", ["sentence-transformers/all-mpnet-base-v2", "FacebookAI/xlm-roberta-base"])
def test_published_folder_of_an_encoder(unspool, model):
    for name in ["config.json", "tokenizer.json", "tokenizer_config.json"]:
        shutil.copyfile(download(model, name), unspool.folder / name)
    compare_folder(unspool)


def test_marian_folder_of_full_size(unspool):
    """Made of T5's pieces, which come with SentencePiece's whole default table of replacements."""
    model = download("google-t5/t5-small", "spiece.model").read_bytes()
    tokens = sorted(piece for piece, _ in make_folders.pieces_of(model))
    for name in ["source.spm", "target.spm"]:
        (unspool.folder / name).write_bytes(model)
    (unspool.folder / "vocab.json").write_text(json.dumps(make_folders.numbered("</s>", "<unk>", *tokens, ">>fr<<")))
    (unspool.folder / "config.json").write_text('{"model_type": "marian"}')
    compare_folder(unspool)
