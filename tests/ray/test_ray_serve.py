"""The API on a cluster, through its port."""

import contextlib
import functools
import http.client
import io
import itertools
import json
import os
import select
import socket
import time
from unittest import mock

import pytest
import ray
import ray.serve

import unspool
import unspool.ray

PATIENCE = 120
KEY = {"Authorization": "Bearer a-long-secret"}
ORIGIN = "https://ide.example.com"
# A replica runs one sequence at a time, so nothing gets past this one unless it is cancelled.
ENDLESS = {"prompt": "a", "max_tokens": 1_000_000, "ignore_eos": True}
SHORT = {"prompt": "def mean(xs):", "max_tokens": 12, "temperature": 0.8, "seed": 3}
OPTIONS = {
    "api_key": ["a-long-secret", "second-key"],
    "engine": {"threads": 1, "max_batch": 1},
    "allow_origins": [ORIGIN],
    "max_body_bytes": 4096,
    "max_requests": 2,
    "max_queue": 1,
}


class Client:
    def __init__(self, port, printed):
        self.port = port
        self.printed = printed

    def send(self, body=None, path="/v1/completions", headers=KEY, method=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        return connection

    def ask(self, *arguments, **options):
        with contextlib.closing(self.send(*arguments, **options)) as connection:
            reply = connection.getresponse()
            reply.body = reply.read()
        reply.json = json.loads(reply.body) if reply.body.startswith(b"{") else None
        reply.replica = reply.headers["x-unspool-replica"]
        return reply

    def replica_of(self, user):
        return self.ask(SHORT | {"user": user}).replica


def actor_of(replica):
    return ray.get_actor(f"SERVE_REPLICA::unspool#Replica#{replica}", namespace="serve")


def wait_until(condition):
    """Each try is a round trip to the cluster."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline


def wait_for_load(replica, requests):
    actor = actor_of(replica)
    wait_until(lambda: ray.get(actor.get_num_ongoing_requests.remote()) == requests)


def events_in(body):
    return [event.removeprefix(b"data: ") for event in body.split(b"\n\n") if event]


@pytest.fixture(scope="module")
def client(cluster, examples):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    printed = io.StringIO()
    deploy = unspool.ray.serve

    def serve(model, **given):
        return deploy(model, port=port, **given | OPTIONS)

    try:
        with mock.patch.object(unspool.ray, "serve", serve), mock.patch.dict(os.environ, no_proxy="*"):
            exec(examples["serve"], {"print": functools.partial(print, file=printed)})
        yield Client(port, printed.getvalue())
    finally:
        ray.serve.shutdown()


@pytest.fixture(scope="module")
def expected(tiny):
    with unspool.Model(tiny, device="cpu", threads=1, context=64) as model:
        return model.generate(SHORT)


def test_the_manuals_server(client):
    assert client.printed.endswith("\n")
    assert client.ask(path="/health", headers={}).json["status"] == "ok"
    assert client.ask(path="/v1/models").json["data"][0]["id"] == "tiny"
    assert client.ask(path="/", headers={}).headers["content-type"].startswith("text/html")


def test_replies_are_those_of_one_process(client, expected):
    assert client.ask(SHORT).json["choices"][0]["token_ids"] == expected.token_ids
    reply = client.ask(SHORT | {"stream": True})
    *events, last = events_in(reply.body)
    assert (reply.headers["content-type"], last) == ("text/event-stream", b"[DONE]")
    assert "".join(json.loads(event)["choices"][0]["text"] for event in events) == expected.text


@pytest.mark.parametrize("by", ["user", "header", "prompt"])
def test_a_user_finds_their_prefix(client, by):
    def ask(user, turn):
        prompt = [1 + ["user", "header", "prompt"].index(by), 1 + user, *range(1, 255), *[7] * turn]
        body = {"prompt": prompt, "max_tokens": 1} | ({"user": f"u{user}"} if by == "user" else {})
        reply = client.ask(body, headers=KEY | ({"X-Session-Id": f"s{user}"} if by == "header" else {}))
        return reply.replica, reply.json["usage"]["prompt_tokens_details"]["cached_tokens"]

    # By chance, all 24 would meet one replica, or each find its own again, once in millions of runs.
    first = [ask(user, 1) for user in range(24)]
    second = [ask(user, 2) for user in range(24)]
    assert len({replica for replica, _ in first}) == 2
    assert max(cached for _, cached in first) <= 1
    assert min(cached for _, cached in second) >= 256


@pytest.mark.parametrize(
    ("request_", "status", "code"),
    [
        ({"headers": {}}, 401, "invalid_api_key"),
        ({"headers": {"Authorization": "Bearer wrong"}}, 401, "invalid_api_key"),
        ({"headers": KEY | {"Host": "rebound.example.com"}}, 403, "forbidden_host"),
        ({"headers": KEY | {"Origin": "https://other.example.com"}}, 403, "forbidden_origin"),
        ({"headers": KEY | {"Sec-Fetch-Site": "cross-site"}}, 403, "forbidden_origin"),
        ({"headers": KEY | {"Content-Length": "4097"}, "body": b""}, 413, "body_too_large"),
        ({"headers": KEY | {"Transfer-Encoding": "chunked"}, "body": b"1001\r\n" + b" " * 4097}, 413, "body_too_large"),
        ({"body": b" " * 4096}, 400, "invalid_request"),
        ({"body": SHORT | {"top_p": 2}}, 400, "invalid_value"),
        ({"path": "/nowhere"}, 404, "not_found"),
        ({"method": "PUT"}, 405, "method_not_allowed"),
    ],
)
def test_refusals(client, request_, status, code):
    reply = client.ask(**{"body": SHORT} | request_)
    assert (reply.status, reply.json["error"]["code"]) == (status, code)


def test_an_allowed_origin_gets_cors_headers(client):
    preflight = client.ask(method="OPTIONS", headers={"Origin": ORIGIN, "Access-Control-Request-Method": "POST"})
    reply = client.ask(SHORT, headers=KEY | {"Origin": ORIGIN})
    assert (preflight.status, reply.status) == (204, 200)
    assert preflight.headers["access-control-allow-origin"] == reply.headers["access-control-allow-origin"] == ORIGIN


def test_copilots_token_works_in_place_of_the_key(client):
    token = client.ask(path="/copilot_internal/v2/token").json["token"]
    assert "secret" not in token
    assert client.ask(SHORT, headers={"Authorization": f"Bearer {token}"}).status == 200


def test_cached_prompts_belong_to_a_key_and_a_salt(client):
    def cached(key, **fields):
        reply = client.ask(SHORT | {"prompt": "la " * 70} | fields, headers={"Authorization": f"Bearer {key}"})
        return reply.json["usage"]["prompt_tokens_details"]["cached_tokens"] > 0

    for is_again in (False, True):
        found = [cached("a-long-secret"), cached("second-key"), cached("second-key", cache_salt="team")]
        assert found == [is_again] * 3


def test_another_address_than_serves_is_refused_and_so_is_an_open_one(client, tiny, monkeypatch):
    monkeypatch.delenv("UNSPOOL_API_KEY", raising=False)
    with pytest.raises(unspool.InputError, match=r"anyone who can reach 0\.0\.0\.0.*api_key.*no_api_key"):
        unspool.ray.serve(tiny, host="0.0.0.0", port=client.port)
    with pytest.raises(unspool.InputError, match=f"already listens on 127.0.0.1, port {client.port}"):
        unspool.ray.serve(tiny, host="0.0.0.0", port=client.port, no_api_key=True)


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_cancels_its_request(client, stream):
    replica = client.replica_of("leaves")
    wait_for_load(replica, 0)
    with contextlib.closing(client.send(ENDLESS | {"user": "leaves", "stream": stream})) as connection:
        wait_for_load(replica, 1)
        if stream:
            assert connection.getresponse().readline().startswith(b"data: {")
    wait_for_load(replica, 0)
    assert client.replica_of("leaves") == replica


def test_a_full_replica_passes_requests_on_and_a_full_queue_refuses_them(client):
    own = client.replica_of("busy")
    other = next(replica for n in itertools.count() if (replica := client.replica_of(f"u{n}")) != own)
    with contextlib.ExitStack() as stack:

        def send():
            return stack.enter_context(contextlib.closing(client.send(ENDLESS | {"user": "busy"})))

        for replica in (own, other):
            wait_for_load(replica, 0)
        for replica, load in itertools.product((own, other), (1, 2)):
            send()
            wait_for_load(replica, load)
        waiting = {connection.sock: connection for connection in (send(), send())}
        (answered, *_), _, _ = select.select(list(waiting), [], [], PATIENCE)
        reply = waiting[answered].getresponse()
        assert (reply.status, json.load(reply)["error"]["code"]) == (503, "queue_full")
    for replica in (own, other):
        wait_for_load(replica, 0)


def test_the_service_survives_a_replicas_death(client, expected):
    doomed = client.replica_of("unlucky")
    wait_for_load(doomed, 0)
    with contextlib.closing(client.send(ENDLESS | {"user": "unlucky", "stream": True})) as streaming:
        stream = streaming.getresponse()
        with contextlib.closing(client.send(SHORT | {"user": "unlucky"})) as behind_it:
            wait_for_load(doomed, 2)
            ray.kill(actor_of(doomed))
            retried = behind_it.getresponse()
            assert json.load(retried)["choices"][0]["token_ids"] == expected.token_ids
        assert json.loads(events_in(stream.read())[-1])["error"]["code"] == "replica_lost"

    seen, users = {retried.headers["x-unspool-replica"]}, itertools.count()

    def a_new_replica_answers():
        reply = client.ask(SHORT | {"user": f"u{next(users)}"})
        assert reply.status == 200
        seen.add(reply.replica)
        return len(seen) == 2

    wait_until(a_new_replica_answers)
    assert doomed not in seen
