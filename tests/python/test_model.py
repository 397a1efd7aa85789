"""What a model returns, against transformers' stored results and the command line."""

import dataclasses
import json
import logging
import pickle
import struct
import subprocess
import sys
import typing
from types import MappingProxyType

import pytest
from checkpoints import generate
from python_api import DATA, LLAMA, SMALL, finish, start_python, unspool

REQUESTS = [
    {"prompt": "naïve 🙂 text", "max_tokens": 12, "logprobs": 2, "echo": True},
    {"prompt": [5, 6, 7], "max_tokens": 9, "temperature": 0.8, "seed": 2**64 - 1, "n": 3, "logprobs": 0},
    {"prompt": "the License", "max_tokens": 8, "num_beams": 3, "n": 2, "early_stopping": "never", "logprobs": 0},
    {"prompt": "a", "max_tokens": 20, "logit_bias": {70: 3.5}, "bad_words": ["x", [171]], "stop": "e", "logprobs": 1},
    {"prompt": "1 " * 300, "max_tokens": 2, "truncate": True, "logprobs": 0},
]


def bits(numbers):
    return struct.pack(f"{len(numbers)}f", *numbers)


@pytest.mark.parametrize("family", ["gpt2", "llama", "marian", "t5"])
def test_tokens_are_those_of_transformers(family, tmp_path):
    for file in (DATA / "tiny" / family).iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    for line in (DATA / f"generate/{family}.jsonl").read_text().splitlines():
        case = json.loads(line)
        (tmp_path / "generation_config.json").write_text(json.dumps(case["config"]))
        result = unspool.Model(tmp_path, dtype="f32", **SMALL).generate(**case["request"])
        assert [choice.token_ids for choice in result.choices] == [choice["token_ids"] for choice in case["choices"]]


def test_results_have_the_bits_of_the_command_line(model, unspool_bin):
    for request, expected in zip(REQUESTS, generate(unspool_bin, LLAMA, *REQUESTS), strict=True):
        result = model.generate(**request)
        assert len(result.prompt_token_ids) == expected["prompt_tokens"]
        assert (result.seed, result.truncated_tokens) == (expected.get("seed"), expected.get("truncated_tokens", 0))
        for choice, line in zip(result.choices, expected["choices"], strict=True):
            assert [choice.text, choice.token_ids, choice.finish_reason, choice.score] == [
                line[name] for name in ("text", "token_ids", "finish_reason", "score")
            ]
            assert bits(choice.logprobs) == bits(line["logprobs"])
            assert bits(result.prompt_logprobs) == bits(line.get("prompt_logprobs", [None])[1:])
            assert [[token.id for token in top] for top in choice.top_logprobs] == [
                [token["id"] for token in top] for top in line.get("top_logprobs", [])
            ]


def test_many_prompts_keep_their_order(model):
    assert model.generate(REQUESTS) == [model.generate(**request) for request in REQUESTS]
    prompts = [[token % 301, token // 301] for token in range(1100)]
    assert [result.prompt_token_ids for result in model.generate(iter(prompts), max_tokens=1)] == prompts
    assert model.generate([]) == []
    assert len(model.generate(["one"], max_tokens=1)) == 1


def test_a_prompts_own_fields_beat_the_keywords(model):
    own = {"prompt": "a", "max_tokens": 2, "num_beams": 2}
    first, second = model.generate([own, "a"], max_tokens=5, ignore_eos=True, temperature=1, seed=1)
    assert (len(first.token_ids), first.seed, len(second.token_ids), second.seed) == (2, None, 5, 1)


def test_arrays_and_other_containers_serve_as_values(model):
    numpy = pytest.importorskip("numpy", reason="NumPy is optional")
    expected = model.generate([5, 6], max_tokens=4, stop=["x"], logit_bias={7: 1.5})
    for ids in (numpy.array([5, 6]), list(numpy.array([5, 6])), (5, 6), range(5, 7)):
        for biases in ({numpy.int64(7): numpy.float32(1.5)}, MappingProxyType({7: 1.5})):
            assert model.generate(ids, max_tokens=numpy.int32(4), stop={"x"}, logit_bias=biases, top_k=None) == expected
    rows = numpy.array([[5, 6], [8, 9]])
    assert model.generate(rows, max_tokens=2) == model.generate(list(rows), max_tokens=2)
    assert len(model.generate(numpy.array(["a", "b"]), max_tokens=1)) == 2
    assert len(model.generate(list(numpy.array(["a", "b"])), max_tokens=1)) == 2


def test_tokenize_gives_what_the_command_does(model, unspool_bin):
    text = "naïve 🙂 text"
    expected = json.loads(subprocess.check_output([unspool_bin / "unspool", "tokenize", LLAMA, text]))
    assert model.tokenize(text) == expected
    assert model.detokenize(expected) == text
    assert len(model.tokenize("1 " * 50, max_prompt_tokens=40, truncate=True)) <= 40


@pytest.mark.parametrize("ids", [[301], [-1], "text", [1.5], None])
def test_detokenize_refuses_what_is_no_token(model, ids):
    with pytest.raises(ValueError, match="token_ids"):
        model.detokenize(ids)


def test_without_a_tokenizer_only_ids_work():
    model = unspool.Model(DATA / "tiny/gpt2", **SMALL)
    assert len(model.generate([1, 2], max_tokens=3, ignore_eos=True).token_ids) == 3
    for call in (model.generate, model.tokenize):
        with pytest.raises(ValueError, match="tokenizer"):
            call("text")


@pytest.mark.parametrize("method", ["generate", "stream"])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("top_p", 1.5),
        ("max_tokens", "many"),
        ("max_tokens", 2**70),
        ("temperature", float("nan")),
        ("seed", -1),
        ("stop", b"bytes"),
        ("stop", object()),
        ("suffix", "\ud800"),
        ("logit_bias", {(1, 2): 1}),
        ("typical_p", 0.5),
        ("prompt", [301]),
        ("prompt", "1 " * 300),
        ("prompt", b"bytes"),
        ("prompt", None),
        ("prompt", 7),
        ("prompt", {"max_tokens": 1}),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_a_bad_value_is_a_value_error_that_names_its_field(model, method, field, value):
    with pytest.raises(ValueError, match=field) as caught:
        getattr(model, method)(**{"prompt": "a", field: value})
    assert caught.value.param == field


def test_an_unknown_keyword_is_a_type_error(model):
    with pytest.raises(TypeError, match="'max_new_tokens'.*Did you mean 'max_tokens'"):
        model.generate("a", max_new_tokens=1)


def test_a_bad_prompt_among_many_is_located_or_fails_alone(model):
    prompts = ["a", [999], {"prompt": "b", "colour": 1}, "c"]
    with pytest.raises(unspool.InputError, match=r"^prompts\[1\]: ") as caught:
        model.generate(prompts[:2])
    assert (caught.value.param, caught.value.index) == ("prompt", 1)
    first, second, third, fourth = model.generate(prompts, max_tokens=2, return_exceptions=True)
    assert [first, fourth] == model.generate(["a", "c"], max_tokens=2)
    assert [(error.param, error.index) for error in (second, third)] == [("prompt", 1), ("colour", 2)]


@pytest.mark.parametrize(
    ("option", "value"),
    [("device", "tpu"), ("device", 0), ("dtype", "f8"), ("threads", -1), ("threads", "2"), ("context", 2**40)]
    + [("memory", -1), ("memory", "lots"), ("memory", "0GB"), ("speculate", "off"), ("quantize", "int3")],
)
def test_a_bad_option_is_a_value_error_that_names_it(option, value):
    with pytest.raises(ValueError, match=option) as caught:
        unspool.Model(LLAMA, **SMALL | {option: value})
    assert caught.value.param == option


def test_options_reach_the_engine(caplog):
    with caplog.at_level(logging.INFO, "unspool"):
        info = unspool.Model(LLAMA, dtype="f32", context=64, max_batch=3, memory="1.5GiB", **SMALL).info
    assert (info.family, info.dtype, info.context, info.max_batch) == ("llama", "f32", 64, 3)
    assert "device cpu" in caplog.text
    with pytest.raises(unspool.Error, match="memory"):
        unspool.Model(LLAMA, memory="1kB", **SMALL)


def test_results_and_errors_pickle(model):
    values = [model.generate(REQUESTS), list(model.stream(REQUESTS[0])), model.info, model.stats()]
    assert pickle.loads(pickle.dumps(values)) == values
    assert json.loads(json.dumps(dataclasses.asdict(values[0][0])))["choices"][0]["text"] == str(values[0][0])
    error = pickle.loads(pickle.dumps(unspool.InputError("wrong", "top_p", 3)))
    assert (type(error), str(error), error.param, error.index) == (unspool.InputError, "wrong", "top_p", 3)
    with pytest.raises(TypeError, match="send its name"):
        pickle.dumps(model)


def test_the_typed_fields_are_the_engines():
    kinds = {name: kind for name, kind, _ in unspool._engine.request_fields() if kind != "neutral_only"}
    hints = typing.get_type_hints(unspool.Request)
    assert hints.keys() == kinds.keys()
    simple = {"integer": int, "number": float, "boolean": bool, "text": str}
    for name, kind in kinds.items():
        assert kind == "other" or hints[name] == simple[kind] | None, name


def test_every_option_is_a_documented_keyword():
    options = dict(unspool._engine.engine_options()).keys()
    assert typing.get_type_hints(unspool._loading.Options).keys() == options
    assert all(f" {name}: " in unspool.Model.__doc__ for name in [*options, "name", "on_download"])
    with pytest.raises(TypeError, match="Did you mean 'max_batch'"):
        unspool.Model(LLAMA, maxbatch=2)


def test_importing_loads_nothing_heavy():
    status, output, errors = finish(start_python("import unspool; print(*sys.modules)"))
    assert (status, errors) == (0, "")
    heavy = {"asyncio", "logging", "numpy", "torch", "ray", "unspool.gpu", "unspool._gpu", "unspool.ray"}
    assert "unspool._engine" in output.split()
    assert not heavy & set(output.split())


def test_the_module_runs_the_command():
    command = [sys.executable, "-m", "unspool"]
    assert unspool.__version__ in subprocess.check_output([*command, "--version"], text=True)
    assert subprocess.run([*command, "no-such-command"], capture_output=True).returncode == 2
