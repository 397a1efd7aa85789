"""What the server offers for a dense model, for those with experts, recurrent layers, windows and latents."""

import json
import shutil

import pytest
from checkpoints import generate
from serving import LLAMA, TINY

PROMPT = [(7 * i) % 60 + 3 for i in range(12)] * 6
STATES, WINDOW_PAGES = 'unspool_recurrent_states{state="free"}', 'unspool_window_pages{state="free"}'


def complete(server, **request):
    reply = server.post("/v1/completions", request)
    assert reply.status == 200, reply.text
    return reply.json()


def with_tokenizer(folder, name, *specials, **settings):
    """A tiny model of 67 ids, whose tokenizer has `specials` from id 0 on, and then letters."""
    model = shutil.copytree(TINY / name, folder / name)
    tokenizer = json.loads((LLAMA / "tokenizer.json").read_text())
    like = tokenizer["added_tokens"][0]
    names = [*specials, *map(chr, range(ord("0"), ord("0") + 67 - len(specials)))]
    tokenizer["model"] |= {"vocab": {text: index for index, text in enumerate(names)}, "merges": []}
    tokenizer["added_tokens"] = [like | {"id": index, "content": text} for index, text in enumerate(specials)]
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | settings))
    return model


@pytest.mark.parametrize(
    ("name", "pool", "flags"),
    [
        ("qwen3_5_moe", STATES, []),
        ("qwen3_next", STATES, ["--quantize", "int8"]),
        ("gpt_oss", WINDOW_PAGES, ["--quantize", "int4"]),
        ("gemma4-small", WINDOW_PAGES, []),
        ("deepseek_v3", None, ["--quantize", "int8"]),
    ],
)
def test_the_prefix_cache_and_drafts_change_no_answer(serve, tmp_path, name, pool, flags):
    model = with_tokenizer(tmp_path, name, "<|endoftext|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
    usual = serve(model, *flags)
    plain = serve(model, *flags, "--prefix-cache", "off", "--speculate", "off")
    at_rest = usual.metrics()
    assert [each for each in (STATES, WINDOW_PAGES) if at_rest[each] > 0] == ([pool] if pool else [])
    greedy = {"prompt": PROMPT, "max_tokens": 12, "temperature": 0, "logprobs": 1, "ignore_eos": True}
    sampled = greedy | {"n": 3, "temperature": 1, "seed": 1}
    middle = greedy | {"prompt": "abcdefg" * 10, "suffix": "xyz"}
    for request in greedy, greedy, sampled, greedy | {"num_beams": 3}, greedy | {"echo": True}, middle, middle:
        assert complete(usual, **request)["choices"] == complete(plain, **request)["choices"]
    metrics = usual.metrics()
    assert metrics["unspool_cached_tokens_total"] > 0
    assert metrics["unspool_accepted_tokens_total"] > 0
    assert (metrics[STATES], metrics[WINDOW_PAGES]) == (at_rest[STATES], at_rest[WINDOW_PAGES])


def test_the_editors_budget_counts_only_the_experts_that_a_token_meets(serve, tmp_path):
    """Of 26.2 million weights a token meets 2.6 million, so 120 GFLOP/s prefill far more than the most that is kept."""
    config = {"model_type": "mixtral", "vocab_size": 301, "hidden_size": 512, "intermediate_size": 512}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 8, "num_local_experts": 32, "dtype": "bfloat16"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    server = serve(tmp_path / "config.json", "--random-weights", "--max-batch", 1)
    assert server.get("/health").json()["editor_context"] == 8192


def test_a_default_context_leaves_states_for_a_batch(serve, tmp_path):
    config = json.loads((TINY / "qwen3_5-text/config.json").read_text()) | {"max_position_embeddings": 1 << 20}
    (tmp_path / "config.json").write_text(json.dumps(config))
    server = serve(tmp_path / "config.json", "--random-weights", "--device", "cpu", "--memory", "50MB")
    assert "context lowered" in server.log
    assert server.metrics()[STATES] > 16


def test_without_a_generation_config_the_tokenizers_end_token_ends_a_text(unspool_bin, tmp_path):
    model = with_tokenizer(tmp_path, "qwen3_5", "<|endoftext|>", "<|im_end|>", eos_token_id=0)
    (model / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>"}))
    requests = [{"prompt": "abc", "max_tokens": 3, "logit_bias": {token: 100}} for token in "01"]

    def reasons():
        return [result["choices"][0]["finish_reason"] for result in generate(unspool_bin, model, *requests)]

    assert reasons() == ["stop", "stop"]
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": 0}))
    assert reasons() == ["stop", "length"]


def test_gemma4_gets_one_begin_token(unspool_bin, tmp_path):
    model = with_tokenizer(tmp_path, "gemma4", "<pad>", "<eos>", "<bos>", bos_token_id=2)
    scored = {"max_tokens": 2, "logprobs": 0}
    cut = {"prompt": "9876", "truncate": True, "max_prompt_tokens": 4}
    prompts = [{"prompt": [2, 3, 4, 5]}, {"prompt": "012"}, {"prompt": "<bos>012"}, {"prompt": [3, 4, 5]}, cut]
    *begun, bare, trimmed = generate(unspool_bin, model, *(prompt | scored for prompt in prompts))
    assert [result["prompt_tokens"] for result in (*begun, bare)] == [4, 4, 4, 3]
    assert trimmed["prompt_tokens"] <= 4
    assert all(result["choices"] == begun[0]["choices"] for result in begun)
