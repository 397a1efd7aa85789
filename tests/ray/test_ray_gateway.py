"""The gateway alone, for what a healthy cluster does not show."""

import asyncio
import json

import pytest
from ray.exceptions import ActorDiedError
from starlette.requests import Request

from unspool.ray import _gateway
from unspool.ray._replica import Head


class Replicas:
    """Stands for the handle, and for its calls. Each gives `outcome`, or for None never ends."""

    def __init__(self, outcome=None):
        self.outcome, self.paths, self.cancelled = outcome, [], False
        self.callers = []

    def options(self, **_):
        return self

    def remote(self, _method, path, _body, caller):
        self.callers.append(caller)
        self.paths.append(path)
        return self

    def cancel(self):
        self.cancelled = True

    async def __anext__(self):
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome or await asyncio.Future()


def get(replicas, path, root="", stalls=False):
    async def receive():
        return await asyncio.Future() if stalls else {"type": "http.request"}

    gateway = _gateway.Gateway(replicas, _gateway.Access([], [], ["key"], 100, 0.01 if stalls else 120))
    headers = [(b"host", b"localhost")] + ([] if path.endswith("/health") else [(b"authorization", b"Bearer key")])
    scope = {
        "type": "http",
        "http_version": "1.1",
        "method": "GET",
        "path": path,
        "root_path": root,
        "headers": headers,
    }
    return asyncio.run(gateway(Request(scope, receive)))


def error_of(response):
    return response.status_code, json.loads(response.body)["error"]["code"]


def test_large_bodies_are_refused_while_too_many_wait():
    size = 100_000
    gateway = _gateway.Gateway(Replicas(), _gateway.Access([], [], [], size, 120))

    def send(method="POST"):
        headers = [(b"host", b"localhost"), (b"content-length", b"%d" % size), (b"content-type", b"application/json")]
        scope = {"type": "http", "http_version": "1.1", "method": method, "path": "/v1/completions", "headers": headers}
        return asyncio.create_task(gateway(Request(scope, asyncio.Future)))

    async def crowd():
        waiting = [send() for _ in range(64)]
        refused = await send()
        assert not any(task.done() for task in waiting)
        waiting[0].cancel()
        await asyncio.wait(waiting[:1])
        admitted, with_get = send(), await send("GET")
        assert not admitted.done()
        return error_of(refused), error_of(with_get)

    assert asyncio.run(crowd()) == ((503, "overloaded"), (413, "body_too_large"))


def ask(access, *headers, client="127.0.0.1", server="127.0.0.1"):
    """The status, and whom the replica was told of."""

    async def receive():
        return {"type": "http.request"}

    replicas = Replicas(Head(200, {}, False, b"{}"))
    scope = {"type": "http", "http_version": "1.1", "method": "GET", "path": "/v1/models"}
    scope |= {"headers": [(b"host", b"localhost"), *headers], "client": (client, 1), "server": (server, 5000)}
    return asyncio.run(_gateway.Gateway(replicas, access)(Request(scope, receive))).status_code, replicas.callers


def test_without_keys_each_address_is_a_client_and_none_can_be_claimed():
    access = _gateway.Access([], [], [], 100, 120)
    claim = (b"x-forwarded-for", b"127.0.0.2")
    answers = [ask(access), ask(access, client="127.0.0.2"), ask(access, claim, client="127.0.0.2"), ask(access)]
    first, second, claimed, again = (callers[0].client for _, callers in answers)
    assert first == again
    assert len({first, second, claimed}) == 3


def test_without_a_key_it_answers_beyond_loopback_only_when_told_to():
    assert ask(_gateway.Access([], [], [], 100, 120), server="192.0.2.7") == (403, [])
    assert ask(_gateway.Access([], [], [], 100, 120), server="::ffff:127.0.0.1")[0] == 200
    assert ask(_gateway.Access([], [], [], 100, 120, no_api_key=True), server="192.0.2.7")[0] == 200
    assert ask(_gateway.Access([], [], ["k"], 100, 120), (b"authorization", b"Bearer k"), server="192.0.2.7")[0] == 200


def test_anthropics_route_gets_refusals_in_its_shape():
    error = json.loads(get(Replicas(), "/v1/messages", stalls=True).body)
    assert (error["type"], error["error"]["code"]) == ("error", "request_timeout")


def test_a_body_that_never_comes():
    assert error_of(get(Replicas(), "/v1/models", stalls=True)) == (408, "request_timeout")


def test_health_does_not_wait_for_ever(monkeypatch):
    monkeypatch.setattr(_gateway, "_HEALTH_SECONDS", 0.01)
    replicas = Replicas()
    assert error_of(get(replicas, "/health")) == (503, "no_replica")
    assert replicas.cancelled == bool(replicas.paths)


def test_a_request_that_kills_replicas_gets_only_two():
    replicas = Replicas(ActorDiedError())
    response = get(replicas, "/v1/models")
    assert (error_of(response), response.headers["retry-after"]) == ((503, "replica_lost"), "1")
    assert len(replicas.paths) == 2


@pytest.mark.parametrize("path", ["/health", "/v1/models"])
def test_under_a_route_prefix(path):
    replicas = Replicas(Head(200, {}, False, b"{}"))
    assert get(replicas, f"/code{path}", root="/code").status_code == 200
    assert replicas.paths == [path]
