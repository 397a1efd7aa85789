"""Embeddings, reranking, and several models in one server."""

import base64
import json
from array import array
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import DEVICE, LLAMA, TINY, Server

MODELS = TINY.parent / "pooling"
BERT, RERANKER = MODELS / "bert", MODELS / "bert_reranker"
TOLERANCE = 1e-5 if DEVICE == "cpu" else 2e-2
EXPECTED = json.loads((BERT / "expected.json").read_text())
TEXTS = EXPECTED["texts"]
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "chat"
    folder.mkdir()
    for file in LLAMA.iterdir():
        (folder / file.name).symlink_to(file)
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    return folder


@pytest.fixture(scope="module")
def server(serve, chat_model) -> Server:
    return serve(BERT, LLAMA, chat_model, RERANKER, MODELS / "qwen3")


def error_of(response, status: int) -> str:
    assert response.status == status, response.text
    return response.json()["error"]["message"]


def test_both_encodings_give_the_vectors_of_sentence_transformers(server):
    request = {"model": "bert", "input": TEXTS, "truncate": True}
    floats = server.post("/v1/embeddings", request).json()
    packed = server.post("/v1/embeddings", request | {"encoding_format": "base64"}).json()
    assert (floats["object"], floats["model"]) == ("list", "bert")
    assert [item["index"] for item in floats["data"]] == list(range(7))
    assert ["truncated_tokens" in item for item in floats["data"]] == [False] * 6 + [True]
    for item, other, row in zip(floats["data"], packed["data"], EXPECTED["cases"][0]["rows"], strict=True):
        assert item["embedding"] == pytest.approx(row, abs=TOLERANCE)
        assert array("f", item["embedding"]).tobytes() == base64.b64decode(other["embedding"], validate=True)


def test_token_ids_give_what_their_text_gives(server):
    ids = server.post("/tokenize", {"model": "bert", "prompt": TEXTS[0]}).json()["tokens"]
    replies = [server.post("/v1/embeddings", {"input": each}).json() for each in (TEXTS[0], ids, [ids])]
    assert replies[0] == replies[1] == replies[2]
    assert replies[0]["usage"] == {"prompt_tokens": len(ids), "total_tokens": len(ids)}


def test_documents_come_best_first(server):
    case = json.loads((RERANKER / "expected.json").read_text())["cases"][0]
    best = sorted(range(7), key=lambda index: -case["rows"][index][0])
    request = {"query": case["query"], "documents": TEXTS, "truncate_prompt_tokens": -1}
    reply = server.post("/v1/rerank", request).json()
    scores = [result["relevance_score"] for result in reply["results"]]
    assert scores == pytest.approx([case["rows"][index][0] for index in best], abs=TOLERANCE)
    assert scores == sorted(scores, reverse=True) and reply["data"] == reply["results"]
    request |= {"documents": [{"text": text} for text in TEXTS], "top_n": 2, "return_documents": True}
    top = server.post("/v1/rerank", request).json()["results"]
    assert top == [result | {"document": {"text": TEXTS[result["index"]]}} for result in reply["results"][:2]]
    assert server.post("/v1/rerank", {"query": "a", "documents": []}).json()["results"] == []


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("/v1/embeddings", {"input": TEXTS}, "input[6]: the text has"),
        ("/v1/embeddings", {}, "input is missing"),
        ("/v1/embeddings", {"input": []}, "input is empty"),
        ("/tokenize", {"prompt": "a"}, "needs a model, such as llama or chat"),
        ("/detokenize", {"tokens": [1]}, "needs a model"),
        ("/v1/embeddings", {"input": ["a"] * 2049}, "2048 texts"),
        ("/v1/embeddings", {"input": [-1]}, "the token -1"),
        ("/v1/embeddings", {"input": "a", "dimensions": 17}, "dimensions"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "int8"}, "encoding_format"),
        ("/v1/rerank", {"query": "a", "documents": TEXTS}, "documents[6]: the query and the document"),
        ("/v1/rerank", {"documents": ["a"]}, "query is missing"),
        ("/v1/rerank", {"query": "a", "documents": [1]}, "documents must be"),
        ("/v1/rerank", {"query": "a", "documents": ["a"], "top_n": -1}, "top_n"),
        (
            "/v1/completions",
            {"model": "bert", "prompt": "a"},
            "answers at /v1/embeddings; for /v1/completions, use llama",
        ),
        ("/v1/messages", {"model": "bert_reranker", "messages": HELLO, "max_tokens": 1}, "answers at /v1/rerank"),
        ("/v1/embeddings", {"model": "llama", "input": "a"}, "answers at /v1/completions"),
    ],
)
def test_a_bad_request_is_a_400_that_names_the_cause(server, route, body, cause):
    assert cause in error_of(server.post(route, body), 400)


def test_the_name_chooses_and_otherwise_the_first_model_that_suits(server):
    def answerer(route, **body):
        return server.post(route, body | {"max_tokens": 1}).json()["model"]

    assert answerer("/v1/completions", prompt="a") == "llama"
    assert answerer("/v1/completions", prompt="a", model="chat") == "chat"
    assert answerer("/v1/engines/codex/completions", prompt="a") == "llama"
    assert answerer("/v1/engines/chat/completions", prompt="a") == "chat"
    assert answerer("/v1/chat/completions", messages=HELLO) == "chat"
    assert answerer("/v1/embeddings", input="a") == "bert"
    assert answerer("/v1/embeddings", input="a", model="qwen3") == "qwen3"
    assert "bert, llama, chat" in error_of(server.post("/v1/embeddings", {"model": "other", "input": "a"}), 404)


def test_each_model_is_named(server):
    tasks = {"bert": "embed", "llama": "generate", "chat": "generate", "bert_reranker": "rerank", "qwen3": "embed"}
    health = server.get("/health").json()
    assert (health["model"], health["chat_model"]) == ("llama", "chat")
    assert {model["model"]: model["task"] for model in health["models"]} == tasks
    assert {model["id"]: model["task"] for model in server.get("/v1/models").json()["data"]} == tasks
    assert server.get("/v1/models/qwen3").json()["max_model_len"] == 72
    before = server.metrics()
    tokens = server.post("/v1/embeddings", {"input": "a b"}).json()["usage"]["prompt_tokens"]
    grown = {name: value - before.get(name, 0) for name, value in server.metrics().items() if "prompt_tokens" in name}
    assert grown == {f'unspool_prompt_tokens_total{{model="{name}"}}': tokens * (name == "bert") for name in tasks}
    assert before['unspool_model_info{model="qwen3",task="embed"}'] == 1


def test_mixed_calls_at_once_give_what_each_gives_alone(server):
    calls = [
        ("/v1/embeddings", {"input": TEXTS[:6] * 20}, "data"),
        ("/v1/embeddings", {"input": TEXTS[0], "model": "qwen3"}, "data"),
        ("/v1/rerank", {"query": "a", "documents": TEXTS[:3]}, "results"),
        ("/v1/completions", {"prompt": "a", "temperature": 0, "logprobs": 1}, "choices"),
    ]

    def answer(call):
        return server.post(*call[:2]).json()[call[2]]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answer, calls * 4)) == list(map(answer, calls)) * 4
    assert server.metrics()['unspool_queued_prompts{model="bert"}'] == 0


def test_a_single_model_answers_to_any_name_but_only_on_its_routes(serve):
    alone = serve(BERT, "--truncate", "--model-name", 'a"b\\c')
    assert "truncated_tokens" in alone.post("/v1/embeddings", {"model": "other", "input": TEXTS[6]}).json()["data"][0]
    assert "limit is 80" in error_of(alone.post("/v1/embeddings", {"input": TEXTS[6], "truncate": False}), 400)
    assert "/v1/embeddings" in error_of(alone.post("/v1/chat/completions", {"messages": HELLO}), 400)
    assert alone.metrics()[r'unspool_model_info{model="a\"b\\c",task="embed"}'] == 1


def test_the_flags_for_cutting_reach_the_texts(serve):
    server = serve(BERT, LLAMA, "--max-prompt-tokens", "5", "--truncate")
    assert server.post("/v1/embeddings", {"input": "a b c d e f g h"}).json()["usage"]["prompt_tokens"] == 5
    assert server.post("/tokenize", {"prompt": "a"}).status == 200


def test_names_are_given_in_order_and_must_differ(serve):
    named = serve(BERT, BERT, "--model-name", "one", "--model-name", "two", "--context", 90)
    assert [(model["id"], model["max_model_len"]) for model in named.get("/v1/models").json()["data"]] == [
        ("one", 80),
        ("two", 80),
    ]
    for flags, cause in [([], "two models are named bert"), (["--model-name", "one"], "once for each")]:
        with pytest.raises(AssertionError, match=cause):
            serve(BERT, BERT, *flags)
