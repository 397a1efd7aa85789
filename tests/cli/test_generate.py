"""One prompt, and what each request field does."""

import json
import math
import re
import struct
import subprocess

import pytest
from command_line import DEVICE, GPT2, LLAMA, TINY, escaped, json_lines

PROMPT = "You may copy the Work"


@pytest.mark.skipif(DEVICE.startswith("cuda"), reason="the stored results are in fp32")
@pytest.mark.parametrize("model", sorted(path.name for path in TINY.iterdir()))
@pytest.mark.sanitized_cases(4)
def test_greedy_results_are_those_of_transformers(unspool, model):
    expected = json.loads((TINY / model / "expected.json").read_text())
    prompt, echo = expected.get("source", expected["prompt"]), "source" not in expected
    choice = unspool.choice(TINY / model, prompt=prompt, max_tokens=16, logprobs=0, echo=echo)
    assert choice["token_ids"] == expected["token_ids"]
    # Its experts are in MXFP4, so their inputs are rounded to bytes.
    tolerance = 0.15 if model == "gpt_oss" else 1e-3
    assert choice["logprobs"] == pytest.approx(expected["logprobs"], abs=tolerance)
    assert choice.get("prompt_logprobs", [None]) == pytest.approx(expected["prompt_logprobs"], abs=tolerance)
    assert choice["score"] == pytest.approx(sum(choice["logprobs"]))


def test_the_stream_is_the_text_and_timings_go_to_standard_error(unspool):
    for count in (0, 1, 2, 3, 40):
        out, err = unspool.run("generate", LLAMA, PROMPT, "--max-tokens", count)
        assert out == unspool.choice(LLAMA, prompt=PROMPT, max_tokens=count)["text"] + "\n"
        device, timings = err.splitlines()
        assert device.startswith("device ")
        assert f" {count} generated" in timings


def test_a_result_has_only_the_parts_that_were_asked_for(unspool):
    plain, full = unspool.results(
        LLAMA, [{"prompt": [5, 6]}, {"prompt": [5, 6], "logprobs": 3, "echo": True}], "--ignore-eos"
    )
    assert list(plain) == ["index", "prompt_tokens", "choices"]
    assert list(plain["choices"][0]) == ["text", "token_ids", "score", "finish_reason"]
    choice = full["choices"][0]
    assert (len(choice["token_ids"]), choice["finish_reason"]) == (128, "length")
    assert [top and len(top) for top in choice["prompt_top_logprobs"]] == [None, 3]
    best = [
        {"id": token, "logprob": value} for token, value in zip(choice["token_ids"], choice["logprobs"], strict=True)
    ]
    assert [top[0] for top in choice["top_logprobs"]] == best


def test_logprobs_read_back_to_the_same_bits(unspool):
    choice = unspool.choice(LLAMA, prompt=PROMPT, max_tokens=50, logprobs=0)
    assert math.fsum(struct.unpack("f", struct.pack("f", value))[0] for value in choice["logprobs"]) == choice["score"]


def test_a_stop_string_across_tokens_is_left_out(unspool):
    whole = unspool.choice(LLAMA, prompt=PROMPT, ignore_eos=True)
    stop = re.search(r"(?<=.{5})[!-~]{3}", whole["text"])[0]
    choice = unspool.choice(LLAMA, prompt=PROMPT, ignore_eos=True, stop=stop)
    assert (choice["text"], choice["finish_reason"]) == (whole["text"].split(stop)[0], "stop")
    count = len(choice["token_ids"])
    assert choice["token_ids"] == whole["token_ids"][:count]
    before, after = unspool.results(
        LLAMA, [{"prompt": PROMPT, "max_tokens": n} for n in (count - 1, count)], "--ignore-eos"
    )
    assert stop not in before["choices"][0]["text"]
    assert stop in after["choices"][0]["text"]
    flags = ["--ignore-eos", "--stop", "[a,b]", f"--stop={stop}", "--stop", "{}never"]
    assert unspool.run("generate", LLAMA, *flags, PROMPT)[0] == choice["text"] + "\n"


def test_any_of_the_models_end_tokens_ends_a_choice(unspool):
    ids = unspool.choice(LLAMA, prompt=PROMPT, max_tokens=9)["token_ids"]
    count = ids.index(ids[4]) + 1
    model = unspool.model_with(eos_token_id=[0, ids[4]], max_new_tokens=9)
    ended = unspool.choice(model, prompt=PROMPT)
    assert (ended["token_ids"], ended["finish_reason"]) == (ids[:count], "stop")
    assert ended["text"] == unspool.choice(LLAMA, prompt=PROMPT, max_tokens=count - 1)["text"]
    assert unspool.choice(model, prompt=PROMPT, ignore_eos=True)["token_ids"] == ids


def test_a_line_beats_the_flags_which_beat_the_model(unspool):
    model = unspool.model_with(max_new_tokens=2)
    results = unspool.results(model, [{"prompt": "a", "max_tokens": 4}, {"prompt": "a"}], "--max-tokens", 3)
    assert [len(result["choices"][0]["token_ids"]) for result in results] == [4, 3]


def test_an_unimplemented_setting_of_the_model_says_how_to_run_anyway(unspool):
    model = unspool.model_with(typical_p=0.5, do_sample=True, eos_token_id=0)
    flags = re.search(r"generation_config.json sets typical_p.*\((.*)\)", unspool.error("generate", model, "a"))[1]
    without = unspool.run("generate", LLAMA, "a", "--temperature", 1, "--seed", 1)[0]
    assert unspool.run("generate", model, "a", *flags.split(), "--seed", 1)[0] == without


def test_a_missing_seed_is_random_and_reported(unspool):
    flags = ["generate", LLAMA, PROMPT, "--temperature", ".9", "--max-tokens", 20]
    (out, err), (_, other_err) = unspool.run(*flags), unspool.run(*flags)
    seed, other_seed = (re.search(r"seed (\d+)", text)[1] for text in (err, other_err))
    assert seed != other_seed
    assert unspool.run(*flags, "--seed", seed)[0] == out


def test_n_gives_independent_repeatable_choices(unspool):
    request = {"prompt": PROMPT, "temperature": 1, "seed": 7, "max_tokens": 20, "ignore_eos": True}
    (four,) = unspool.results(LLAMA, [request | {"n": 4}])
    texts = [choice["text"] for choice in four["choices"]]
    assert len(set(texts)) == 4
    assert unspool.results(LLAMA, [request | {"n": 4}], "--max-batch", 3) == [four]
    assert unspool.choice(LLAMA, **request) == four["choices"][0]
    flags = ["--temperature", 1, "--seed", 7, "--max-tokens", 20, "--ignore-eos", "--n", 4, "--max-batch", 1]
    assert unspool.run("generate", LLAMA, PROMPT, *flags)[0] == "".join(escaped(text) + "\n" for text in texts)


def test_ids_without_text_are_never_sampled(unspool):
    (result,) = unspool.results(TINY / "qwen2", [{"prompt": "a", "temperature": 100, "n": 40, "max_tokens": 30}])
    assert 290 < max(token for choice in result["choices"] for token in choice["token_ids"]) < 301


def test_prompts_around_the_end_of_the_context(unspool):
    requests = [{"prompt": [5] * count, "echo": True, "ignore_eos": True} for count in (63, 64, 65)]
    short, full, long = unspool.results(GPT2, requests, "--context", 64, status=2)
    for result, generated in ((short, 1), (full, 0)):
        (choice,) = result["choices"]
        assert (len(choice["token_ids"]), choice["finish_reason"]) == (generated, "length")
        assert len(choice["prompt_logprobs"]) == result["prompt_tokens"]
    assert long["error"] == {"param": "prompt", "message": "line 3: the prompt has 65 tokens, but the context holds 64"}
    assert "the context of 2 tokens is full" in unspool.run("generate", GPT2, "--prompt-ids", "5,6", "--context", 2)[1]


def test_speculation_is_on_by_default_and_changes_no_output(unspool):
    command = ("generate", GPT2, "--prompt-ids", "5,6", "--max-tokens", 40, "--logit-bias", "7=100")
    output, log = unspool.run(*command)
    plain_output, plain_log = unspool.run(*command, "--speculate", "off")
    assert output == plain_output
    assert "drafted tokens accepted" in log
    assert "drafted" not in plain_log


def test_a_bad_request_is_refused_before_the_weights_load(unspool):
    # No model loads in one byte.
    flags = ["--context", 2, "--memory", 1, "--json"]
    message = "the prompt has 3 tokens, but the context holds 2"
    out, err = unspool.run("generate", GPT2, "--prompt-ids", "5,6,7", *flags, status=2)
    assert err == f"unspool: {message}\n"
    assert json_lines(out) == [{"index": 0, "error": {"param": "prompt", "message": message}}]
    assert message in unspool.error("bench", GPT2, "--prompt-tokens", 3, *flags)
    out, err = unspool.run("generate", GPT2, "--prompt-ids", "5", *flags, status=2)
    assert out == ""
    assert "memory is limited" in err


def test_a_model_without_a_tokenizer_works_with_ids(unspool):
    out, _ = unspool.run("generate", GPT2, "--prompt-ids", "5, 6", "--max-tokens", 3)
    assert json_lines(out) == [unspool.choice(GPT2, prompt=[5, 6], max_tokens=3)["token_ids"]]


def test_a_context_that_does_not_fit_is_lowered_unless_it_was_given(unspool):
    model = unspool.model_with()
    config = json.loads((model / "config.json").read_text()) | {"max_position_embeddings": 1 << 20}
    (model / "config.json").write_text(json.dumps(config))
    flags = ["generate", model, "a", "--max-tokens", 1 << 20, "--stop", "e", "--device", "reference", "--memory", "1MB"]
    assert re.search(r"context lowered from 1048576 to \d{4} ", unspool.run(*flags)[1])
    assert "memory is limited to 1 MB" in unspool.error(*flags, "--context", 1 << 20)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([LLAMA], "needs PROMPT or --input"),
        ([LLAMA, "a", "--input", "-"], "only one of"),
        ([LLAMA, "a", "b"], "not expected: b"),
        ([LLAMA, ""], "the prompt is empty"),
        ([LLAMA, b"caf\xc3"], "UTF-8"),
        ([LLAMA, "a", "--stop", b"\xc3"], "UTF-8"),
        ([LLAMA, "a", "--top-p", "1.5"], "top_p must be between 0 and 1, not 1.5"),
        ([LLAMA, "a", "--temperature", "nan"], 'temperature must be a number, not "nan"'),
        ([LLAMA, "a", "--max-tokens", "-1"], "max_tokens must be 0 or more, not -1"),
        ([LLAMA, "a", "--typical-p", "0.5"], "typical_p is not implemented"),
        ([LLAMA, "a", "--infix", "b"], "--infix"),
        ([LLAMA, "a", "--device", "cuda:x"], "device must be"),
        ([LLAMA, "a", "--tier", "wgmma", "--device", "cpu"], "tier wgmma needs a GPU"),
        ([LLAMA, "a", "--tier", "fast"], "tier must be auto, simt, mma or wgmma"),
        ([LLAMA, "a", "--tier", "simt", "--device", "cpu"], "tier simt needs a GPU"),
        ([LLAMA, "a", "--tier", "mma", "--device", "cpu"], "needs a GPU"),
        ([LLAMA, "a", "--dtype", "int8"], "dtype must be"),
        ([LLAMA, "a", "--quantize", "q4"], 'quantize must be none, fp8, int8 or int4, not "q4"'),
        ([LLAMA, "a", "--threads", "0"], "--threads"),
        ([LLAMA, "a", "--memory", "lots"], "--memory"),
        ([LLAMA, "a", "--memory", "1KiB"], "1.02 kB"),
        ([LLAMA, "a", "--context", "257"], "context is 257, but the model takes at most 256"),
        ([LLAMA, "--prompt-ids", "301"], "token id 301"),
        ([LLAMA, "--prompt-ids", "a"], "--prompt-ids"),
        ([LLAMA, "--input", "missing.txt"], "missing.txt: No such file"),
        ([LLAMA, "--input", "."], "Is a directory"),
        ([LLAMA, "a", "--output", "missing/out.txt"], "missing/out.txt: No such file"),
        ([LLAMA / "config.json", "a"], "a model is a folder"),
        ([GPT2, "a"], "must be token ids"),
        ([GPT2, "--prompt-ids", "1", "--stop", "a"], "stop needs text"),
    ],
)
@pytest.mark.sanitized_cases(6)
def test_bad_usage_names_its_cause(unspool, arguments, cause):
    assert cause in unspool.error("generate", *arguments)


def test_a_gpu_that_is_not_there_is_a_failure(unspool):
    assert "cannot use cuda:99" in unspool.error("generate", LLAMA, "a", "--device", "cuda:99", status=1)


def test_version_and_help(unspool):
    assert re.match(r"unspool \d+\.\d+\.\d+\n", unspool.run("--version")[0])
    assert "--top-p" in unspool.run("generate", "--help")[0]
    assert "genrate" in unspool.error("genrate")


def test_the_example_program_runs(unspool, unspool_bin):
    out = subprocess.run([unspool_bin / "example_stream", LLAMA], capture_output=True, check=True).stdout.decode()
    assert out.startswith(
        unspool.run("generate", LLAMA, "def fibonacci(n):", "--max-tokens", 32, "--device", "auto")[0]
    )
