"""Trained embedding models and a trained reranker, against sentence-transformers and through the openai package."""

import json
import subprocess

import numpy as np
import openai
import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer
from serving import DEVICE, Server

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
EMBEDDERS = [
    MINILM,
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
]
TOLERANCE = 2e-5 if DEVICE == "cpu" else 5e-3
TEXTS = [
    "How far is the harbour from the station?",
    "The harbour lies two kilometres south of the station.",
    "Ærøskøbing, São Tomé, İstanbul and ΟΔΥΣΣΕΥΣ: déjà vu, de\u0301ja\u0300 vu",
    "港口在车站以南两公里。東京タワーは高い。한국어도 있다.",
    "Ships 🚢 and a family 👨\u200d👩\u200d👧 at sea ❤️",
    "",
    "  spaces\taround\u00a0it\x00\x1f \n",
    "[SEP] [MASK] <pad> <mask> </s> " + "x" * 120,
    "def distance(a, b):\n    return abs(a - b)  # km",
    "The ferry leaves when the tide turns, and nobody knows why. " * 60,
]


def results_of(unspool_bin, folder, *arguments) -> list[dict]:
    (folder / "texts.json").write_text(json.dumps(TEXTS))
    command = [unspool_bin / "unspool", *arguments, "--input", folder / "texts.json", "--truncate", "--device", DEVICE]
    return [json.loads(line) for line in subprocess.check_output(command).splitlines()]


@pytest.mark.parametrize("name", EMBEDDERS)
def test_vectors_match(unspool_bin, tmp_path, name):
    results = results_of(unspool_bin, tmp_path, "embed", name)
    expected = SentenceTransformer(name, device="cpu").encode(TEXTS, batch_size=1)
    errors = np.linalg.norm([result["embedding"] for result in results] - expected, axis=1)
    assert (errors / np.linalg.norm(expected, axis=1)).max() < TOLERANCE
    assert ["truncated_tokens" in result for result in results] == [False] * 9 + [True]


def test_int8_stays_close(unspool_bin, tmp_path):
    plain, rounded = (
        np.array(
            [result["embedding"] for result in results_of(unspool_bin, tmp_path, "embed", MINILM, "--quantize", way)]
        )
        for way in ("none", "int8")
    )
    assert 0.99 < (plain * rounded).sum(axis=1).min() < 0.999999


@pytest.mark.parametrize("query", [TEXTS[0], TEXTS[-1][:1500]], ids=["short", "long"])
def test_scores_match(unspool_bin, tmp_path, query):
    scores = [result["score"] for result in results_of(unspool_bin, tmp_path, "rerank", RERANKER, query)]
    expected = CrossEncoder(RERANKER, device="cpu").predict([(query, text) for text in TEXTS], batch_size=1)
    np.testing.assert_allclose(scores, expected, atol=10 * TOLERANCE)


def test_the_openai_package_gets_the_same_vectors(unspool_bin, tmp_path):
    expected = np.float32([result["embedding"] for result in results_of(unspool_bin, tmp_path, "embed", MINILM)])
    server = Server(unspool_bin / "unspool", RERANKER, MINILM)
    try:
        with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
            reply = client.embeddings.create(model=MINILM, input=TEXTS[:-1])
            assert np.array_equal(np.float32([item.embedding for item in reply.data]), expected[:-1])
            assert len(client.embeddings.create(model=MINILM, input="a", dimensions=64).data[0].embedding) == 64
            with pytest.raises(openai.BadRequestError, match=r"input\[9\].*limit is 256"):
                client.embeddings.create(model=MINILM, input=TEXTS)
            with pytest.raises(openai.BadRequestError, match="/v1/rerank"):
                client.embeddings.create(model=RERANKER, input="a")
            with pytest.raises(openai.NotFoundError):
                client.embeddings.create(model="text-embedding-3-small", input="a")
    finally:
        server.stop()
