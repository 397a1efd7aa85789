"""The comparison of quantised weights with the peers."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


# What llama-quantize of llama.cpp's build 7700 chose for matrices of these widths.
@pytest.mark.parametrize(
    ("file_type", "columns", "finer", "chosen"),
    [
        ("Q8_0", 256, False, "Q8_0"),
        ("Q8_0", 256, True, "Q8_0"),
        ("Q4_0", 192, False, "Q4_0"),
        ("Q4_0", 256, True, "Q6_K"),
        ("Q4_0", 192, True, "Q8_0"),
        ("Q4_K_M", 256, False, "Q4_K"),
        ("Q4_K_M", 256, True, "Q6_K"),
        ("Q4_K_M", 576, False, "Q5_0"),
        ("Q4_K_M", 576, True, "Q8_0"),
    ],
)
def test_tensor_types_are_those_of_llama_quantize(monkeypatch, file_type, columns, finer, chosen):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from random_gguf import matrix_type

    assert matrix_type(file_type, columns, finer) == chosen


def test_a_quantised_comparison_runs_unspool_and_says_why_not_the_peers(unspool_bin):
    command = [sys.executable, ROOT / "benchmarks/compare.py", ROOT / "tests/data/tiny/llama/config.json", "--json"]
    command += ["--unspool", unspool_bin / "unspool", "--quantize", "int4", "--rounds", "1", "--max-tokens", "2"]
    report = json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    ours, llama_cpp, transformers = report["results"]
    assert ours["median"]["decode_tokens_per_s"] > 0
    assert "--llama-bench" in llama_cpp["not_run"]
    assert "quantisation" in transformers["not_run"]
