"""A folder gives the ids and the text of transformers' AutoTokenizer, whatever its configs say."""

import json
import random
import shutil
import subprocess

import pytest
from class_folders import CONFIG, MARKS, TEXTS, mixed_case, run_probe, write_folder
from text_samples import SAMPLES, fuzz

make_expected = pytest.importorskip("make_expected", reason="needs the tokenizers package")
make_folders = pytest.importorskip("make_folders", reason="needs transformers")
huggingface_hub = pytest.importorskip("huggingface_hub", reason="needs the huggingface_hub package")
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"


@pytest.fixture
def compare(unspool_bin):
    def run(folder, texts):
        reference = make_folders.load(folder)
        ids = [reference.encode(text) for text in texts]
        assert run_probe(unspool_bin, folder, texts) == (ids, [make_folders.decoded(reference, i) for i in ids])

    return run


def fuzzed(count):
    generator = random.Random(1)
    return TEXTS + [fuzz(generator, MARKS) for _ in range(count)]


def published(model, folder):
    try:
        snapshot = huggingface_hub.snapshot_download(model, allow_patterns=["*token*.json", "config.json"])
    except OSError as error:
        pytest.skip(f"cannot download {model}: {error}")
    return shutil.copytree(snapshot, folder, ignore=shutil.ignore_patterns("*.safetensors"))


def change(file, **settings):
    file.write_text(json.dumps((json.loads(file.read_bytes()) if file.exists() else {}) | settings))


@pytest.mark.parametrize("seed", range(300))
def test_settings_together(compare, tmp_path, seed):
    case = mixed_case(random.Random(seed))
    print(case)
    compare(write_folder(tmp_path / "model", *case), fuzzed(10))


@pytest.mark.parametrize(
    "model",
    [GRANITE, "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"]
    + ["google-t5/t5-small", "facebook/bart-large-cnn"],
)
def test_published_folder(compare, tmp_path, model):
    compare(published(model, tmp_path / "model"), [*SAMPLES, *fuzzed(300), "-" * 99])


@pytest.mark.parametrize("model_type", ["qwen2", "gpt_neox"])
def test_a_class_with_vocabulary_files_alone(compare, tmp_path, model_type):
    folder = shutil.copytree(make_folders.FOLDER / "gpt2_tuned", tmp_path / "model")
    change(folder / CONFIG, tokenizer_class=None)
    change(folder / "config.json", model_type=model_type)
    compare(folder, fuzzed(50))


def test_marian_passes_over_tokenizer_json_and_splits_special_tokens(compare, tmp_path):
    folder = shutil.copytree(make_folders.FOLDER / "marian", tmp_path / "model")
    shutil.copyfile(make_folders.FOLDER / "unigram.json", folder / "tokenizer.json")
    change(folder / CONFIG, split_special_tokens=True, added_tokens_decoder={})
    compare(folder, fuzzed(50))


@pytest.mark.parametrize("text", ["def f(<FILL_ME>):\n", "  a <FILL_ME> b", "<FILL_ME>b", "a <FILL_ME>"])
def test_code_llamas_placeholder(compare, tmp_path, text):
    """One text for each tokenizer, because such a text leaves transformers' with another normaliser."""
    compare(write_folder(tmp_path / "model", "llama2", "llama", "CodeLlamaTokenizer"), [text])


@pytest.mark.parametrize("saved_by", ["4.57.2", "5.0.0"])
def test_mistrals_mended_pattern(compare, tmp_path, saved_by):
    folder = write_folder(tmp_path / "model", "llama3", "mistral", None)
    file = json.loads((folder / "tokenizer.json").read_bytes())
    file["model"]["vocab"] |= {f"spare {number}": number for number in range(len(file["model"]["vocab"]), 100_001)}
    change(folder / "tokenizer.json", **file)
    change(folder / CONFIG, fix_mistral_regex=True)
    change(folder / "config.json", transformers_version=saved_by)
    compare(folder, SAMPLES)


FALCON = [{"type": "Punctuation", "behavior": "Contiguous"}, make_expected.byte_level()]
FIXED = {"strategy": {"Fixed": 6}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "!"}


@pytest.mark.parametrize(
    ("file", "config", "text", "ids"),
    [
        ({"padding": FIXED}, {}, "Hello there my friend", [15496, 612, 616, 1545]),
        ({"truncation": {"max_length": 3}}, {}, "Hello there my friend", [15496, 612, 616, 1545]),
        ({}, {"split_special_tokens": True}, "a<|endoftext|>", [64, 27, 91, 437, 1659, 5239, 91, 29]),
        ({}, {"add_prefix_space": True}, "Hello", [18435]),
        ({}, {"add_prefix_space": True, "tokenizer_class": "PreTrainedTokenizerFast"}, "Hello", [15496]),
        (
            {"pre_tokenizer": {"type": "Sequence", "pretokenizers": FALCON}},
            {"tokenizer_class": "PreTrainedTokenizerFast"},
            "don't (go)",
            [9099, 6, 83, 220, 7, 2188, 8],
        ),
    ],
)
def test_gpt2_with_one_change(unspool_bin, tmp_path, file, config, text, ids):
    folder = published("openai-community/gpt2", tmp_path / "model")
    change(folder / "tokenizer.json", **file)
    change(folder / CONFIG, **config)
    assert json.loads(subprocess.check_output([unspool_bin / "unspool", "tokenize", folder, text])) == ids
