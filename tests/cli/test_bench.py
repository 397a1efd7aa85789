import json

import pytest
from command_line import GPT2, LLAMA, json_lines


@pytest.mark.parametrize("model", [LLAMA, GPT2 / "config.json"], ids=["checkpoint", "bare config"])
def test_the_figures_agree_with_each_other(unspool, model):
    flags = ["--prompt-tokens", 20, "--max-tokens", 50, "--batch", 3, "--repeats", 1, "--json"]
    (figures,) = json_lines(unspool.run("bench", model, *flags)[0])
    first, total = figures["first_token_ms"] / 1000, figures["total_ms"] / 1000
    assert figures["prompt_tokens_per_s"] == pytest.approx(3 * 20 / first, rel=0.01)
    # The decoding time starts at the batch's earliest first token.
    assert 3 * 49 / total < figures["decode_tokens_per_s"] <= 3 * 49 / (total - first) * 1.001
    assert figures["peak_memory_bytes"] > figures["weight_bytes"] > 0
    assert {"device", "tier"} <= set(figures)


def test_the_default_shape(unspool):
    assert unspool.run("bench", LLAMA)[0].startswith("32 tokens in, 128 out, batch 1;")
    assert json.loads(unspool.run("bench", LLAMA, "--max-tokens", 1, "--json")[0])["decode_tokens_per_s"] == 0


def test_a_shape_beyond_the_context_is_refused(unspool):
    assert "32 prompt tokens and 128 more do not fit in the context of 128" in unspool.error("bench", GPT2)
