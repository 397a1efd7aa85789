"""A client that leaves stops costing, and a server that stops lets its requests finish."""

import http.client
import signal
import socket
import struct
from contextlib import ExitStack, closing

import pytest
from serving import TIMEOUT, Response
from transport import (
    AT_REST,
    COMPLETIONS,
    ENDLESS,
    RUNNING,
    SHORT,
    WAITING,
    Wire,
    error_of,
    head,
    post_bytes,
    requests_total,
    text_of,
    wait_for_metrics,
    with_long_context,
)


@pytest.fixture(scope="module")
def start(serve, tmp_path_factory):
    """Starts a server that runs one sequence at a time."""
    model = with_long_context(tmp_path_factory.mktemp("model"))
    return lambda *flags: serve(model, "--max-batch", 1, "--context", 1 << 18, *flags)


@pytest.fixture(scope="module")
def server(start):
    return start()


def reset(wire: Wire) -> None:
    wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wire.close()


def pipeline_much_and_close(wire: Wire) -> None:
    wire.send(head("GET /health HTTP/1.1") * 20_000)
    wire.close()


@pytest.mark.parametrize("leave", [Wire.close, reset, pipeline_much_and_close])
@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_is_cancelled_queued_or_running(server, stream, leave):
    left = server.metrics().get(requests_total(499), 0)
    request = post_bytes(ENDLESS | {"stream": stream})
    with Wire(server, request) as running:
        wait_for_metrics(server, {RUNNING: 1})
        with Wire(server, request) as queued:
            started = wait_for_metrics(server, {WAITING: 1})["unspool_prompt_tokens_total"]
            leave(queued)
        wait_for_metrics(server, {RUNNING: 1, WAITING: 0, requests_total(499): left + 1})
        leave(running)
    assert wait_for_metrics(server, AT_REST | {requests_total(499): left + 2})["unspool_prompt_tokens_total"] == started


def test_the_engine_stops_within_a_step_of_the_leaving(server):
    left = server.metrics().get(requests_total(499), 0)
    with closing(server.stream(COMPLETIONS, ENDLESS | {"stream": True})) as events:
        next(events)
    noticed = wait_for_metrics(server, {requests_total(499): left + 1})
    # A GPU has two steps in flight.
    assert wait_for_metrics(server, AT_REST)["unspool_steps_total"] - noticed["unspool_steps_total"] <= 2


def test_the_prompt_of_a_client_that_left_stays_cached(server):
    prompt = {"prompt": list(range(10, 60)) * 4}
    with closing(server.stream(COMPLETIONS, ENDLESS | prompt | {"stream": True})) as events:
        next(events)
    before = wait_for_metrics(server, AT_REST)["unspool_cached_tokens_total"]
    assert server.post(COMPLETIONS, SHORT | prompt).status == 200
    assert server.metrics()["unspool_cached_tokens_total"] - before >= 128


def test_a_full_queue_is_a_503_until_a_client_leaves(start):
    server = start("--max-queue", 1)
    with Wire(server, post_bytes(ENDLESS)):
        wait_for_metrics(server, {RUNNING: 1})
        assert server.post(COMPLETIONS, SHORT).status == 503
        assert server.get("/health").status == 200
    wait_for_metrics(server, AT_REST)
    assert server.post(COMPLETIONS, SHORT).status == 200


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_accepting_and_lets_requests_finish(start, number):
    server = start("--drain-timeout", 10 * TIMEOUT)
    text = text_of(server.post(COMPLETIONS, SHORT))
    with Wire(server) as idle, Wire(server, b"GET /health HT") as late, Wire(server, post_bytes(ENDLESS)) as running:
        wait_for_metrics(server, {RUNNING: 1})
        with Wire(server, post_bytes(SHORT)) as whole, Wire(server, post_bytes(SHORT | {"stream": True})) as streamed:
            wait_for_metrics(server, {WAITING: 2})
            server.process.send_signal(number)
            assert idle.is_closed()
            with pytest.raises(ConnectionRefusedError):
                server.socket()
            late.send(b"TP/1.1\r\nHost: localhost\r\n\r\n")
            assert error_of(late.response()) == (503, "shutting_down")
            running.close()
            assert text_of(whole.response()) == text_of(streamed.response()) == text
            assert server.process.wait(TIMEOUT) == 0


def test_at_the_deadline_what_is_left_fails_visibly(start):
    server = start("--drain-timeout", 0.1)
    with closing(server.send("POST", COMPLETIONS, ENDLESS | {"stream": True})) as running:
        stream = running.getresponse()
        with closing(server.send("POST", COMPLETIONS, SHORT)) as queued:
            wait_for_metrics(server, {WAITING: 1})
            server.process.terminate()
            assert error_of(Response.read(queued.getresponse())) == (503, "shutting_down")
        with pytest.raises(http.client.IncompleteRead):
            stream.read()
    assert server.process.wait(TIMEOUT) == 0
    assert server.log.count("503 error=shutting_down") == 2


def test_a_second_signal_ends_it_at_once(start):
    server = start("--drain-timeout", 10 * TIMEOUT)
    with Wire(server, post_bytes(ENDLESS)):
        wait_for_metrics(server, {RUNNING: 1})
        server.process.terminate()
        server.wait_for_log("^stopping")
        server.process.terminate()
        assert server.process.wait(TIMEOUT) == -signal.SIGTERM


def test_queued_bodies_count_against_the_memory_until_they_leave(start):
    server = start("--max-body", 100_000)
    padded = SHORT | {"unknown": " " * 99_000}
    with ExitStack() as stack:
        stack.enter_context(Wire(server, post_bytes(ENDLESS)))
        wait_for_metrics(server, {RUNNING: 1})
        for count in range(1, 65):
            stack.enter_context(Wire(server, post_bytes(padded)))
            wait_for_metrics(server, {WAITING: count})
        assert error_of(server.post(COMPLETIONS, padded)) == (503, "overloaded")
    wait_for_metrics(server, {RUNNING: 0, WAITING: 0})
    assert server.post(COMPLETIONS, padded).status == 200
