"""Quantised weights stay close to a published checkpoint, by the measures of benchmarks/quality.py."""

import sys
from pathlib import Path

import pytest

pytest.importorskip("torch", reason="needs torch and transformers")
sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks"))

import quality  # noqa: E402
from test_real_checkpoints import download  # noqa: E402


def test_gpt2_diverges_little_despite_the_outliers_of_its_output_layer(unspool_bin):
    folder = download("openai-community/gpt2")
    texts = quality.passages_of(folder, count=2, length=96)
    passages = texts["prose"] + texts["code"]
    baseline = quality.baseline_of(folder, passages)
    # Perplexity is too noisy on so few tokens.
    for quantize, most in {"int8": 0.003, "int4": 0.08}.items():
        flags = ["--device", "cpu", "--quantize", quantize]
        predictions = quality.unspool_predictions(unspool_bin / "unspool", folder, passages, flags)
        assert most / 20 < quality.quality_of(passages, baseline, predictions).divergence < most, quantize
