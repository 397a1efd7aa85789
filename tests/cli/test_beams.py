"""Beam search and encoder-decoder models, against transformers' stored results and a plain model of the search."""

import itertools
import json
import math

import pytest
from command_line import GPT2, LLAMA, TINY, json_lines

STORED = TINY.parent / "generate"
EXACT = ("--device", "cpu", "--dtype", "f32")
MARIAN = TINY / "marian"  # Without a tokenizer: 67 ids, the end token 0, and a context of 128.


def with_config(unspool, model, config, tokenizer=False):
    folder = unspool.folder / "configured"
    folder.mkdir(exist_ok=True)
    for name in ["config.json", "model.safetensors"] + ["tokenizer.json"] * tokenizer:
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(model / name)
    (folder / "generation_config.json").write_text(json.dumps(config))
    return folder


def tokens(result):
    return [choice["token_ids"] for choice in result["choices"]]


def test_every_family_has_stored_results():
    def families(folders):
        configs = (json.loads((TINY / folder.stem / "config.json").read_text()) for folder in folders)
        return {config["model_type"].removesuffix("_text") for config in configs}

    assert families(STORED.iterdir()) == families(TINY.iterdir())


@pytest.mark.parametrize("name", sorted(path.stem for path in STORED.iterdir()))
@pytest.mark.sanitized_cases(3)
def test_tokens_and_scores_are_those_of_transformers(unspool, name):
    """Each config's requests share a batch, although their prompts, beams and rules differ."""
    for config, group in itertools.groupby(json_lines((STORED / f"{name}.jsonl").read_text()), lambda c: c["config"]):
        cases = list(group)
        requests = [case["request"] for case in cases]
        model = with_config(unspool, TINY / name, config, any("stop" in request for request in requests))
        for case, result in zip(cases, unspool.results(model, requests, *EXACT), strict=True):
            assert tokens(result) == tokens(case), case["request"]
            scores = [choice["score"] for choice in case["choices"]]
            assert [choice["score"] for choice in result["choices"]] == pytest.approx(scores, rel=1e-4, abs=1e-4)


def plain_search(unspool, prompt, width, steps, rate):
    """Without end tokens. Each step asks for the beams' likeliest tokens as prompts of their own."""
    beams = [([], 0.0)]
    for _ in range(steps):
        requests = [{"prompt": prompt + ids, "max_tokens": 1, "logprobs": width} for ids, _ in beams]
        ranked = [
            (score + child["logprob"] - rate * rank, [*ids, child["id"]], score + child["logprob"])
            for (ids, score), result in zip(beams, unspool.results(GPT2, requests, *EXACT), strict=True)
            for rank, child in enumerate(result["choices"][0]["top_logprobs"][0])
        ]
        beams = [(ids, score) for _, ids, score in sorted(ranked, reverse=True)[:width]]
    return sorted(beams, key=lambda beam: -beam[1])


def test_diversity_changes_the_ranking_but_not_the_score(unspool):
    request = {"prompt": [3, 1, 4], "num_beams": 4, "n": 4, "max_tokens": 5, "ignore_eos": True, "length_penalty": 0}
    plain, diverse = unspool.results(GPT2, [request, request | {"diversity_rate": 0.8}], *EXACT)
    expected = plain_search(unspool, request["prompt"], 4, 5, 0.8)
    assert tokens(diverse) == [ids for ids, _ in expected] != tokens(plain)
    assert [choice["score"] for choice in diverse["choices"]] == pytest.approx([score for _, score in expected])


def test_logprobs_are_the_models_own_along_each_beam(unspool):
    prompt = [3, 1, 4, 1, 5]
    request = {"prompt": prompt, "logprobs": 2, "echo": True, "max_tokens": 9, "repetition_penalty": 2}
    beams = unspool.results(GPT2, [request | {"num_beams": 3, "n": 3}], *EXACT)[0]["choices"]
    rescored = [request | {"prompt": prompt + beam["token_ids"], "max_tokens": 0} for beam in beams]
    for beam, result in zip(beams, unspool.results(GPT2, rescored, *EXACT), strict=True):
        truth = result["choices"][0]
        assert beam["prompt_logprobs"] + beam["logprobs"] == truth["prompt_logprobs"]
        assert beam["prompt_top_logprobs"] + beam["top_logprobs"] == truth["prompt_top_logprobs"]


@pytest.mark.parametrize("model", [LLAMA, TINY / "t5"], ids=["llama", "t5"])
def test_streamed_text_is_the_best_beam_without_its_stop_string(unspool, model):
    flags = ["--num-beams", 3, "--max-tokens", 40, "--min-tokens", 40, "--length-penalty", 0]
    whole = unspool.choice(model, *flags, prompt="the License")["text"]
    assert unspool.run("generate", model, "the License", *flags)[0] == whole + "\n"
    stop = next(letter for letter in whole if letter.isascii() and letter.isalpha())
    stopped = unspool.choice(model, *flags, prompt="the License", stop=stop)
    assert stopped["finish_reason"] == "stop"
    assert stop not in stopped["text"]
    assert unspool.run("generate", model, "the License", *flags, "--stop", stop)[0] == stopped["text"] + "\n"


@pytest.mark.parametrize("vocabulary", [1, 3, 64, 768, 769, 3153, 7936, 31538])
@pytest.mark.parametrize("flags", [("--num-beams", 4), ("--top-p", 0.9)], ids=["beams", "sampling"])
def test_a_batch_of_8_runs_at_any_vocabulary_size(unspool, vocabulary, flags):
    """bench fails unless every request gets all its tokens."""
    config = json.loads((MARIAN / "config.json").read_text())
    config |= {"vocab_size": vocabulary, "pad_token_id": 0, "decoder_start_token_id": 0}
    path = unspool.file("shape.json", json.dumps(config).encode())
    sizes = ["--batch", 8, "--prompt-tokens", 5, "--max-tokens", 3, "--repeats", 1]
    assert json.loads(unspool.run("bench", path, *sizes, *flags, "--json")[0])["max_batch"] in (8, 32)


def test_more_beams_than_tokens_find_every_sequence(unspool):
    request = {"prompt": [3, 1, 4], "num_beams": 16, "max_tokens": 3, "ignore_eos": True}
    request |= {"bad_words": [[token] for token in range(67) if token not in (5, 9)]}
    every, too_many = unspool.results(GPT2, [request | {"n": 8}, request | {"n": 9}], status=2)
    assert sorted(tokens(every)) == [list(ids) for ids in itertools.product((5, 9), repeat=3)]
    assert too_many["error"]["param"] == "n"


def test_nearly_all_candidates_are_end_tokens(unspool):
    model = with_config(unspool, GPT2, {"eos_token_id": list(range(64))})
    request = {"prompt": [3, 1, 4], "num_beams": 4, "n": 4, "early_stopping": "never", "max_tokens": 6}
    soon, late = unspool.results(model, [request, request | {"min_tokens": 4}])
    assert all(ids[-1] < 64 and min(ids[:-1], default=64) >= 64 for ids in tokens(soon))
    assert all(len(ids) > 4 and min(ids[:-1]) >= 64 for ids in tokens(late))


def test_no_beam_takes_an_id_beyond_the_tokenizer(unspool):
    request = {"prompt": "a", "num_beams": 8, "n": 8, "max_tokens": 4, "logit_bias": {"320": 100}}
    assert max(map(max, tokens(unspool.results(TINY / "qwen2", [request])[0]))) < 301


def test_the_defaults_admit_64_beams_from_a_pipe(unspool):
    with unspool.start("generate", LLAMA, "--input", "-", "--json", "--num-beams", 64, "--max-tokens", 2) as process:
        for _ in range(2):
            process.stdin.write(b"a\n")
            process.stdin.flush()
            assert math.isfinite(json.loads(process.stdout.readline())["choices"][0]["score"])


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--max-batch", 3], "max_batch is 3"),
        (["--cache-tokens", 128], "but it holds 128"),
        (["--step-tokens", 3, "--device", "cpu"], "step_tokens is 3"),
    ],
)
def test_a_search_that_cannot_fit_is_refused_alone(unspool, flags, reason):
    requests = [{"prompt": [3], "max_tokens": 100, "num_beams": beams} for beams in (4, 1)]
    refused, done = unspool.results(GPT2, requests, *flags, status=2)
    assert refused["error"]["param"] == "num_beams"
    assert reason in refused["error"]["message"]
    assert done["choices"][0]["token_ids"]


def test_a_source_and_its_target_may_each_fill_the_context(unspool):
    request = {"prompt": [5] * 32, "max_tokens": 100, "ignore_eos": True}
    flags = ["--context", 32, "--max-batch", 1]
    full, overlong = unspool.results(MARIAN, [request, request | {"prompt": [5] * 33}], *flags, status=2)
    assert (full["prompt_tokens"], len(tokens(full)[0]), full["choices"][0]["finish_reason"]) == (32, 31, "length")
    assert "33 tokens, but the context holds 32" in overlong["error"]["message"]


def test_an_encoder_has_its_own_vocabulary_and_no_echo(unspool):
    requests = [{"prompt": [66]}, {"prompt": [67]}, {"prompt": [5], "bad_words": [[66]]}, {"prompt": [5], "echo": True}]
    results = unspool.results(TINY / "marian-two-vocabularies", requests, "--max-tokens", 2, status=2)
    assert [result.get("error", {}).get("param") for result in results] == [None, "prompt", "bad_words", "echo"]


@pytest.mark.sanitized_cases(0)
def test_a_long_file_has_room_for_the_beams_that_a_short_one_has(unspool):
    model = unspool.model_with()
    config = json.loads((model / "config.json").read_text()) | {"max_position_embeddings": 1024}
    (model / "config.json").write_text(json.dumps(config))
    flags = ["--num-beams", 64, "--max-tokens", 300, "--stop", "e", "--early-stopping", "true", "--json"]
    short, long = (unspool.file(f"{count}.txt", b"the\n" + b"\n" * count) for count in (0, 1100))
    outputs = [json_lines(unspool.run("generate", model, "--input", path, *flags)[0]) for path in (short, long)]
    assert outputs[0] == outputs[1]
    assert outputs[0][0]["choices"]


def test_a_lines_own_choice_between_beams_and_sampling_beats_the_flags(unspool):
    request = {"prompt": [3, 4], "max_tokens": 6}
    sampled, searched = request | {"temperature": 0.8, "seed": 1}, request | {"num_beams": 4}
    expected = [unspool.choice(GPT2, **sampled), unspool.choice(GPT2, **searched)]
    assert unspool.choice(GPT2, "--num-beams", 4, **sampled) == expected[0]
    assert unspool.choice(GPT2, "--temperature", 0.8, "--top-k", 5, **searched) == expected[1]
    assert unspool.choice(GPT2, **searched, top_k=0, top_p=1, min_p=0) == expected[1]
    assert unspool.results(GPT2, [sampled | searched], status=2)[0]["error"]["param"] == "num_beams"
