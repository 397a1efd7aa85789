"""Drafts from a model or a prediction layer change no result, and are taken only while they are right."""

import json
import random
import re
import shutil
import struct
from array import array
from pathlib import Path
from typing import NamedTuple

import pytest
from command_line import GPT2, LLAMA, T5, TINY, json_lines

LAYERS = TINY.parent / "prediction_layers"
DEPTH = 32
OUTPUTS = ("o_proj.weight", "out_proj.weight", "down_proj.weight", "down_proj")


class Tensor(NamedTuple):
    shape: list[int]
    values: list[float]

    def times(self, factor: float) -> "Tensor":
        return Tensor(self.shape, [value * factor for value in self.values])


def ones_on_diagonal(rows: int, columns: int, first_row: int = 0, first_column: int = 0) -> Tensor:
    def is_one(row: int, column: int) -> bool:
        return row - first_row == column - first_column >= 0

    return Tensor([rows, columns], [is_one(row, column) for row in range(rows) for column in range(columns)])


def read_tensors(model: Path) -> dict[str, Tensor]:
    """Those in bf16."""
    data = (model / "model.safetensors").read_bytes()
    start = 8 + struct.unpack("<Q", data[:8])[0]
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if entry.get("dtype") == "BF16":
            halves = array("H", data[start:][slice(*entry["data_offsets"])])
            tensors[name] = Tensor(
                entry["shape"], list(array("f", array("I", (half << 16 for half in halves)).tobytes()))
            )
    return tensors


def write_model(folder: Path, source: Path, tensors: dict, **settings) -> Path:
    shutil.copytree(source, folder)
    config = json.loads((source / "config.json").read_text())
    config.get("text_config", config).update(settings)
    (folder / "config.json").write_text(json.dumps(config))
    header, data = {}, bytearray()
    for name, (shape, values) in tensors.items():
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + 4 * len(values)]}
        data += array("f", values).tobytes()
    index = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(index)) + index + data)
    return folder


def deepened(tensors: dict, scale: float) -> dict:
    """Repeats the two layers up to DEPTH. What the new ones add is scaled, so the old model is a good draft for it."""
    deep = dict(tensors)
    for name, tensor in tensors.items():
        if match := re.fullmatch(r"(model.*\.layers\.)(\d)(\..*)", name):
            for layer in range(int(match[2]) + 2, DEPTH, 2):
                deep[f"{match[1]}{layer}{match[3]}"] = tensor.times(scale) if name.endswith(OUTPUTS) else tensor
    return deep


def deep_model(folder: Path, source: Path, scale: float = 0.01) -> Path:
    return write_model(folder / "deep", source, deepened(read_tensors(source), scale), num_hidden_layers=DEPTH)


def padded(tensors: dict, rows: int) -> dict:
    def pad(table: Tensor) -> Tensor:
        return Tensor([rows, table.shape[1]], table.values + [0] * (rows * table.shape[1] - len(table.values)))

    return tensors | {name: pad(tensors[name]) for name in tensors if re.search("embed_tokens|lm_head", name)}


def prompt(length: int, seed: int = 0) -> list[int]:
    return random.Random(seed).choices(range(1, 60), k=length)


def fresh(length: int, variant: int = 0, **fields) -> dict:
    """No two tokens of its text stand together twice, so all its drafts are the model's."""
    request = {"prompt": prompt(length, variant), "max_tokens": 50, "ignore_eos": True, "no_repeat_ngram_size": 2}
    return request | {"logprobs": 1} | fields


def compare(unspool, model, requests, *flags) -> tuple[int, int]:
    """Checks the results against a run without drafts, and gives how many tokens were accepted and drafted."""
    path = unspool.file("requests.jsonl", "".join(json.dumps(request) + "\n" for request in requests).encode())
    command = ["generate", model, "--input", path, "--json", "--threads", 1, "--prefix-cache", "off", *flags]
    out, err = unspool.run(*command)
    assert json_lines(out) == json_lines(unspool.run(*command, "--speculate", "off")[0])
    counts = re.search(r"(\d+) of (\d+) drafted tokens accepted", err)
    return (int(counts[1]), int(counts[2])) if counts else (0, 0)


@pytest.mark.parametrize("family", ["llama", "qwen3_5", "mistral"])
@pytest.mark.parametrize("fields", [{}, {"temperature": 1, "top_p": 0.9, "seed": 3}], ids=["greedy", "sampled"])
def test_a_draft_model_changes_no_result(unspool, family, fields):
    model = deep_model(unspool.folder, TINY / family)
    accepted, drafted = compare(unspool, model, [fresh(20, **fields)], "--draft", TINY / family)
    assert 25 <= accepted <= drafted


@pytest.mark.parametrize("flags", [[], ["--max-batch", 3, "--step-tokens", 9], ["--cache-tokens", 128]])
def test_a_batch_with_forks_and_beams_keeps_its_results(unspool, flags):
    small = TINY / "qwen3_5"
    requests = [fresh(40), fresh(7, 1, temperature=1, seed=1, n=2), fresh(33, 2, num_beams=2, max_tokens=9)]
    accepted, drafted = compare(unspool, deep_model(unspool.folder, small, 0.03), requests, "--draft", small, *flags)
    assert 20 < accepted < drafted


def test_drafts_follow_a_constraint(unspool):
    request = {"prompt": "Copyright", "regex": "([a-f][0-9][g-p]-){12}", "max_tokens": 60, "temperature": 1, "seed": 1}
    model = deep_model(unspool.folder, LLAMA, 0)
    # A mask that comes late ends a draft, so how many there are depends on the machine's load.
    accepted, drafted = compare(unspool, model, [request | {"seed": seed} for seed in range(3)], "--draft", LLAMA)
    assert accepted > drafted / 2


@pytest.mark.parametrize("is_draft_wider", [False, True])
def test_the_two_may_pad_one_tokenizer_to_different_sizes(unspool, is_draft_wider):
    tensors = read_tensors(LLAMA)
    small, large = (400, 301) if is_draft_wider else (301, 400)
    draft = write_model(unspool.folder / "draft", LLAMA, padded(tensors, small), vocab_size=small)
    settings = {"vocab_size": large, "num_hidden_layers": DEPTH}
    model = write_model(unspool.folder / "model", LLAMA, padded(deepened(tensors, 0), large), **settings)
    requests = [
        fresh(9, prompt=[large - 1, *prompt(9)], logit_bias={str(large - 1): -1}),
        fresh(9, allowed_token_ids=list(range(40, 200))),
        {"prompt": "a", "regex": "[a-z]{20}"},
    ]
    assert compare(unspool, model, requests, "--draft", draft, "--max-batch", 1)[0] > 30


def test_a_draft_model_with_a_shorter_context_reads_the_end(unspool):
    draft = write_model(unspool.folder / "draft", LLAMA, read_tensors(LLAMA), max_position_embeddings=40)
    requests = [fresh(100, max_tokens=120, temperature=3, seed=1), fresh(20, 1, temperature=3, seed=1)]
    assert compare(unspool, deep_model(unspool.folder, LLAMA), requests, "--draft", draft, "--max-batch", 1)[0] > 50


def contrary_draft(folder: Path) -> Path:
    """It guesses the token that the tiny Llama finds least likely."""
    tensors = read_tensors(LLAMA)
    return write_model(folder / "draft", LLAMA, tensors | {"lm_head.weight": tensors["lm_head.weight"].times(-1)})


def test_a_failing_draft_model_rests_in_each_cache_scope(unspool):
    model, flags = deep_model(unspool.folder, LLAMA), ["--draft", contrary_draft(unspool.folder), "--max-batch", 1]
    accepted, drafted = compare(unspool, model, [fresh(10, seed, max_tokens=200) for seed in range(3)], *flags)
    assert accepted == 0 < drafted < 60
    salted = [fresh(10, max_tokens=200, cache_salt=salt) for salt in "abc"]
    assert compare(unspool, model, salted, *flags)[1] == 3 * compare(unspool, model, salted[:1], *flags)[1] > drafted


def test_a_resting_draft_model_comes_back_when_it_would_be_right(unspool):
    model, flags = deep_model(unspool.folder, LLAMA), ["--draft", contrary_draft(unspool.folder), "--max-batch", 1]
    # At such a temperature the shared noise decides.
    requests = [fresh(10, max_tokens=100), fresh(10, max_tokens=240, temperature=100, seed=1)]
    assert compare(unspool, model, requests, *flags)[0] > 50


def test_a_draft_model_that_is_as_slow_as_the_model_is_not_used(unspool):
    assert compare(unspool, LLAMA, [fresh(10)], "--draft", LLAMA) == (0, 0)


def test_an_unsuitable_draft_model_is_refused_by_name(unspool):
    other = shutil.copytree(LLAMA, unspool.folder / "other")
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    for draft, reason in [
        (other, f"its vocabulary is not the model's: they have 301 and 301 tokens, and first differ at id {ids['b']}"),
        (GPT2, "its vocabulary is not the model's: they have 67 and 301 tokens"),
        (T5, "it has an encoder, and the model has none"),
    ]:
        assert f"the draft model {draft}: {reason}" in unspool.error("generate", LLAMA, "a", "--draft", draft)
    assert "the draft model ./absent: " in unspool.error("generate", LLAMA, "a", "--draft", "./absent")


def test_the_draft_model_counts_within_memory(unspool):
    model = deep_model(unspool.folder, LLAMA)
    flags = ["--device", "cpu", "--batch", 16, "--max-tokens", 200, "--repeats", 1, "--threads", 1, "--json"]

    def taken(*more) -> int:
        figures = json.loads(unspool.run("bench", model, *flags, *more)[0])
        return figures["weight_bytes"] + figures["workspace_bytes"] + figures["cache_bytes"]

    alone = taken()
    assert taken("--draft", LLAMA) > alone
    assert 0.9 * alone < taken("--draft", LLAMA, "--memory", alone) <= alone
    assert "draft model" in unspool.error("bench", model, *flags, "--draft", LLAMA, "--memory", "200KB")


def test_bench_times_a_draft_model_with_random_weights(unspool):
    config = json.loads((LLAMA / "config.json").read_text()) | {"num_hidden_layers": DEPTH}
    shape = unspool.file("shape.json", json.dumps(config).encode())
    flags = ["--draft", LLAMA / "config.json", "--temperature", 20, "--seed", 1, "--repeats", 1, "--json"]
    figures = json.loads(unspool.run("bench", shape, *flags)[0])
    assert 128 < figures["accepted_tokens"] <= figures["drafted_tokens"]


def counting_model(folder: Path, family: str) -> Path:
    """Token i is followed by i + 1, which its prediction layer can tell only from the hidden state."""
    tensors = deepened(read_tensors(LAYERS / family), 0)
    for name, tensor in tensors.items():
        if name.endswith(OUTPUTS) or "norm" in name:
            tensors[name] = tensor.times(0)
        elif "embed_tokens" in name:
            vocabulary, width = tensor.shape
            tensors[name] = ones_on_diagonal(vocabulary, width)
    tensors["lm_head.weight"] = ones_on_diagonal(vocabulary, width, first_row=1)
    tensors["mtp.fc.weight"] = ones_on_diagonal(width, 2 * width, first_row=1, first_column=width)
    model = write_model(folder / "counter", LAYERS / family, tensors, num_hidden_layers=DEPTH)
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    return model


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_moe", "qwen3_next"])
@pytest.mark.parametrize("flags", [["--max-batch", 1], ["--step-tokens", 16]])
def test_a_prediction_layer_needs_no_flag_and_reads_the_right_hidden_states(unspool, family, flags):
    requests = [{"prompt": [30] * length + [first], "max_tokens": 18} for length, first in ((0, 1), (40, 3))]
    accepted, drafted = compare(unspool, counting_model(unspool.folder, family), requests, *flags)
    assert accepted == drafted > 16


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_moe"])
def test_a_prediction_layer_changes_no_result(unspool, family):
    hot = {"temperature": 4, "seed": 2}
    requests = [fresh(40, **hot), fresh(7, 1, n=2, **hot), fresh(33, 2, num_beams=2, max_tokens=9)]
    model = deep_model(unspool.folder, LAYERS / family, 0.3)
    for flags in (["--max-batch", 2], ["--cache-tokens", 128]):
        accepted, drafted = compare(unspool, model, requests, *flags)
        assert 0 < accepted < drafted


def test_a_prediction_layer_drafts_for_recurrent_layers_under_a_constraint(unspool):
    tensors = padded(deepened(read_tensors(LAYERS / "qwen3_5"), 0.1), 301)
    model = write_model(unspool.folder / "model", LAYERS / "qwen3_5", tensors, vocab_size=301, num_hidden_layers=DEPTH)
    shutil.copy(LLAMA / "tokenizer.json", model)
    requests = [{"prompt": "A", "regex": "([A-F][0-9]-){20}", "temperature": 8, "seed": seed} for seed in range(3)]
    accepted, drafted = compare(unspool, model, requests, "--max-batch", 1)
    assert accepted > drafted / 3


def test_a_prediction_layer_drafts_after_a_prompt_that_is_longer_than_what_it_reads(unspool):
    model = counting_model(unspool.folder, "qwen3_5")
    config = json.loads((model / "config.json").read_text())
    config["text_config"]["max_position_embeddings"] = 4096
    (model / "config.json").write_text(json.dumps(config))
    # Of three tokens only the second can be drafted, from the prompt's last hidden state.
    # A GPU has begun that step by then.
    assert compare(
        unspool, model, [{"prompt": [30] * 2100 + [1], "max_tokens": 3}], "--step-tokens", 4096, "--device", "cpu"
    ) == (1, 1)


def test_a_model_runs_without_a_prediction_layer_that_is_broken_or_has_no_room(unspool):
    tensors = read_tensors(LAYERS / "qwen3_5") | {"mtp.fc.weight": ones_on_diagonal(2, 3)}
    broken = write_model(unspool.folder / "broken", LAYERS / "qwen3_5", tensors)
    requests = unspool.file("requests.jsonl", json.dumps(fresh(9)).encode())
    flags = ["--input", requests, "--json", "--device", "cpu", "--threads", 1]
    out, err = unspool.run("generate", broken, *flags)
    assert re.search("no drafts from the prediction layer: .*mtp.fc.weight", err)

    roomy, err = unspool.run("generate", LAYERS / "qwen3_5", *flags)
    assert "drafts from the prediction layer on cpu" in err
    tight, err = unspool.run("generate", LAYERS / "qwen3_5", *flags, "--step-tokens", 8, "--memory", "100KB")
    assert "no drafts from the prediction layer: memory lacks" in err
    assert out == roomy == tight
