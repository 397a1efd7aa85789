"""The load generator and the typing replay count what they say. Their times are not judged here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from serving import DEVICE, LLAMA, TIMEOUT

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
SMALL_LOAD = "--clients 3 --turns 2 --prompt-tokens 40 --max-tokens 8 --long-tokens 128 --runs 1".split()  # noqa: SIM905
ENGINE_FLAGS = ["--", "--device", DEVICE, "--threads", "1"]


@pytest.fixture
def run(unspool_bin):
    def run(script: str, *words) -> subprocess.CompletedProcess:
        command = [sys.executable, BENCHMARKS / script, "--unspool", unspool_bin / "unspool", "--json", *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)

    return run


def report_of(done: subprocess.CompletedProcess) -> dict:
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_load_generator_counts_what_the_server_generated(run, serve):
    server = serve(LLAMA)
    before = server.metrics()
    report = report_of(run("serve_load.py", "--url", server.url, *SMALL_LOAD))
    grown = {name: value - before.get(name, 0) for name, value in server.metrics().items()}

    assert report["prompts"] == "text"
    assert report["many_clients"]["tokens"] == 3 * 2 * 8
    # With the warm-ups: two runs of the clients and of the one stream, and four of the two first tokens.
    assert grown["unspool_generated_tokens_total"] == 2 * (3 * 2 * 8 + 8) + 4 * 2
    assert grown["unspool_cached_tokens_total"] == 4 * 128


@pytest.mark.parametrize(("flags", "prompts"), [([], "token ids"), (["--tokenizer", LLAMA / "tokenizer.json"], "text")])
def test_the_load_generator_serves_and_benches_a_bare_config(run, flags, prompts):
    report = report_of(run("serve_load.py", LLAMA / "config.json", *SMALL_LOAD, *flags, *ENGINE_FLAGS))
    assert report["prompts"] == prompts
    assert report["bench"].keys() == report["one_stream"].keys()


def test_the_load_generator_gives_no_cached_figure_without_a_cache(run, serve):
    done = run("serve_load.py", "--url", serve(LLAMA, "--prefix-cache", "off").url, *SMALL_LOAD)
    assert (done.returncode, done.stdout) == (1, "")
    assert "counted (144, 0, 1) prompt, cached and generated tokens, not (144, 128, 1)" in done.stderr


def test_random_arrivals_count_what_the_server_read_and_generated(run, serve):
    server = serve(LLAMA)
    before = server.metrics()
    sizes = ["--requests", "20", "--rate", "200", "--prompt-tokens", "4", "--max-tokens", "6"]
    report = report_of(run("serve_arrivals.py", "--url", server.url, *sizes))
    grown = {name: value - before.get(name, 0) for name, value in server.metrics().items()}

    assert report["requests"] == 20
    # The warm-up makes up to two more.
    assert 0 <= grown["unspool_generated_tokens_total"] - report["generated_tokens"] <= 2
    assert 20 <= report["events"] <= report["generated_tokens"] != 20 * 6
    assert report["gap_ms"].keys() == report["first_token_ms"].keys() == {"p50", "p99"}


@pytest.mark.parametrize("editor", ["llama.vim", "Copilot"])
@pytest.mark.sanitized_cases(0)
def test_typing_in_a_long_file_reuses_nine_tenths_of_the_prompts(run, serve, tmp_path, editor):
    config = json.loads((LLAMA / "config.json").read_text()) | {"max_position_embeddings": 2048}
    (tmp_path / "long.json").write_text(json.dumps(config))
    (tmp_path / "long.tokenizer.json").symlink_to(LLAMA / "tokenizer.json")
    ends_at_once = ["--logit-bias", f"{config['eos_token_id']}=100"]
    server = serve(tmp_path / "long.json", "--random-weights", "--editor-context", 1024, *ends_at_once)

    keys = 300
    report = report_of(
        run("typing_replay.py", "--url", server.url, "--untimed", "--editors", editor, "--keys", str(keys))
    )
    result = report["editors"][editor]
    assert result["answered"] == keys
    assert 512 * keys < result["prompt_tokens"] <= 1024 * keys
    assert 0.9 <= result["reused"] < 1


def test_the_chat_load_keeps_to_its_schema_and_finds_the_conversation_cached(run, tmp_path):
    config = json.loads((LLAMA / "config.json").read_text()) | {"max_position_embeddings": 512, "vocab_size": 2000}
    (tmp_path / "chat.json").write_text(json.dumps(config))
    sizes = ["--clients", "2", "--max-tokens", "48", "--long-tokens", "256", "--reply-tokens", "8", "--runs", "1"]
    report = report_of(run("chat_load.py", tmp_path / "chat.json", *sizes, "--pause-ms", "0", *ENGINE_FLAGS))
    assert 192 <= report["next_turn"]["cached_tokens"] <= 256
    assert report["schema"].keys() == {"1", "2"}
    assert report["schema"]["2"]["schema_keys"] > report["schema"]["2"]["plain_keys"] == 0
