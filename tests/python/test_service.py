"""The server's routes through `Service`, called directly and over ASGI."""

import asyncio
import json

import pytest
from python_api import FOREVER, LLAMA, SMALL, load_of, run, unspool, wait_for

ROUTE = "/v1/completions"
BODY = {"prompt": "the License", "max_tokens": 12, "temperature": 0}


async def call(service, method, target, body=None):
    reply = await service.handle(method, target, b"" if body is None else json.dumps(body).encode())
    return reply, await reply.read()


async def over_asgi(service, method, path, pieces, leave=None, **scope):
    incoming = [{"type": "http.request", "body": piece, "more_body": True} for piece in pieces]
    incoming.append({"type": "http.request"})
    sent = []

    async def receive():
        if incoming:
            return incoming.pop(0)
        while not (leave and leave()):
            await asyncio.sleep(0.002)
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    await service({"type": "http", "method": method, "path": path, **scope}, receive, send)
    return sent


@pytest.mark.parametrize("padding", [0, 20_000], ids=["short", "long"])
def test_a_completion_has_the_models_text(model, padding):
    reply, body = run(call(unspool.Service(model), "POST", ROUTE, BODY | {"user": "u" * padding}))
    assert (reply.status, reply.streamed, reply.headers["content-length"]) == (200, False, str(len(body)))
    assert json.loads(body)["model"] == "llama"
    assert json.loads(body)["choices"][0]["text"] == model.generate(**BODY).text


@pytest.mark.parametrize("share_cache", [False, True])
def test_each_address_has_its_own_cached_prompts(model, share_cache):
    service = unspool.Service(model, share_cache=share_cache)
    body = json.dumps(BODY | {"prompt": [7] * 70, "cache_salt": str(share_cache)}).encode()

    def cached(address):
        sent = run(over_asgi(service, "POST", ROUTE, [body], client=(address, 1)))
        return json.loads(sent[1]["body"])["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached("127.0.0.1"), cached("127.0.0.2"), cached("127.0.0.1")] == [0, 64 * share_cache, 64]


def test_a_stream_has_the_same_text(model):
    reply, body = run(call(unspool.Service(model), "POST", ROUTE, BODY | {"stream": True}))
    *events, end, _ = [event.removeprefix(b"data: ") for event in body.split(b"\n\n")]
    assert (reply.streamed, end) == (True, b"[DONE]")
    assert reply.content_type.startswith("text/event-stream")
    assert "".join(json.loads(event)["choices"][0]["text"] for event in events) == model.generate(**BODY).text


def test_options_apply_and_bad_calls_get_replies(model):
    service = unspool.Service(model, name="mine", max_choices=2, max_tokens=3, ignore_eos=True)
    answer = json.loads(run(call(service, "POST", ROUTE, {"prompt": "a"}))[1])
    assert (answer["model"], answer["usage"]["completion_tokens"]) == ("mine", 3)
    reply, body = run(call(service, "POST", ROUTE, {"prompt": "a", "n": 3}))
    assert (reply.status, json.loads(body)["error"]["param"]) == (400, "n")
    reply, _ = run(call(service, "GET", ROUTE))
    assert reply.status == 405
    assert "POST" in reply.headers["allow"]
    with pytest.raises(ValueError, match="max_queue"):
        unspool.Service(model, max_queue=0)


def test_a_reply_keeps_its_model(model):
    async def orphan():
        body = json.dumps(BODY | {"stream": True}).encode()
        reply = await unspool.Service(unspool.Model(LLAMA, **SMALL)).handle("POST", ROUTE, body)
        return await reply.read()

    assert run(orphan()).endswith(b"[DONE]\n\n")


def test_closing_a_reply_or_its_model_releases_the_reader(endless):
    async def readers():
        body = json.dumps({"prompt": [1], "stream": True, **FOREVER}).encode()
        service = unspool.Service(endless)
        replies = [await service.handle("POST", ROUTE, body) for _ in range(2)]
        first, second = (asyncio.create_task(reply.read()) for reply in replies)
        await asyncio.sleep(0)
        assert service.queued == 2
        replies[0].close()
        assert b"[DONE]" not in await first
        wait_for(lambda: load_of(endless) == service.queued == 1)
        endless.close()
        with pytest.raises(unspool.Error, match="closed"):
            await second

    run(readers())


def test_asgi_joins_the_body_under_a_mount_and_limits_it(model):
    service = unspool.Service(model, max_body_bytes=100)
    body = json.dumps(BODY).encode()
    head, *pieces = run(over_asgi(service, "POST", "/llm" + ROUTE, [body[:9], body[9:]], root_path="/llm"))
    assert head["status"] == 200
    assert not pieces[-1].get("more_body")
    assert json.loads(b"".join(piece["body"] for piece in pieces))["choices"][0]["text"] == model.generate(**BODY).text
    head, refusal = run(over_asgi(service, "POST", ROUTE, [body, body]))
    assert (head["status"], json.loads(refusal["body"])["error"]["code"]) == (413, "body_too_large")
    _, refusal = run(over_asgi(service, "POST", "/v1/messages", [body, body]))
    assert json.loads(refusal["body"])["error"]["type"] == "request_too_large"
    head, end = run(over_asgi(service, "HEAD", "/v1/models", []))
    assert (head["status"], end["body"]) == (200, b"")


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels(endless, stream):
    async def leave():
        body = json.dumps({"prompt": [1], "stream": stream, **FOREVER}).encode()
        await over_asgi(unspool.Service(endless), "POST", ROUTE, [body], lambda: endless.stats().generated_tokens > 3)
        wait_for(lambda: load_of(endless) == 0)

    run(leave())


def test_a_closed_reply_has_no_more_body(model):
    async def close_and_read():
        reply = await unspool.Service(model).handle("POST", ROUTE, json.dumps(BODY).encode())
        reply.close()
        return await reply.read()

    assert run(close_and_read()) == b""
