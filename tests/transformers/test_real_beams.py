"""In fp32 on the CPU, beams give transformers' tokens and scores on published encoder-decoder checkpoints.

real_beams.py stored transformers' results. Every third input runs, or all of them and bart-large-cnn too where
UNSPOOL_ALL_BEAMS is set.
"""

import os

import pytest
from generate_command import generate
from real_beams import BEAMS, CHECKPOINTS, Judge

torch = pytest.importorskip("torch", reason="needs torch and transformers")

RUN_ALL = bool(os.environ.get("UNSPOOL_ALL_BEAMS"))
SCORE_TOLERANCE = 1e-4
JITTER = 1e-4


def is_near_tie(judge, text, tokens, tries=16):
    """Whether transformers gives these tokens once its log-probabilities move by no more than rounding could."""
    torch.manual_seed(0)
    return any(judge.search([text], JITTER)[0]["token_ids"] == tokens for _ in range(tries))


@pytest.mark.parametrize("model", CHECKPOINTS)
def test_beams_match(model, unspool_bin):
    checkpoint = CHECKPOINTS[model]
    if checkpoint.summarises and not RUN_ALL:
        pytest.skip("optional: it takes minutes, and runs where UNSPOOL_ALL_BEAMS is set")
    cases = list(zip(checkpoint.inputs(), checkpoint.results(), strict=True))[:: 1 if RUN_ALL else 3]
    limit = {"max_tokens": checkpoint.max_tokens} if checkpoint.max_tokens else {}
    requests = [{"prompt": text, "num_beams": BEAMS, **limit} for text, _ in cases]
    choices = generate(unspool_bin, checkpoint.name, requests, "--device", "cpu", "--dtype", "f32")

    different, score_errors = [], []
    for (text, expected), choice in zip(cases, choices, strict=True):
        if choice["token_ids"] == expected["token_ids"]:
            score_errors.append(abs(choice["score"] - expected["score"]))
        else:
            different.append((text, choice["token_ids"]))
    assert len(different) <= round(len(cases) * 0.02)
    print(f"{model}: {len(score_errors)} of {len(cases)} equal, with scores within {max(score_errors):.1e}")
    assert max(score_errors) < SCORE_TOLERANCE
    for text, tokens in different:
        assert is_near_tie(Judge(checkpoint), text, tokens), text


def test_a_wrong_output_is_no_near_tie():
    checkpoint = CHECKPOINTS["t5-small"]
    judge = Judge(checkpoint)
    text, tokens = checkpoint.inputs()[0], checkpoint.results()[0]["token_ids"]
    assert is_near_tie(judge, text, tokens, tries=1)
    assert not is_near_tie(judge, text, tokens[1:], tries=2)


def test_a_bad_word_is_banned_where_no_space_comes_before_it(unspool_bin):
    """T5's tokenizer puts a space before every text, so it spells "." and " ." alike."""
    request = {"prompt": "translate English to German: The house is small.", "max_tokens": 12}
    free, banned = generate(unspool_bin, "google-t5/t5-small", [request, request | {"bad_words": ["."]}])
    assert free["text"] == "Das Haus ist klein."
    assert banned["text"].startswith("Das Haus ist klein")
    assert not banned["text"].startswith("Das Haus ist klein.")
