"""Sampled tokens follow the distribution that transformers' rules give, by a chi-square test."""

import itertools
import math
from collections import Counter

import pytest
from command_line import GPT2

PROMPT = [3, 1, 4]
VOCABULARY = 67


def distribution(logprobs, temperature, top_k=VOCABULARY, top_p=1.0):
    ranked = sorted(range(VOCABULARY), key=lambda token: -logprobs[token])[:top_k]
    weights = [math.exp(logprobs[token] / temperature) for token in ranked]
    kept = [mass < top_p * sum(weights) for mass in itertools.accumulate(weights[:-1], initial=0)].count(True)
    return {token: weight / sum(weights[:kept]) for token, weight in zip(ranked[:kept], weights, strict=False)}


def surprise(counts, probabilities):
    """Pearson's statistic as a standard normal score, by Wilson and Hilferty. Rare outcomes are pooled."""
    total = sum(counts.values())
    cells = [(counts[outcome], total * p) for outcome, p in probabilities.items() if total * p >= 5]
    rest = (total - sum(seen for seen, _ in cells), total - sum(expected for _, expected in cells))
    if rest[1] > 1e-6:
        cells.append(rest)
    freedom = len(cells) - 1
    statistic = sum((seen - expected) ** 2 / expected for seen, expected in cells)
    return ((statistic / freedom) ** (1 / 3) - 1 + 2 / (9 * freedom)) / math.sqrt(2 / (9 * freedom))


def next_logprobs(unspool, prompt):
    requests = [{"prompt": [*prompt, token], "echo": True, "max_tokens": 0} for token in range(VOCABULARY)]
    return [result["choices"][0]["prompt_logprobs"][-1] for result in unspool.results(GPT2, requests)]


def draws(unspool, **fields):
    requests = [{"prompt": PROMPT, "seed": seed, "n": 100, "ignore_eos": True, **fields} for seed in range(60)]
    return [choice["token_ids"] for result in unspool.results(GPT2, requests) for choice in result["choices"]]


@pytest.mark.parametrize(
    "fields",
    [{"temperature": 1}, {"temperature": 3, "top_k": 9}, {"temperature": 2, "top_k": 30, "top_p": 0.8}],
    ids=str,
)
def test_first_tokens(unspool, fields):
    logprobs = next_logprobs(unspool, PROMPT)
    counts = Counter(ids[0] for ids in draws(unspool, max_tokens=1, **fields))
    expected = distribution(logprobs, **fields)
    assert set(counts) <= set(expected)
    assert surprise(counts, expected) < 3.5
    assert surprise(counts, distribution(logprobs, **fields | {"temperature": fields["temperature"] * 1.5})) > 3.5


def test_the_second_token_is_drawn_afresh(unspool):
    fields = {"temperature": 3, "top_k": 6}
    expected = {
        (first, second): p * q
        for first, p in distribution(next_logprobs(unspool, PROMPT), **fields).items()
        for second, q in distribution(next_logprobs(unspool, [*PROMPT, first]), **fields).items()
    }
    counts = Counter(map(tuple, draws(unspool, max_tokens=2, **fields)))
    assert set(counts) <= set(expected)
    assert surprise(counts, expected) < 3.5
