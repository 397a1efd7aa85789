import json

import pytest
from command_line import GPT2, LLAMA, TINY, json_lines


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


@pytest.mark.parametrize("model", [LLAMA, TINY / "t5", TINY / "marian/config.json"], ids=["llama", "t5", "bare marian"])
@pytest.mark.parametrize(
    ("flags", "slots", "choices"), [(["--num-beams", 4], 4, 1), (["--num-beams", 3, "--n", 2], 3, 2)]
)
def test_beams_count_as_slots_and_their_choices_as_tokens(unspool, model, flags, slots, choices):
    shape = ["--prompt-tokens", 9, "--max-tokens", 30, "--batch", 3, "--repeats", 1, "--json"]
    figures = json.loads(unspool.run("bench", model, *shape, *flags)[0])
    assert figures["max_batch"] == 3 * slots
    first, total = figures["first_token_ms"] / 1000, figures["total_ms"] / 1000
    assert 3 * choices * 29 / total < figures["decode_tokens_per_s"] <= 3 * choices * 29 / (total - first) * 1.001


def test_the_models_own_beams_and_stop_strings(unspool):
    model = unspool.model_with(num_beams=2, stop_strings=list("abcdefghijklmnopqrstuvwxyz "))
    assert json.loads(unspool.run("bench", model, "--batch", 5, "--max-tokens", 20, "--json")[0])["max_batch"] == 10


def test_a_batch_beyond_the_slots_is_refused_unless_it_may_queue(unspool):
    flags = ["--batch", 4096, "--n", 2, "--temperature", 1, "--prompt-tokens", 1, "--max-tokens", 1, "--repeats", 1]
    assert "--batch 4096 with 2 sequences each makes 8192" in unspool.error("bench", LLAMA, *flags)
    assert json.loads(unspool.run("bench", LLAMA, *flags, "--max-batch", 64, "--json")[0])["max_batch"] == 64
