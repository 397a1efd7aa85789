"""--quantize, for every family."""

import json
import re

import pytest
from command_line import GPT2, LLAMA, TINY

FAMILIES = sorted(path.name for path in TINY.iterdir() if "-" not in path.name)


def mean_distance(ours, theirs):
    return sum(abs(a - b) for a, b in zip(ours, theirs, strict=True)) / len(ours)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.sanitized_cases(4)
def test_results_stay_near_the_exact_ones_and_nearer_to_the_references(unspool, family):
    expected = json.loads((TINY / family / "expected.json").read_text())
    prompt = expected.get("source", expected["prompt"])
    # The tokens of a decoder cannot be forced, so it is scored on the first token after several sources.
    if "source" in expected:
        fields = {"max_tokens": 1, "logprobs": 20}
        requests = [{"prompt": prompt[:length]} | fields for length in range(1, len(prompt) + 1)]
    else:
        requests = [{"prompt": prompt, "max_tokens": 0, "logprobs": 0, "echo": True}]

    def scores(*flags):
        choices = [result["choices"][0] for result in unspool.results(TINY / family, requests, *flags)]
        if "source" not in expected:
            return choices[0]["prompt_logprobs"][1:]
        return [entry["logprob"] for choice in choices for entry in choice["top_logprobs"][0]]

    exact = scores("--device", "reference")
    int8, int4 = scores("--quantize", "int8"), scores("--quantize", "int4")
    oracle = scores("--device", "reference", "--quantize", "int4")
    # Without VNNI these two give 0.151 and 0.179.
    assert 0 < mean_distance(int8, exact) < (0.25 if family in ("deepseek_v3", "gpt_oss") else 0.15)
    assert mean_distance(int4, exact) < 1.25
    assert mean_distance(int4, oracle) < mean_distance(int4, exact) / 2


def test_the_log_and_bench_name_it(unspool):
    assert "quantised to int4" in unspool.run("generate", LLAMA, "a", "--quantize", "int4")[1].splitlines()[0]
    assert "quantised" not in unspool.run("generate", LLAMA, "a", "--quantize", "none")[1]
    flags = ["--max-tokens", 2, "--repeats", 1]
    assert "quantised to int8)" in unspool.run("bench", GPT2, *flags, "--quantize", "int8")[0]
    sizes = []
    for name in ("int4", "int8", "none"):
        figures = json.loads(unspool.run("bench", GPT2, *flags, "--json", "--quantize", name)[0])
        assert figures["quantize"] == name
        sizes.append(figures["weight_bytes"])
    assert sizes[0] < sizes[1] < sizes[2]


@pytest.mark.parametrize(("memory", "setting"), [("20MB", "int8"), ("12MB", "int4")])
def test_the_setting_that_the_error_names_does_fit(unspool, memory, setting):
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 12, "num_attention_heads": 4}
    config = {"model_type": "llama", "vocab_size": 512, "num_key_value_heads": 1, "dtype": "bfloat16"} | sizes
    shape = unspool.file("shape.json", json.dumps(config).encode())
    command = ["bench", shape, "--prompt-tokens", 4, "--max-tokens", 2, "--repeats", 1, "--device", "cpu"]
    command += ["--threads", 1, "--memory", memory]
    assert re.search(r"; quantize (\w+) would fit$", unspool.error(*command))[1] == setting
    unspool.run(*command, "--quantize", setting)


def test_the_context_that_the_error_names_fits_a_model_that_takes_short_steps(unspool):
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 16, "num_attention_heads": 16}
    config = {"model_type": "llama", "vocab_size": 8000, "num_key_value_heads": 4, "dtype": "bfloat16"} | sizes
    shape = unspool.file("shape.json", json.dumps(config | {"tie_word_embeddings": True}).encode())
    command = ["bench", shape, "--prompt-tokens", 2040, "--max-tokens", 8, "--context", 2048, "--device", "cpu"]
    command += ["--threads", 1, "--memory", "310MB"]
    advised = re.search(r"quantize int8 with a context of (\d+)", unspool.error(*command))[1]
    assert f"; a context of {advised} would fit" in unspool.error(*command, "--quantize", "int8")


def test_a_job_is_not_resumed_with_other_weights(unspool):
    job = ["generate", LLAMA, "--input", unspool.file("in.txt", b"You may\n"), "--output", "out.jsonl", "--json"]
    unspool.run(*job, "--quantize", "int8")
    unspool.run(*job, "--quantize", "int8", "--resume")
    assert "now gives another result" in unspool.error(*job, "--resume")
