"""A suffix and other files, laid out as each family of code models was trained."""

import json

import pytest
from code_models import EXPECTED, FAMILIES, CodeModel
from command_line import TINY, json_lines

ENDS = {
    "qwen": ["<|im_end|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"],
    "starcoder2": ["<file_sep>"],
    "codellama": ["▁<EOT>"],
    "deepseek": ["<\uff5cend▁of▁sentence\uff5c>"],
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.sanitized_cases(2)
def test_prompts_have_the_reference_ids(unspool, family):
    model = CodeModel(unspool, family, max_position_embeddings=1024)
    expected = [ids or [model.end] for ids in EXPECTED["ids"][family]]
    assert model.prompts(EXPECTED["requests"]) == expected

    flags = ("--max-tokens", 1, "--logprobs", 3)
    assert model.results(EXPECTED["requests"], *flags) == model.results([{"prompt": ids} for ids in expected], *flags)


@pytest.mark.parametrize("family", ENDS)
def test_a_middle_ends_on_the_familys_tokens_and_other_text_does_not(unspool, family):
    model = CodeModel(unspool, family)
    [marked] = model.prompts([{"prompt": "a", "suffix": "b"}])
    ending = [{"prompt": "a", "suffix": "b"}, {"prompt": marked}]
    if family != "codellama":
        ending.append({"prompt": model.spell(marked).decode()})
    going_on = [{"prompt": "a"}, {"prompt": "a", "suffix": "b", "ignore_eos": True}]
    for end in (model.ids[name] for name in ENDS[family]):
        results = model.results(ending + going_on, "--logit-bias", f"{end}=100", "--max-tokens", 3)
        choices = [result["choices"][0] for result in results]
        assert [choice["token_ids"] for choice in choices] == len(ending) * [[end]] + 2 * [3 * [end]]
        assert {(choice["text"], choice["finish_reason"]) for choice in choices[: len(ending)]} == {("", "stop")}


QWEN = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]


@pytest.mark.parametrize(
    ("markers", "end"),
    [
        (["<fim_prefix>", "<fim_suffix>", "<fim_middle>"], "<|end_of_text|>"),
        (QWEN, "<|end_of_text|>"),
        (QWEN, "<|file_separator|>"),
        (["<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"], "<|user|>"),
    ],
    ids=["granite3", "granite4", "codegemma", "glm"],
)
def test_the_markers_of_other_families_are_recognised(unspool, markers, end):
    model = CodeModel(unspool, "codegen")
    file = json.loads((model.folder / "tokenizer.json").read_bytes())
    ids = {name: len(model.ids) + place for place, name in enumerate([*markers, end])}
    file["added_tokens"] += [{"id": number, "content": name, "special": True} for name, number in ids.items()]
    (model.folder / "tokenizer.json").write_text(json.dumps(file))
    request = {"prompt": "a", "suffix": "b"}
    prefix, suffix, middle = (ids[name] for name in markers)
    assert model.prompts([request]) == [[prefix, model.ids["a"], suffix, model.ids["b"], middle]]
    [result] = model.results([request], "--logit-bias", f"{ids[end]}=100", "--max-tokens", 3)
    assert result["choices"][0]["token_ids"] == [ids[end]]


def test_files_without_a_suffix_end_with_the_prompt(unspool):
    model = CodeModel(unspool, "qwen")
    [ids] = model.prompts([{"prompt": "x<|im_end|>", "files": [{"text": "y<|im_end|>"}], "filename": "a.py"}])
    text = "<|repo_name|>project\n<|file_sep|>untitled\ny<|im_end|>\n<|file_sep|>a.py\nx<|im_end|>"
    assert model.spell(ids).decode() == text
    assert ids.index(model.ids["<|im_end|>"]) == len(ids) - 1


def test_a_model_without_markers_says_once_that_the_suffix_is_unused(unspool):
    lines = unspool.file("requests.jsonl", 3 * b'{"prompt":"a","suffix":"b","max_tokens":1}\n')
    for family, count in (("codegen", 1), ("qwen", 0)):
        log = unspool.run("generate", CodeModel(unspool, family).folder, "--input", lines)[1]
        assert log.count("the suffix is unused") == count


def test_flags_give_what_fields_give(unspool):
    model = CodeModel(unspool, "qwen")
    files = [{"name": "a.py", "text": "x = 1"}, {"name": "b.py", "text": "y"}]
    request = {"prompt": "impo", "suffix": "12", "files": files, "filename": "c.py", "token_healing": True}
    flags = ("--suffix", 12, "--files", "a.py=x = 1", "--files", '{"name":"b.py","text":"y"}', "--filename", "c.py")
    flags += ("--token-healing", "impo")
    output = unspool.run("generate", model.folder, "--json", "--max-tokens", 4, *flags)[0]
    assert json_lines(output) == model.results([request], "--max-tokens", 4)
    assert json_lines(unspool.run("tokenize", model.folder, *flags)[0]) == model.prompts([request])


@pytest.mark.parametrize(
    ("family", "template", "text", "markers"),
    [
        (
            "starcoder",
            "{filename}: {}<b><fim_suffix>{suffix}<fim_prefix>{prefix}",
            "a.py: {}<b><fim_suffix>S{prefix}<fim_prefix>P",
            ["<fim_suffix>", "<fim_prefix>"],
        ),
        (
            "codellama",
            "<PRE> <SUF>{suffix} <MID> {prefix}",
            "<s> <PRE> <SUF>S{prefix} <MID> P",
            ["<s>", "▁<PRE>", "▁<SUF>", "▁<MID>"],
        ),
    ],
)
def test_a_template_overrides_the_order(unspool, family, template, text, markers):
    model = CodeModel(unspool, family)
    request = {"prompt": "P", "suffix": "S{prefix}", "filename": "a.py", "max_tokens": 2}
    [ids] = model.prompts([request], "--fim-template", template)
    assert model.spell(ids).decode() == text
    assert [model.names[number] for number in ids if model.names[number] in markers] == markers
    assert model.results([request], "--fim-template", template) == model.results([{"prompt": ids, "max_tokens": 2}])


@pytest.mark.parametrize(
    ("template", "fault"),
    [
        ("{suffix}", "{prefix} once"),
        ("{prefix}{suffix}{suffix}", "not 1 and 2 times"),
        ("{prefix}{sufix}", "{sufix}"),
        ("<|fim_prefx|>{prefix}", "<|fim_prefx|>"),
        (b"\xff{prefix}", "UTF-8"),
    ],
)
def test_a_wrong_template_is_refused(unspool, template, fault):
    message = unspool.error("generate", CodeModel(unspool, "qwen").folder, "a", "--fim-template", template)
    assert "fim_template" in message
    assert fault in message


@pytest.mark.parametrize(("field", "value"), [("suffix", "b"), ("files", [{"text": "b"}]), ("token_healing", True)])
def test_conflicts_are_refused_by_name(unspool, field, value):
    requests = [{"prompt": [1, 2], field: value}, {"prompt": "a", "echo": True, field: value}]
    results = CodeModel(unspool, "qwen").results(requests, status=2)
    results += unspool.results(TINY / "t5", [{"prompt": "a", field: value}], status=2)
    for result, conflict in zip(results, ["token ids", "echo", "encoder-decoder"], strict=True):
        assert result["error"]["param"] == field
        assert conflict in result["error"]["message"]


def test_wrong_values_are_refused_by_name(unspool):
    model = CodeModel(unspool, "qwen")
    wrong = [("suffix", 1), ("filename", []), ("token_healing", "yes"), ("max_prompt_tokens", 0), ("fill_cache", 1)]
    wrong += [("files", value) for value in ("a", ["a"], [{"name": "a"}], [{"text": 1}], [{"text": "", "txt": ""}])]
    results = model.results([{"prompt": "a", field: value} for field, value in wrong], status=2)
    assert [result["error"]["param"] for result in results] == [field for field, _ in wrong]
    assert "suffix: the text is not valid UTF-8" in unspool.error("generate", model.folder, "a", "--suffix", b"\xc3")


def test_filling_the_cache_needs_no_text(unspool):
    requests = [{"prompt": ""}, {"prompt": "", "suffix": "", "token_healing": True, "truncate": True}]
    for family in ("qwen", "codegen"):
        results = CodeModel(unspool, family).results(requests, "--fill-cache", "--max-tokens", 0)
        assert [result["choices"][0]["token_ids"] for result in results] == [[], []]
