"""Many clients at once, of whom some misbehave, disturb neither each other nor the server."""

import json
import random
import re
import resource
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from serving import LLAMA, Server
from transport import (
    AT_REST,
    COMPLETIONS,
    ENDLESS,
    RUNNING,
    SHORT,
    WAITING,
    Wire,
    head,
    post_bytes,
    requests_total,
    text_of,
    wait_for_metrics,
    with_long_context,
)

CLIENTS = 200
ROUNDS = 4
REQUESTS_IN_A_ROUND = 5
BAD = [
    (post_bytes(SHORT | {"top_p": 7}), 400),
    (post_bytes(SHORT | {"prompt": [5] * 300}), 400),
    (post_bytes(SHORT | {"n": 1000}), 400),
    (head(f"POST {COMPLETIONS} HTTP/1.1", "Content-Length: 5000") + b"[" * 5000, 400),
    (head(f"POST {COMPLETIONS} HTTP/1.1", "Content-Length: 999999999"), 413),
    (post_bytes(SHORT, "Origin: https://evil.example"), 403),
    (b"\x00\x01 nonsense\r\n\r\n", 400),
]


def status_field(server: Server, name: str) -> int:
    return int(re.search(rf"^{name}:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text(), re.MULTILINE)[1])


def good_requests() -> list[dict]:
    """Prompts share their starts, so the prefix cache is at work, and there are too many for it to keep."""
    rng = random.Random(0)
    starts = [[rng.randrange(5, 60) for _ in range(150)] for _ in range(12)]
    kinds = [
        {},
        {"temperature": 1, "top_p": 0.9, "n": 2},
        {"temperature": 0.7, "repetition_penalty": 1.3, "stop": ["e"]},
        {"echo": True},
        {"num_beams": 3},
    ]
    return [
        SHORT
        | {"prompt": rng.choice(starts)[: rng.randrange(1, 150)], "max_tokens": rng.randrange(1, 20)}
        | {"seed": seed, "logprobs": 0}
        | kinds[seed % len(kinds)]
        for seed in range(40)
    ]


def outcome(wire: Wire) -> dict:
    """Each choice's text, exact log-probabilities and reason to finish, whether streamed or not."""
    response = wire.response()
    assert response.status == 200, response.text
    choices = {}
    for event in response.events() if "Transfer-Encoding" in response.headers else [response.json()]:
        for piece in event["choices"]:
            text, logprobs, _ = choices.get(piece["index"], ("", [], None))
            new_logprobs = piece["logprobs"]["token_logprobs"] if piece["logprobs"] else []
            choices[piece["index"]] = (text + piece["text"], logprobs + new_logprobs, piece["finish_reason"])
    return choices


def act(server: Server, rng: random.Random, alone: list[tuple[dict, dict]]) -> str:
    request, expected = rng.choice(alone)
    request = request | {"stream": rng.random() < 0.5}
    kind = rng.choice(["good", "good", "good", "bad", "leaves at once", "leaves in the stream", "leaves unfinished"])
    with Wire(server) as wire:
        if kind == "good":
            wire.send(post_bytes(request))
            assert outcome(wire) == expected, json.dumps(request)
        elif kind == "bad":
            data, status = rng.choice(BAD)
            wire.send(data)
            assert wire.response().status == status
        elif kind == "leaves at once":
            wire.send(post_bytes(request))
        elif kind == "leaves in the stream":
            wire.send(post_bytes(request | {"stream": True, "max_tokens": 100}))
            assert wire.file.readline() == b"HTTP/1.1 200 OK\r\n"
        else:
            data = post_bytes(request)
            wire.send(data[: rng.randrange(len(data))])
    return kind


def test_a_soak_changes_no_reply_and_leaks_nothing(serve):
    solitary = serve(LLAMA, "--prefix-cache", "off")
    alone = []
    for request in good_requests():
        with Wire(solitary, post_bytes(request)) as wire:
            alone.append((request, outcome(wire)))
    solitary.stop()

    # ASan holds freed memory back, which would look like a leak.
    server = serve(LLAMA, "--cache-tokens", 1024, "--threads", 2, env={"ASAN_OPTIONS": "quarantine_size_mb=2"})

    def client(seed: int) -> list[str]:
        rng = random.Random(seed)
        return [act(server, rng, alone) for _ in range(REQUESTS_IN_A_ROUND)]

    kinds, kilobytes = Counter(), []
    with ThreadPoolExecutor(CLIENTS) as pool:
        for first in range(0, ROUNDS * CLIENTS, CLIENTS):
            for acts in pool.map(client, range(first, first + CLIENTS)):
                kinds.update(acts)
            metrics = wait_for_metrics(server, AT_REST | {"unspool_connections": 1})
            kilobytes.append(status_field(server, "VmRSS"))

    assert metrics[requests_total(200)] >= kinds["good"] > 1000
    assert metrics[requests_total(499)] > 0
    assert metrics["unspool_cached_tokens_total"] > 0
    assert not [name for name in metrics if 'status="5' in name]
    assert kilobytes[-1] < 1.15 * kilobytes[1], kilobytes


def test_a_thousand_idle_or_waiting_connections_cost_no_threads(serve, tmp_path):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    server = serve(with_long_context(tmp_path), "--max-batch", 1, "--context", 1 << 18)
    text = text_of(server.post(COMPLETIONS, SHORT))
    threads = status_field(server, "Threads")
    with ExitStack() as stack:
        running = stack.enter_context(Wire(server, post_bytes(ENDLESS)))
        wait_for_metrics(server, {RUNNING: 1})
        requests = [b"", post_bytes(SHORT), b"", post_bytes(SHORT | {"stream": True})] * 250
        wires = [stack.enter_context(Wire(server, request)) for request in requests]
        wait_for_metrics(server, {WAITING: 500, "unspool_connections": 1002})
        assert status_field(server, "Threads") == threads
        running.close()
        assert {text_of(wire.response()) for wire in wires[1::2]} == {text}
