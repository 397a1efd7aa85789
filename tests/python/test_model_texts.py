"""Model.embed and Model.rerank."""

import asyncio
import json
from pathlib import Path

import pytest
from python_api import unspool

np = pytest.importorskip("numpy", reason="NumPy is optional")

MODELS = Path(__file__).resolve().parents[1] / "data/pooling"
EXPECTED = json.loads((MODELS / "bert/expected.json").read_text())
TEXTS = EXPECTED["texts"]


@pytest.fixture(scope="module")
def embedder():
    with unspool.Model(MODELS / "bert", device="cpu") as model:
        yield model


def test_embed_gives_an_array(embedder):
    rows = embedder.embed(iter(TEXTS), truncate=True)
    assert (embedder.info.task, embedder.info.dimensions) == ("embed", 16)
    assert rows.dtype == np.float32 and rows.flags.writeable
    np.testing.assert_allclose(rows, EXPECTED["cases"][0]["rows"], atol=1e-5)
    assert np.array_equal(embedder.embed(TEXTS[0]), rows[0])
    assert np.array_equal(embedder.embed([np.array(embedder.tokenize(TEXTS[0]))]), rows[:1])
    assert np.array_equal(asyncio.run(embedder.aembed(np.array(TEXTS[:3]))), rows[:3])
    assert embedder.embed([], dimensions=4).shape == (0, 4)


def test_rerank_gives_a_score_for_each_document():
    case = json.loads((MODELS / "bert_reranker/expected.json").read_text())["cases"][0]
    with unspool.Model(MODELS / "bert_reranker", device="cpu") as model:
        scores = model.rerank(case["query"], TEXTS, truncate=True)
        np.testing.assert_allclose(scores, np.ravel(case["rows"]), atol=1e-5)
        assert np.array_equal(asyncio.run(model.arerank(case["query"], TEXTS, truncate=True)), scores)
        with pytest.raises(unspool.InputError, match="query must be a str"):
            model.rerank(None, TEXTS)
    with pytest.raises(unspool.Error, match="closed"):
        model.rerank("a", ["b"])


@pytest.mark.parametrize(
    ("texts", "options", "cause"),
    [
        (TEXTS, {}, r"texts\[6\]: the text has \d+ tokens, but the limit is 80"),
        (["a", None], {}, r"texts\[1\] must be"),
        (["a", b"b"], {}, r"texts\[1\] must be"),
        (["\ud800"], {}, "UTF-8"),
        (7, {}, "texts must be"),
        ("a", {"dimensions": 0}, "dimensions"),
        ("a", {"truncate": "yes"}, "truncate"),
    ],
)
def test_bad_input_is_named(embedder, texts, options, cause):
    with pytest.raises(unspool.InputError, match=cause):
        embedder.embed(texts, **options)


def test_a_model_does_its_own_task(embedder):
    with pytest.raises(unspool.InputError, match="to embed, not to generate"):
        embedder.generate("a")
    with pytest.raises(TypeError, match="Did you mean 'normalize'"):
        embedder.embed("a", normalise=True)


def test_the_service_embeds(embedder):
    async def ask():
        reply = await unspool.Service(embedder).handle("POST", "/v1/embeddings", b'{"input": "a"}')
        return json.loads(await reply.read())

    assert np.array_equal(np.float32(asyncio.run(ask())["data"][0]["embedding"]), embedder.embed("a"))
