"""A cursor inside what would be one token."""

import json

import pytest
from code_models import FAMILIES, CodeModel

TEXT = "import os\ndef size(self):\n        return len(self.rows)  # 世界 café\n    print(read(), 12)\n"
HEALED = {"token_healing": True, "max_tokens": 12}


def taken_back(model, requests) -> list[bytes]:
    """What healing removes from the end of each prompt, which has no suffix."""
    whole, healed = (model.prompts(requests, "--token-healing", on) for on in ("false", "true"))
    kept = [[] if ids == [model.end] != before[:1] else ids for before, ids in zip(whole, healed, strict=True)]
    assert all(before[: len(ids)] == ids for before, ids in zip(whole, kept, strict=True))
    return [model.spell(before[len(ids) :]) for before, ids in zip(whole, kept, strict=True)]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("suffix", [None, "\nx = 1\n"])
def test_the_token_under_the_cursor_can_be_written_whole(unspool, family, suffix):
    """The model is made to want one token, which an unhealed prompt could not take."""
    model = CodeModel(unspool, family)
    word = "▁import" if model.has_pieces else "import"
    cases = [("impo", word, "rt"), ("x = 1\nif valu", "▁value" if model.has_pieces else "Ġvalue", "e")]
    cases.append(("x = ", "▁value" if model.has_pieces else "Ġvalue", "value"))
    if family == "codegen":
        cases += [("x:\n  ", 8 * " ", 6 * " "), ("read(", "()", ")")]
    requests = [
        {"prompt": prompt, "suffix": suffix, "logit_bias": {model.ids[token]: 100}} for prompt, token, _ in cases
    ]
    choices = [result["choices"][0] for result in model.results(requests, "--token-healing", "--max-tokens", 1)]
    assert [choice["text"] for choice in choices] == [rest for _, _, rest in cases]
    assert [choice["token_ids"] for choice in choices] == [[model.ids[token]] for _, token, _ in cases]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("suffix", [None, ")\n"])
@pytest.mark.sanitized_cases(4)
def test_at_every_cursor_the_tokens_respell_what_was_taken_back_and_the_text_is_the_rest(unspool, family, suffix):
    model = CodeModel(unspool, family)
    requests = [{"prompt": TEXT[:cursor]} for cursor in range(1, len(TEXT))]
    removed = taken_back(model, requests)
    assert sum(map(bool, removed)) > len(removed) / 2
    # Markers and broken characters are kept out of what follows, so that the tokens' bytes are the text.
    bias = {number: -100 for number, name in model.names.items() if ">" in name or not model.bytes_of(name).isascii()}
    fields = {"token_healing": True, "max_tokens": 10, "suffix": suffix, "temperature": 5, "seed": 1, "n": 4}
    results = model.results([request | fields for request in requests], "--logit-bias", json.dumps(bias))
    for tail, result in zip(removed, results, strict=True):
        tail.decode()
        for choice in result["choices"]:
            spelled = model.spell(choice["token_ids"])
            assert spelled.startswith(tail)
            assert choice["text"] == spelled[len(tail) :].decode(errors="replace")


def test_only_the_last_word_is_taken_back_and_never_a_marker(unspool):
    model = CodeModel(unspool, "qwen")
    prompts = ["x: retur", "size():\n  ", "x<|endoftext|>", "x<|fim_middle|>", "x = 12"]
    assert taken_back(model, [{"prompt": prompt} for prompt in prompts]) == [b" retur", b"  ", b"", b"", b""]
    assert 0 < len(taken_back(model, [{"prompt": " " * 5000}])[0]) <= 128


def test_a_token_that_the_tokenizer_would_not_use_there_is_not_allowed(unspool):
    model = CodeModel(unspool, "qwen")
    request = {"prompt": "x: retur", "logit_bias": {model.ids["Ġ"]: 100, model.ids["Ġreturn"]: 50}} | HEALED
    assert model.results([request])[0]["choices"][0]["token_ids"][:2] == [model.ids["Ġreturn"], model.ids["Ġ"]]


def test_stop_strings_see_only_what_follows_the_cursor(unspool):
    model = CodeModel(unspool, "starcoder")
    indent = model.ids["ĊĠĠĠĠĠĠĠ"]
    request = {"prompt": "def f():\n  ", "stop": "\n", "logit_bias": {indent: 100}} | HEALED
    choice = model.results([request])[0]["choices"][0]
    assert (choice["text"], choice["token_ids"], choice["finish_reason"]) == (5 * " ", [indent, indent], "stop")


def test_logprobs_are_the_models_own_after_the_shortened_prompt(unspool):
    model = CodeModel(unspool, "qwen")
    request = {"prompt": "x = valu", "logprobs": 0} | HEALED
    exact = ("--device", "cpu")
    choice = model.results([request], *exact)[0]["choices"][0]
    [ids] = model.prompts([request])
    scored = model.results([{"prompt": ids + choice["token_ids"], "echo": True, "max_tokens": 0}], *exact)[0]
    assert choice["logprobs"] == scored["choices"][0]["prompt_logprobs"][len(ids) :]


def test_results_do_not_depend_on_the_batch_or_on_streaming(unspool):
    model = CodeModel(unspool, "starcoder")
    fields = HEALED | {"temperature": 2, "seed": 5, "n": 3, "logprobs": 0}
    requests = [{"prompt": TEXT[:cursor]} | fields for cursor in range(20, 60)]
    together = model.results(requests)
    assert together == model.results(requests, "--max-batch", 1)
    assert together == model.results(requests, "--step-tokens", 16, "--cache-tokens", 256)
    flags = ("--token-healing", "--max-tokens", 12, "--temperature", 2, "--seed", 5)
    assert unspool.run("generate", model.folder, TEXT[:28], *flags)[0] == together[8]["choices"][0]["text"] + "\n"


def test_a_models_own_setting_heals_unless_it_is_switched_off(unspool):
    request = {"prompt": "x = valu", "max_tokens": 4}
    plain, healed = (CodeModel(unspool, "qwen").results([request | {"token_healing": on}]) for on in (False, True))
    model = CodeModel(unspool, "qwen", token_healing=True)
    assert model.results([request]) == healed != plain == model.results([request], "--token-healing", "false")
    scored, refused = model.results([{"prompt": [1, 2], "max_tokens": 0, "echo": True}, {"prompt": [1]}], status=2)
    assert "choices" in scored
    assert "config.json sets token_healing" in refused["error"]["message"]


def test_beams_are_refused_by_name(unspool):
    [result] = CodeModel(unspool, "qwen").results([{"prompt": "a", "num_beams": 2} | HEALED], status=2)
    assert result["error"]["param"] == "token_healing"
    assert "num_beams" in result["error"]["message"]
