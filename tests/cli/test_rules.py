"""Penalties, biases, bans and filters, against plain models of their rules."""

import math

import pytest
from command_line import GPT2, LLAMA, TINY, json_lines

EXACT = ("--device", "cpu", "--dtype", "f32")
PROMPT = [3, 1, 4, 1]
VOCABULARY = 67


def rows_along(unspool, ids):
    """The log-probability of every token at each position of `ids`."""
    prompts = [[*PROMPT, *ids[:length], token] for length in range(len(ids)) for token in range(VOCABULARY)]
    results = unspool.results(GPT2, [{"prompt": prompt, "echo": True, "max_tokens": 0} for prompt in prompts], *EXACT)
    scores = [result["choices"][0]["prompt_logprobs"][-1] for result in results]
    return [scores[start : start + VOCABULARY] for start in range(0, len(scores), VOCABULARY)]


@pytest.mark.parametrize("beams", [1, 3])
def test_biases_and_penalties_are_added_as_openai_defines_them(unspool, beams):
    bias = {1: 2.5, 20: 3.0, 33: -1.0}
    request = {"prompt": PROMPT, "max_tokens": 14, "ignore_eos": True, "num_beams": beams, "length_penalty": 0}
    choice = unspool.choice(GPT2, *EXACT, **request, logit_bias=bias, presence_penalty=-0.9, frequency_penalty=0.7)
    ids = choice["token_ids"]
    assert len(set(ids)) < len(ids)
    plain = rows_along(unspool, ids)
    ruled = [
        [value + bias.get(t, 0) + 0.9 * (t in ids[:i]) - 0.7 * ids[:i].count(t) for t, value in enumerate(row)]
        for i, row in enumerate(plain)
    ]
    scored = plain if beams == 1 else ruled
    assert choice["score"] == pytest.approx(sum(row[t] for row, t in zip(scored, ids, strict=True)), abs=1e-4)
    if beams == 1:
        assert ids == [row.index(max(row)) for row in ruled] != [row.index(max(row)) for row in plain]


def test_top_p_decays_to_its_minimum_and_a_token_restores_it(unspool):
    """A draw depends on the seed and the position, so each token can be drawn again with a top_p of its own."""
    request = {"prompt": PROMPT, "temperature": 3, "top_p": 0.95, "seed": 4, "max_tokens": 30, "ignore_eos": True}
    decay = {"top_p_decay": 0.7, "top_p_min": 0.2}
    unrestored = unspool.choice(GPT2, *EXACT, **request | decay)["token_ids"]
    reset = unrestored[7]
    ids = unspool.choice(GPT2, *EXACT, **request | decay, top_p_reset_id=reset)["token_ids"]
    assert unrestored != ids != unspool.choice(GPT2, *EXACT, **request)["token_ids"]
    steps, top_p = [], 0.95
    for i, token in enumerate(ids):
        steps.append(request | {"prompt": PROMPT + ids[:i], "top_p": top_p, "max_tokens": 1})
        top_p = 0.95 if token == reset else max(top_p * 0.7, 0.2)
    assert [result["choices"][0]["token_ids"][0] for result in unspool.results(GPT2, steps, *EXACT)] == ids


def drawn(unspool, *flags, **fields):
    request = {"prompt": PROMPT, "max_tokens": 1, "n": 600, "seed": 1, "ignore_eos": True} | fields
    return {choice["token_ids"][0] for choice in unspool.results(GPT2, [request], *flags)[0]["choices"]}


def test_min_p_acts_after_the_temperature(unspool):
    row = rows_along(unspool, [0])[0]
    likely = {token for token, value in enumerate(row) if math.exp((value - max(row)) / 2) >= 0.3}
    assert 1 < len(likely) < 30
    assert drawn(unspool, *EXACT, temperature=2, min_p=0.3) == likely


def test_a_token_without_weight_is_never_drawn(unspool):
    assert drawn(unspool, logit_bias={7: 100}, top_k=2**30) == {7}
    banned = [[token] for token in range(VOCABULARY) if token not in (0, 66)]
    assert drawn(unspool, temperature=1000, top_p=0.999, bad_words=banned, logit_bias={5: 100}) == {0, 66}


def test_a_greedy_ban_of_token_0_holds_beside_a_sampled_row(unspool):
    request = {"prompt": PROMPT, "max_tokens": 6, "ignore_eos": True, "logit_bias": {0: 100}}
    banned, sampled = unspool.results(GPT2, [request | {"bad_words": [[0]]}, request | {"temperature": 1}])
    assert 0 not in banned["choices"][0]["token_ids"]
    assert sampled["choices"][0]["token_ids"] == [0] * 6


@pytest.mark.parametrize("beams", [1, 2])
def test_rules_that_leave_no_token_fail_their_request_alone(unspool, beams):
    request = {"prompt": PROMPT, "max_tokens": 70, "ignore_eos": True, "num_beams": beams}
    stuck, done = unspool.results(GPT2, [request | {"no_repeat_ngram_size": 1}, request], status=2)
    assert stuck["error"]["param"] == "no_repeat_ngram_size"
    assert len(done["choices"][0]["token_ids"]) == 70


@pytest.mark.parametrize("model", [LLAMA, TINY / "t5"], ids=["llama", "t5"])
def test_a_bad_word_is_banned_with_and_without_its_space(unspool, model):
    for text in ("or", " or"):
        (token,) = json_lines(unspool.run("tokenize", model, text)[0])[0]
        flags = ["--max-tokens", 3, "--logit-bias", f"{token}=100", "--bad-words", "[7,8]"]
        assert unspool.choice(model, *flags, prompt="a")["token_ids"] == [token] * 3
        assert token not in unspool.choice(model, *flags, "--bad-words", "or", prompt="a")["token_ids"]


def test_truncate_keeps_the_end_of_a_prompt_and_says_so(unspool):
    prompt = [0, *range(1, 60)]
    requests = [{"prompt": prompt, "truncate": True}, {"prompt": [0, *prompt[-25:]], "truncate": True}]
    cut, fitting = unspool.results(GPT2, requests, "--context", 32, "--max-tokens", 6, "--ignore-eos")
    assert (cut["prompt_tokens"], cut["truncated_tokens"]) == (26, 34)
    assert cut["choices"] == fitting["choices"]
    assert "truncated_tokens" not in fitting


NEUTRAL = {
    "repetition_penalty": ("repetition-penalty", 15, "1"),
    "no_repeat_ngram_size": ("no-repeat-ngram-size", 1, "0"),
    "min_length": ("min-tokens", 50, "0"),
    "min_new_tokens": ("min-tokens", 50, "0"),
    "bad_words_ids": ("bad-words", [[5]], "[]"),
    "suppress_tokens": ("suppress-tokens", [5], "[]"),
    "forced_bos_token_id": ("forced-bos-token-id", 7, "false"),
    "forced_eos_token_id": ("forced-eos-token-id", 7, "false"),
    "num_beams": ("num-beams", 4, "1"),
}


@pytest.mark.parametrize("key", NEUTRAL)
def test_a_neutral_flag_switches_the_models_setting_off(unspool, key):
    flag, value, neutral = NEUTRAL[key]
    ends = {"eos_token_id": 5} if key.startswith("min") else {}
    request = {"prompt": [9], "max_tokens": 8, "logit_bias": {5: 12}}
    plain = unspool.choice(unspool.model_with(**ends), **request)
    model = unspool.model_with(**ends, **{key: value})
    assert unspool.choice(model, **request) != plain
    assert unspool.choice(model, f"--{flag}", neutral, **request) == plain
