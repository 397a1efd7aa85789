"""No client shuts out another, or learns what another sent. tests/scheduler counts the waits in steps."""

import http.client
import itertools
import json
from contextlib import ExitStack, closing

import pytest
from serving import LLAMA, TIMEOUT, Response
from transport import (
    AT_REST,
    COMPLETIONS,
    ENDLESS,
    SHORT,
    Wire,
    error_of,
    post_bytes,
    text_of,
    wait_for_metrics,
    with_long_context,
)

ONE_TOKEN = SHORT | {"max_tokens": 1}
SAMPLED = ENDLESS | {"temperature": 1}
LA = {"prompt": "la " * 70, "max_tokens": 1}


def post_from(server, address, body, key=None, path=COMPLETIONS) -> Response:
    connection = http.client.HTTPConnection(server.host, server.port, timeout=TIMEOUT, source_address=(address, 0))
    with closing(server.send("POST", path, body, key and {"Authorization": f"Bearer {key}"}, on=connection)):
        return Response.read(connection.getresponse())


def is_cached(server, address="127.0.0.1", key=None, **fields) -> bool:
    return post_from(server, address, LA | fields, key).json()["usage"]["prompt_tokens_details"]["cached_tokens"] > 0


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    return with_long_context(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def eight_lanes(serve, long_model):
    return serve(long_model, "--max-batch", 8, "--context", 1 << 18)


@pytest.mark.parametrize(
    "large",
    [
        [ENDLESS, SAMPLED | {"n": 8}],
        [SAMPLED | {"prompt": [f"prompt {i}" for i in range(20)], "n": 8}],
        [ENDLESS | {"num_beams": 8}],
        [ENDLESS] * 64,
    ],
    ids=["long and wide", "many prompts", "search", "64 clients"],
)
def test_small_requests_are_answered_while_large_ones_run(eight_lanes, large):
    server = eight_lanes
    text = text_of(server.post(COMPLETIONS, ONE_TOKEN))
    search = text_of(server.post(COMPLETIONS, SHORT | {"num_beams": 2}))
    prompts = sum(len(body["prompt"]) if isinstance(body["prompt"], list) else 1 for body in large)
    with ExitStack() as stack:
        for body in large:
            stack.enter_context(Wire(server, post_bytes(body)))
        wait_for_metrics(server, {"unspool_queued_prompts": prompts})
        assert {text_of(server.post(COMPLETIONS, ONE_TOKEN)) for _ in range(70)} == {text}
        assert text_of(server.post(COMPLETIONS, SHORT | {"num_beams": 2})) == search
        assert server.metrics()["unspool_queued_prompts"] == prompts
    wait_for_metrics(server, AT_REST)


def test_a_client_that_fills_the_queue_leaves_room_for_another(serve, long_model):
    server = serve(long_model, "--max-queue", 8, "--context", 1 << 18)
    with Wire(server, post_bytes(ENDLESS | {"prompt": ["a"] * 8})):
        wait_for_metrics(server, {"unspool_queued_prompts": 8})
        assert error_of(server.post(COMPLETIONS, SHORT)) == (503, "queue_full")
        assert post_from(server, "127.0.0.2", SHORT).status == 200


def test_a_bad_word_that_is_too_long_refuses_all_prompts(eight_lanes):
    response = eight_lanes.post(COMPLETIONS, SHORT | {"prompt": ["Hi"] * 40, "bad_words": ["z" * 100_000]})
    assert (response.status, response.json()["error"]["param"]) == (400, "bad_words")


@pytest.mark.parametrize("is_busy", [False, True])
def test_choices_beyond_the_batch_have_all_that_they_have_within_it(serve, long_model, eight_lanes, is_busy):
    server = serve(long_model, "--max-batch", 2, "--context", 1 << 18)

    def choices(asked, body):
        response = asked.post(COMPLETIONS, body)
        assert response.status == 200, response.text
        messages = response.events() if body["stream"] else [response.json()]
        scores = {}
        for choice in (choice for message in messages for choice in message["choices"]):
            scores.setdefault(choice["index"], []).extend(choice["logprobs"]["token_logprobs"])
        return scores

    with ExitStack() as stack:
        if is_busy:
            stack.enter_context(Wire(server, post_bytes(ENDLESS)))
        prompts = [["one two", "red green", "up down"], "la " * 40]
        for prompt, stream, logprobs, tokens in itertools.product(prompts, [False, True], [0, 2], [0, 1, 16]):
            body = {"prompt": prompt, "echo": True, "logprobs": logprobs, "n": 3, "seed": 1}
            body |= {"stream": stream, "max_tokens": tokens}
            assert choices(server, body) == choices(eight_lanes, body), json.dumps(body)


@pytest.mark.parametrize("shares", [False, True])
def test_without_keys_each_address_and_each_salt_has_its_own_cache(serve, shares):
    server = serve(LLAMA, *["--share-cache"] * shares)
    assert [is_cached(server, "127.0.0.1"), is_cached(server, "127.0.0.2")] == [False, shares]
    assert [is_cached(server, "127.0.0.1"), is_cached(server, "127.0.0.2")] == [True, True]
    assert [is_cached(server, cache_salt=f"team-{team}") for team in (1, 2, 1)] == [False, False, True]


def test_no_salt_or_header_reaches_another_clients_cache(serve):
    server = serve(LLAMA)
    assert not is_cached(server, "127.0.0.11")
    assert not is_cached(server, "127.0.0.1", cache_salt="1")
    response = server.post(COMPLETIONS, LA, {"X-Forwarded-For": "127.0.0.11", "Authorization": "Bearer 127.0.0.11"})
    assert response.json()["usage"]["prompt_tokens_details"]["cached_tokens"] == 0


@pytest.mark.parametrize("salt", [1, ["a"], "s" * 1025])
def test_a_bad_salt_is_refused(eight_lanes, salt):
    response = eight_lanes.post(COMPLETIONS, LA | {"cache_salt": salt})
    assert (response.status, response.json()["error"]["param"]) == (400, "cache_salt")


def test_each_key_has_its_own_cache_from_any_address_and_with_its_copilot_token(serve, tmp_path):
    (tmp_path / "keys").write_text("first-key\nsecond-key\n")
    server = serve(LLAMA, "--api-key-file", tmp_path / "keys")
    first, second = (
        server.get("/copilot_internal/v2/token", {"Authorization": f"token {key}"}).json()["token"]
        for key in ("first-key", "second-key")
    )
    assert not is_cached(server, key="first-key")
    assert is_cached(server, "127.0.0.2", key="first-key")
    assert is_cached(server, key=first)
    assert not is_cached(server, key=second)
    assert is_cached(server, key="second-key")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/engines/codegen/completions", LA),
        ("/infill", {"input_prefix": LA["prompt"], "n_predict": 1}),
        (COMPLETIONS, {"segments": {"prefix": LA["prompt"]}}),
    ],
)
def test_the_editors_routes_keep_clients_and_salts_apart(serve, long_model, path, body):
    server = serve(long_model, "--context", 2048)

    def reuses(address, salt):
        before = server.metrics()["unspool_cached_tokens_total"]
        assert post_from(server, address, body | {"cache_salt": salt}, path=path).status == 200
        return server.metrics()["unspool_cached_tokens_total"] > before

    asked = [("127.0.0.1", "a"), ("127.0.0.2", "a"), ("127.0.0.1", "b"), ("127.0.0.1", "a")]
    assert [reuses(*each) for each in asked] == [False, False, False, True]
