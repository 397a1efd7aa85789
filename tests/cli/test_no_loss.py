"""No run replaces results with nothing or overwrites a model, and no default cuts anything in silence."""

import json
import os
import resource
import shutil

import pytest
from code_models import FAMILIES, CodeModel
from command_line import LLAMA, T5, TINY, json_lines
from mock_hub import REPO, Hub, contents

LETTERS = " ".join("abcdefghijklmnopqrstuvwxyz" * 3)


@pytest.mark.parametrize(
    ("name", "content", "status"),
    [
        ("in.jsonl", b'{"text":"Hi"}\n', 2),
        ("in.jsonl", b"", 0),
        ("in.txt", b"\n \n", 0),
        ("in.json", b"[]", 0),
        ("in.csv", b"text\n", 0),
        ("in.txt", b"\xff\n\n", 2),
    ],
)
@pytest.mark.parametrize("command", [["generate"], ["generate", "--json"], ["tokenize"]], ids=" ".join)
def test_a_run_without_a_result_leaves_earlier_ones(unspool, command, name, content, status):
    output = unspool.file("r.txt", b"earlier\n")
    content = content.replace(b" ", b"") if command == ["tokenize"] else content  # To a tokenizer, a space is text.
    log = unspool.run(*command, LLAMA, "--input", unspool.file(name, content), "--output", output, status=status)[1]
    assert output.read_bytes() == b"earlier\n"
    assert "left as it was" in log


def test_the_error_of_a_single_prompt_replaces_nothing(unspool):
    output = unspool.file("r.txt", b"earlier\n")
    unspool.error("generate", LLAMA, "x" * 300, "--json", "--output", output)
    assert output.read_bytes() == b"earlier\n"


@pytest.mark.parametrize("command", [["translate"], ["generate", "--json"], ["tokenize"]], ids=" ".join)
def test_a_result_that_has_no_room_replaces_nothing(unspool, command):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))

    output = unspool.file("r.txt", b"earlier\n")
    words = [*command, LLAMA, "Hi. " * 20, "--output", output]
    assert "left as it was" in unspool.error(*words, status=1, preexec_fn=limit_files)
    assert output.read_bytes() == b"earlier\n"


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_failures_before_the_first_result_keep_their_places(unspool, form):
    words = ["generate", LLAMA, "--input", unspool.file("in.txt", b"\xff\n\na\n"), "--max-tokens", 3, *form]
    output = unspool.file("r.txt", b"earlier\n" * 99)
    unspool.run(*words, "--output", output, status=2)
    assert output.read_bytes().decode() == unspool.run(*words, status=2)[0]


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json", "generation_config.json"])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_a_models_file_is_no_output_under_any_name(unspool, name, link):
    model = shutil.copytree(LLAMA, unspool.folder / "m")
    output = model / name
    if link:
        link(output, output := unspool.folder / "out.txt")
    for words in (["generate", "Hi"], ["generate", "--input", "-"], ["tokenize", "Hi"], ["translate", "Hi"]):
        assert "a model's file" in unspool.error(words[0], "m", *words[1:], "--output", output, feed=b"Hi\n")
    with output.open("ab") as appended:
        assert "a model's file" in unspool.error("generate", "m", "Hi", stdout=appended)
    assert (model / name).read_bytes() == (LLAMA / name).read_bytes()


def test_results_may_lie_beside_a_model_but_not_pose_as_its_files(unspool):
    model = shutil.copytree(LLAMA, unspool.folder / "m")
    for _ in range(2):
        unspool.run("generate", "m", "Hi", "--max-tokens", 2, "--json", "--output", "m/results.json")
    assert json.loads((model / "results.json").read_bytes())["index"] == 0
    assert "a model's file" in unspool.error("generate", "m", "Hi", "--output", "m/tokenizer_config.json")
    assert not (model / "tokenizer_config.json").exists()


def test_a_cached_file_of_a_hub_model_is_no_output(unspool):
    with Hub() as hub:
        hub.publish(contents(LLAMA))
        env = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
        env |= {"HOME": str(unspool.folder), "HF_ENDPOINT": hub.url}
        unspool.run("generate", REPO, "a", "--max-tokens", 1, env=env)
        blob = next(unspool.folder.rglob("snapshots/*/model.safetensors")).resolve()
        assert "a model's file" in unspool.error("generate", REPO, "a", "--output", blob, env=env)
    assert blob.read_bytes() == (LLAMA / "model.safetensors").read_bytes()


def test_a_translation_may_fill_the_context(unspool):
    out, log = unspool.run("generate", T5, "x" * 300, "--ignore-eos", "--json", "--context", 400)
    assert len(json_lines(out)[0]["choices"][0]["token_ids"]) == 399
    assert "the context of 400 tokens is full" in log


@pytest.mark.parametrize("least", [0, 300])
def test_the_default_limit_of_a_search_grows_with_its_source_and_says_when_it_cuts(unspool, least):
    out, log = unspool.run("generate", T5, "x" * 20, "--ignore-eos", "--json", "--num-beams", 2, "--min-tokens", least)
    result = json_lines(out)[0]
    assert len(result["choices"][0]["token_ids"]) == least + 256 + 4 * result["prompt_tokens"]
    assert "cut by a default limit" in log


@pytest.mark.parametrize("source", [["a"], ["--input", "-"]])
@pytest.mark.parametrize(
    ("config", "tokens"),
    [({}, 128), ({"max_new_tokens": 7}, 7), ({"max_new_tokens": 7, "forced_eos_token_id": 0, "eos_token_id": 0}, 7)],
)
def test_a_default_limit_that_cuts_says_so(unspool, source, config, tokens):
    model = unspool.model_with(**config)
    words = ["generate", model, *source, "--logit-bias", "0=-100"]
    assert f"cut by a default limit, after {tokens} tokens; --max-tokens" in unspool.run(*words, feed=b"a\nb\n")[1]
    assert "cut" not in unspool.run(*words, "--max-tokens", tokens, feed=b"a\nb\n")[1]


def test_an_output_that_ends_by_itself_at_the_limit_is_not_cut(unspool):
    model = unspool.model_with(max_new_tokens=1, eos_token_id=0)
    assert "cut" not in unspool.run("generate", model, "a", "--logit-bias", "0=100")[1]


def fed_text(model: CodeModel, text, *flags) -> str:
    out = model.unspool.run("generate", model.folder, text, "--truncate", "--echo", "--json", *flags)[0]
    result = json_lines(out)[0]
    assert result["truncated_tokens"] > 0
    return model.spell(result["prompt_token_ids"]).decode()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("limit", [["--context", 40, "--max-tokens", 2], ["--max-prompt-tokens", 38]])
@pytest.mark.parametrize("text", [LETTERS, "\u4e2d\u6587" * 99], ids=["letters", "chinese"])
def test_truncation_falls_between_the_prefix_and_the_suffix(unspool, family, limit, text):
    affixes = ["--prompt-prefix", "Title: ", "--prompt-suffix", " Answer:"]
    before, rest = fed_text(CodeModel(unspool, family), text, *affixes, *limit).split("Title: ")
    kept = rest.removesuffix(" Answer:")
    assert "a" not in before and rest.endswith(" Answer:")
    assert len(kept) > 3 and text.endswith(kept)


def test_the_prefix_survives_trimming_around_a_cursor(unspool):
    model = CodeModel(unspool, FAMILIES[0])
    request = {"prompt": LETTERS, "suffix": LETTERS, "truncate": True, "max_prompt_tokens": 60}
    ids = model.prompts([request], "--prompt-prefix", "Title: ")[0]
    assert len(ids) <= 60 and b"Title: " in model.spell(ids)


def test_a_source_is_cut_before_its_suffix(unspool):
    def result(text, *flags):
        return json_lines(unspool.run("generate", T5, text, "--json", "--max-tokens", 3, *flags)[0])[0]

    cut = result(LETTERS, "--prompt-prefix", "Say: ", "--prompt-suffix", " Answer:", "--truncate", "--context", 30)
    fitting = [f"Say: {LETTERS[:size]} Answer:" for size in range(1, 60)]
    wholes = unspool.results(T5, [{"prompt": text, "max_tokens": 3} for text in fitting])
    assert cut["prompt_tokens"] == 30
    assert cut["choices"] in [whole["choices"] for whole in wholes if whole["prompt_tokens"] == 30]


@pytest.mark.parametrize("model", [LLAMA, TINY / "bart"], ids=["decoder", "encoder"])
@pytest.mark.parametrize("flag", ["--prompt-prefix", "--prompt-suffix"])
def test_an_instruction_that_cannot_fit_is_refused(unspool, model, flag):
    assert "never cut" in unspool.error("generate", model, "a", flag, LETTERS, "--truncate", "--context", 16)
