"""The server speaks HTTP/1 as clients and proxies do, and keeps to its limits."""

import json
import os
import resource
import select
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from serving import LLAMA, TIMEOUT
from transport import COMPLETIONS, SHORT, Wire, error_of, head, post_bytes, text_of, wait_for_metrics

MAX_BODY = 100_000
HEALTH = head("GET /health HTTP/1.1")
POST = f"POST {COMPLETIONS} HTTP/1.1"
CHUNKED = head(POST, "Transfer-Encoding: chunked")


@pytest.fixture(scope="module")
def server(serve):
    return serve(LLAMA, "--max-body", MAX_BODY)


@pytest.fixture(scope="module")
def text(server):
    text = text_of(server.post(COMPLETIONS, SHORT))
    assert text
    return text


def chunk(data: bytes, extension: bytes = b"") -> bytes:
    return b"%x%s\r\n%s\r\n" % (len(data), extension, data)


def test_pipelined_requests_are_answered_in_order_on_one_connection(server, text):
    requests = [post_bytes(SHORT | {"stream": True}), HEALTH, b"\r\n" + post_bytes(SHORT), head("GET /no HTTP/1.1")]
    with Wire(server, b"".join(requests) * 3) as wire:
        for _ in range(3):
            assert text_of(wire.response()) == text
            assert wire.response().json()["status"] == "ok"
            assert text_of(wire.response()) == text
            assert wire.response().status == 404
        wire.send(head("GET /health HTTP/1.1", "Connection: close") + HEALTH)
        assert wire.response().headers["Connection"] == "close"
        assert wire.is_closed()


def test_a_request_may_arrive_a_byte_at_a_time(server, text):
    body = json.dumps(SHORT).encode()
    request = CHUNKED + chunk(body[:5], b";name=value") + chunk(body[5:]) + b"0\r\nTrailer-Field: 1\r\n\r\n"
    with Wire(server) as wire:
        for byte in request:
            wire.send(bytes([byte]))
            time.sleep(0.0005)
        assert text_of(wire.response()) == text
        wire.send(request)
        assert text_of(wire.response()) == text


def test_a_client_that_expects_100_continue_is_told_to_send_or_not_to(server, text):
    start, body = post_bytes(SHORT, "Expect: 100-continue").split(b"\r\n\r\n")
    with Wire(server, start + b"\r\n\r\n") as wire:
        assert wire.file.readline() + wire.file.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        wire.send(body)
        assert text_of(wire.response()) == text
        wire.send(head(POST, "Expect: 100-continue", f"Content-Length: {MAX_BODY + 1}"))
        assert wire.file.readline().startswith(b"HTTP/1.1 413 ")


@pytest.mark.parametrize("path", ["/", "/health", "/v1/models", "/no"])
def test_head_is_get_without_the_body(server, path):
    with Wire(server, head(f"HEAD {path} HTTP/1.1") + head(f"GET {path} HTTP/1.1")) as wire:
        first, second = wire.response("HEAD"), wire.response()
    assert (first.status, int(first.headers["Content-Length"])) == (second.status, len(second.body))


def test_http_1_0_gets_no_chunks_and_needs_no_host(server, text):
    with Wire(server, post_bytes(SHORT | {"stream": True}, "Connection: keep-alive", version="1.0")) as wire:
        response = wire.response()
    assert "Transfer-Encoding" not in response.headers
    assert text_of(response) == text
    with Wire(server, b"GET /health HTTP/1.0\r\nConnection: keep-alive\r\n\r\nGET /health HTTP/1.0\r\n\r\n") as wire:
        assert [wire.response().headers["Connection"] for _ in range(2)] == ["keep-alive", "close"]
        assert wire.is_closed()


@pytest.mark.parametrize("target", ["/health?probe=1", "http://localhost:1/health", "HTTP://127.0.0.1/health?a=/b"])
def test_a_target_may_have_a_query_and_a_host(server, target):
    with Wire(server, head(f"GET {target} HTTP/1.1")) as wire:
        assert wire.response().json()["status"] == "ok"


BAD_HTTP = {
    "tls": (b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03\r\n\r\n", 400),
    "http 2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
    "no host": (b"GET /health HTTP/1.1\r\n\r\n", 400),
    "two hosts": (head("GET /health HTTP/1.1", "Host: localhost"), 400),
    "space before colon": (head(POST, "Content-Length : 2") + b"{}", 400),
    "two lengths": (head(POST, "Content-Length: 2", "Content-Length: 3") + b"{} ", 400),
    "negative length": (head(POST, "Content-Length: -1"), 400),
    "length over 64 bits": (head(POST, f"Content-Length: {1 << 64}"), 400),
    "length and chunks": (head(POST, "Content-Length: 5", "Transfer-Encoding: chunked") + b"0\r\n\r\n", 400),
    "chunks and length": (head(POST, "Transfer-Encoding: chunked", "Content-Length: 5") + b"0\r\n\r\n", 400),
    "unknown transfer coding": (head(POST, "Transfer-Encoding: gzip"), 400),
    "bad chunk size": (CHUNKED + b"xyz\r\n", 400),
    "compressed": (head(POST, "Content-Encoding: gzip", "Content-Length: 2") + b"{}", 415),
    "unknown expectation": (head(POST, "Expect: much", "Content-Length: 2"), 417),
    "long target": (head(f"GET /{'a' * 40_000} HTTP/1.1"), 431),
    "long header": (head("GET /health HTTP/1.1", "Cookie: " + "a" * 70_000), 431),
    "many headers": (head("GET /health HTTP/1.1", *["A: b"] * 10_000), 431),
    "long chunk extension": (CHUNKED + chunk(b"{}", b";" + b"a" * 70_000), 431),
    "long trailer": (CHUNKED + b"0\r\nA: " + b"a" * 70_000 + b"\r\n\r\n", 431),
    "huge length": (head(POST, f"Content-Length: {1 << 62}"), 413),
    "long body": (head(POST, "Content-Length: 8000000") + b" " * 8_000_000, 413),
    "many chunks": (CHUNKED + chunk(b" " * 1000) * 101, 413),
    "huge chunk": (CHUNKED + b"fffffffffffffff\r\n" + b" " * 2 * MAX_BODY, 413),
}


@pytest.mark.parametrize("name", BAD_HTTP)
def test_bad_http_is_refused_and_nothing_after_it_is_taken_for_a_request(server, name):
    request, status = BAD_HTTP[name]
    with Wire(server, request + HEALTH) as wire:
        response = wire.response()
        assert (response.status, response.headers["Connection"]) == (status, "close")
        assert response.json()["error"]["message"]
        assert wire.is_closed()


def test_a_body_and_a_head_may_be_exactly_as_long_as_their_limits(server, text):
    body = json.dumps(SHORT).encode()
    assert text_of(server.post(COMPLETIONS, body.ljust(MAX_BODY))) == text
    assert error_of(server.post(COMPLETIONS, body.ljust(MAX_BODY + 1))) == (413, "body_too_large")
    filler = 32768 - len(head("GET /health HTTP/1.1", "A: "))
    for extra, status in [(0, 200), (1, 431)]:
        with Wire(server, head("GET /health HTTP/1.1", "A: " + "a" * (filler + extra))) as wire:
            assert wire.response().status == status


def test_unfinished_bodies_cannot_fill_the_memory_or_keep_small_requests_out(serve, text):
    server = serve(LLAMA, "--max-body", MAX_BODY)
    large = json.dumps(SHORT).encode().ljust(MAX_BODY)
    with ExitStack() as stack:
        for _ in range(70):
            stack.enter_context(Wire(server, head(POST, f"Content-Length: {MAX_BODY}") + large[:-1]))
        server.wait_for_log("503 error=overloaded")
        assert text_of(server.post(COMPLETIONS, SHORT)) == text
    wait_for_metrics(server, {"unspool_connections": 1})
    assert text_of(server.post(COMPLETIONS, large)) == text


@pytest.mark.parametrize("start", [b"GET /health HTTP/1.1\r\nA: ", head(POST, "Content-Length: 1000000")])
def test_a_slow_sender_gets_408_although_it_never_pauses(serve, start):
    server = serve(LLAMA, "--client-timeout", 0.3)
    with Wire(server, start) as wire:
        for _ in range(1000):
            if select.select([wire.socket], [], [], 0.02)[0]:
                break
            wire.send(b"a")
        else:
            pytest.fail("the server is still waiting")
        assert error_of(wire.response()) == (408, "request_timeout")


def test_an_idle_connection_is_closed_without_a_word(serve):
    server = serve(LLAMA, "--idle-timeout", 0.2)
    with Wire(server) as silent:
        assert silent.is_closed()


def test_a_client_that_does_not_read_is_dropped(serve):
    server = serve(LLAMA, "--client-timeout", 0.3)
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        client.connect((server.host, server.port))
        client.sendall(head("GET /page.js HTTP/1.1") * 1400)
        server.wait_for_log("499 error=slow_reader")
    assert server.get("/health").status == 200


def test_a_reply_larger_than_the_sockets_buffers_arrives_whole(server):
    request = SHORT | {"prompt": ["a", "b"], "n": 16, "max_tokens": 200, "logprobs": 20, "temperature": 1, "seed": 1}
    request["ignore_eos"] = True
    generated = "unspool_generated_tokens_total"
    when_streamed = server.metrics()[generated] + 32 * 200
    with Wire(server, post_bytes(request | {"stream": True}) + post_bytes(request)) as wire:
        deadline = time.monotonic() + TIMEOUT
        while server.metrics()[generated] < when_streamed:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        streamed, whole = wire.response(), wire.response()
    assert len(streamed.body) + len(whole.body) > 5_000_000
    texts = [""] * 32
    for event in streamed.events():
        for choice in event["choices"]:
            texts[choice["index"]] += choice["text"]
    assert texts == [choice["text"] for choice in whole.json()["choices"]]


def test_connections_over_the_limit_get_503_until_one_leaves(serve):
    server = serve(LLAMA, "--max-connections", 2)
    with Wire(server, HEALTH) as first, Wire(server, HEALTH) as second:
        assert first.response().status == second.response().status == 200
        response = server.post(COMPLETIONS, SHORT)
        assert error_of(response) == (503, "too_many_connections")
        assert response.headers["Retry-After"] == "1"
        second.socket.shutdown(socket.SHUT_WR)
        assert second.is_closed()
        assert server.post(COMPLETIONS, SHORT).status == 200


def limit_files(soft: int, hard: int):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_the_limit_on_descriptors_is_raised_and_bounds_the_connections(serve):
    server = serve(LLAMA, preexec_fn=limit_files(256, 500))
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (500, 500)
    assert "room for 372 connections" in server.log


def test_without_descriptors_it_waits_and_then_goes_on(serve, unspool_bin):
    if b"__ubsan_" in (unspool_bin / "unspool").read_bytes():
        pytest.skip("optional: UBSan needs a descriptor to check a type, and without one reports a false fault")
    server = serve(LLAMA)
    pid = server.process.pid

    def cpu_seconds():
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    _, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, hard))
    with Wire(server, HEALTH) as wire:
        server.wait_for_log("cannot accept a connection: Too many open files")
        before = cpu_seconds()
        time.sleep(0.6)
        spent = cpu_seconds() - before
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (hard, hard))
        assert wire.response().status == 200
    assert spent < 0.15
    assert server.log.count("cannot accept") == 1
