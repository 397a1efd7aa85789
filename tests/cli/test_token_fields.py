"""stop_token_ids, allowed_token_ids, skip_special_tokens, and stop strings that name a special token."""

import itertools
import json

import pytest
from code_models import CodeModel
from command_line import GPT2, LLAMA

PROMPT = [3, 1, 4, 1]
END = "<|endoftext|>"
SPECIAL = {"prompt": "Hi", "max_tokens": 2, "temperature": 0, "logit_bias": {0: 100}, "ignore_eos": True}


def outcome(choice):
    return choice["text"], choice["token_ids"], choice["finish_reason"]


@pytest.mark.parametrize("beams", [1, 2])
def test_a_special_token_can_be_shown_and_stopped_at(unspool, beams):
    cases = [
        ({}, ("", [0, 0], "length")),
        ({"stop": END}, ("", [0], "stop")),
        ({"stop": END * 2}, ("", [0, 0], "stop")),
        ({"stop": ["end", "<", END + "x"]}, ("", [0, 0], "length")),
        ({"stop_token_ids": [0]}, ("", [0], "stop")),
        ({"skip_special_tokens": False}, (END * 2, [0, 0], "length")),
        ({"skip_special_tokens": False, "stop": "end"}, ("<|", [0], "stop")),
        ({"skip_special_tokens": False, "ignore_eos": False}, ("", [0], "stop")),
    ]
    results = unspool.results(LLAMA, [SPECIAL | fields for fields, _ in cases], "--num-beams", beams)
    assert [outcome(result["choices"][0]) for result in results] == [expected for _, expected in cases]


@pytest.mark.parametrize("family", ["qwen", "codellama"])
def test_shown_special_tokens_stand_between_the_others_text(unspool, family):
    model = CodeModel(unspool, family)
    word = model.ids["▁value" if model.has_pieces else "Ġvalue"]
    request = {"prompt": "x", "allowed_token_ids": [model.end, word], "no_repeat_ngram_size": 3, "max_tokens": 5}
    [result] = model.results([request], "--ignore-eos", "--skip-special-tokens", "false")
    choice = result["choices"][0]
    assert set(choice["token_ids"]) == {model.end, word}
    assert choice["text"] == model.spell(choice["token_ids"]).decode()


@pytest.mark.parametrize("search", [{}, {"num_beams": 3}, {"temperature": 1, "seed": 2}], ids=str)
def test_a_stop_token_acts_as_an_end_token_of_the_model(unspool, search):
    request = {"prompt": "the Work", "max_tokens": 12} | search
    ids = unspool.choice(LLAMA, **request)["token_ids"]
    requests = [request, request | {"min_tokens": 6}]
    expected = unspool.results(unspool.model_with(eos_token_id=[0, *ids[2:4]]), requests)
    assert unspool.results(LLAMA, requests, "--stop-token-ids", ids[2], "--stop-token-ids", ids[3]) == expected
    assert expected[0]["choices"][0]["token_ids"] != ids


def test_the_best_of_the_allowed_tokens_are_chosen(unspool):
    allowed = [5, 31, 32, 66]
    endings = [list(ids) for ids in itertools.product(allowed, repeat=2)]
    scored = unspool.results(GPT2, [{"prompt": PROMPT + ids, "echo": True, "max_tokens": 0} for ids in endings])
    scores = {tuple(ids): each["choices"][0]["prompt_logprobs"][-2:] for ids, each in zip(endings, scored, strict=True)}
    request = {"prompt": PROMPT, "max_tokens": 2, "ignore_eos": True}
    requests = [request, request | {"num_beams": 6, "n": 6}, request | {"temperature": 50, "seed": 1, "n": 300}]
    greedy, searched, drawn = (
        [tuple(choice["token_ids"]) for choice in result["choices"]]
        for result in unspool.results(GPT2, requests, "--allowed-token-ids", "5,31", "--allowed-token-ids", "[32,66]")
    )
    assert greedy == [max(scores, key=scores.get)]
    assert searched == sorted(scores, key=lambda ids: -sum(scores[ids]))[:6]
    assert set(drawn) == set(scores)


def test_drafts_keep_to_the_allowed_tokens_and_the_stop_tokens(unspool):
    request = {"prompt": [100, 200, 7] * 20, "max_tokens": 100, "allowed_token_ids": [100, 200]}
    ending = {"allowed_token_ids": [100, 9], "logit_bias": {9: 100}, "stop_token_ids": [9], "min_tokens": 50}
    path = unspool.file("q.jsonl", f"{json.dumps(request)}\n{json.dumps(request | ending)}\n".encode())
    command = ("generate", LLAMA, "--input", path, "--json")
    output, log = unspool.run(*command)
    assert "drafted tokens accepted" in log
    assert output == unspool.run(*command, "--speculate", "off")[0]
    free, ended = (json.loads(line)["choices"][0]["token_ids"] for line in output.splitlines())
    assert (len(free), set(free) <= {100, 200}, ended) == (100, True, [100] * 50 + [9])


def test_healing_takes_back_only_what_the_request_can_write_again(unspool):
    model = CodeModel(unspool, "qwen")
    [typed] = model.prompts([{"prompt": "impo"}])
    whole, other = model.ids["import"], model.ids["Ġvalue"]
    request = {"prompt": "impo", "token_healing": True, "max_tokens": 1}
    requests = [
        request | {"allowed_token_ids": [*typed, whole], "logit_bias": {whole: 100}},
        request | {"allowed_token_ids": [other]},
        request | {"stop_token_ids": typed[-1:], "logit_bias": {typed[-1]: 50, other: 100}},
        request | {"allowed_token_ids": [*typed, other], "max_tokens": 6, "temperature": 9, "seed": 1, "n": 30},
    ]
    crossed, unhealed, not_stopped, drawn = (result["choices"] for result in model.results(requests))
    assert [choices[0]["text"] for choices in (crossed, unhealed, not_stopped)] == ["rt", " value", " value"]
    assert {token for choice in drawn for token in choice["token_ids"]} == {*typed, other}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"allowed_token_ids": []}, "allowed_token_ids"),
        ({"allowed_token_ids": [301]}, "allowed_token_ids"),
        ({"allowed_token_ids": ["a"]}, "allowed_token_ids"),
        ({"allowed_token_ids": [0], "min_tokens": 2}, "allowed_token_ids"),
        ({"stop_token_ids": [-1]}, "stop_token_ids"),
        ({"stop_token_ids": [1] * 1025}, "stop_token_ids"),
        ({"stop_token_ids": list(range(65)), "num_beams": 2}, "stop_token_ids"),
        ({"skip_special_tokens": 0}, "skip_special_tokens"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_wrong_value_is_named(unspool, fields, param):
    [result] = unspool.results(LLAMA, [{"prompt": "Hi"} | fields], status=2)
    assert result["error"]["param"] == param


def test_a_filter_that_keeps_every_token_leaves_the_search_alone(unspool):
    request = {"prompt": "The sky", "max_tokens": 6}
    requests = [request | fields for fields in ({}, {"top_p": 1.0}, {"top_k": 0}, {"min_p": 0}, {"top_p": 0.9})]
    for model, flags in (LLAMA, ["--num-beams", 2]), (unspool.model_with(num_beams=2), []), (LLAMA, []):
        plain, *neutral, filtered = unspool.results(model, requests, *flags)
        assert [result["choices"] for result in neutral] == [plain["choices"]] * 3
        assert ["seed" in result for result in (*neutral, filtered)] == [False, False, False, True]


def test_of_beams_and_healing_the_nearer_setting_wins(unspool):
    request = {"prompt": "the Wor", "max_tokens": 4}
    healed, searched = request | {"token_healing": True}, request | {"num_beams": 2}
    expected = unspool.results(LLAMA, [healed, searched])
    assert unspool.results(unspool.model_with(num_beams=2, token_healing=True), [healed, searched]) == expected
    assert unspool.results(LLAMA, [healed, searched], "--num-beams", 2) == expected
    assert unspool.results(LLAMA, [healed, searched], "--token-healing") == expected


def test_a_top_p_of_one_that_decays_asks_for_sampling(unspool):
    request = {"prompt": [5, 6], "max_tokens": 4, "seed": 1, "top_p": 1, "top_p_decay": 0.9}
    requests = [request | fields for fields in ({}, {"temperature": 1}, {"top_p_min": 1}, {"num_beams": 2})]
    results = unspool.results(GPT2, requests, "--num-beams", 2)
    assert ["seed" in result for result in results] == [True, True, False, False]
    assert results[0]["choices"] == results[1]["choices"]
