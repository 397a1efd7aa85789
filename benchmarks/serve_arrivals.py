#!/usr/bin/env python3
"""Times any server of OpenAI's completions under requests of mixed lengths that arrive at random.

Arrivals are a Poisson process, and do not wait for replies. Lengths are log-normal. Requests are streamed and greedy,
and ask the server to ignore end tokens, as unspool, vLLM, SGLang and llama.cpp can. The same seed sends the same
requests, so restart a server that caches prompts, or change the seed.
"""

import argparse
import asyncio
import json
import math
import random
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from serve_client import Connection, Reply, fetch, parse_with_server_options, positive, print_report, serving
from serve_load import ROUTE, WORDS
from workload import RunFailedError, markdown_table

# Of a length's logarithm: nine lengths in ten lie within a factor of 3.7 of the median.
DEVIATION = 0.8
LONGEST_OVER_MEDIAN = 8


@dataclass(frozen=True)
class Arrival:
    seconds: float
    prompt_tokens: int
    max_tokens: int


@dataclass(frozen=True)
class Outcome:
    """Times are from time.perf_counter()."""

    due: float
    sent: float
    token_times: list[float]
    prompt_tokens: int
    generated: int


def arrivals(sizes: argparse.Namespace, chance: random.Random) -> Iterator[Arrival]:
    def length(median: int) -> int:
        return max(1, round(median * min(chance.lognormvariate(0, DEVIATION), LONGEST_OVER_MEDIAN)))

    seconds = 0.0
    for _ in range(sizes.requests):
        yield Arrival(seconds, length(sizes.prompt_tokens), length(sizes.max_tokens))
        seconds += chance.expovariate(sizes.rate)


def timed_events(reply: Reply) -> Iterator[tuple[float, Any]]:
    """Each event of a stream, with the time at which its line was whole."""
    if not reply.text.rstrip().endswith("[DONE]"):
        raise RunFailedError(f"a stream ended with {reply.text[-200:]!r}")
    unread = b""
    for when, piece in zip(reply.times, reply.pieces, strict=True):
        *lines, unread = (unread + piece).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line.removeprefix(b"data:").strip()) != b"[DONE]":
                yield when, json.loads(data)


def outcome_of(reply: Reply, due: float, max_tokens: int) -> Outcome:
    events = list(timed_events(reply))
    if failures := [event["error"] for _, event in events if "error" in event]:
        raise RunFailedError(f"a stream failed: {failures[0]}")
    usage = next((event["usage"] for _, event in reversed(events) if event.get("usage")), None)
    if usage is None:
        raise RunFailedError("the server did not report its usage")
    if usage["completion_tokens"] != max_tokens:
        raise RunFailedError(f"the server generated {usage['completion_tokens']} tokens, not {max_tokens}")
    # Some servers give the reason for the end in an event of its own.
    times = [when for when, event in events if event.get("choices")][:max_tokens]
    return Outcome(due, reply.sent, times, usage["prompt_tokens"], max_tokens)


def percentiles(seconds: list[float]) -> dict[str, float]:
    """By nearest rank, in milliseconds."""
    ordered = sorted(seconds) or [0]
    return {f"p{rank}": 1000 * ordered[math.ceil(len(ordered) * rank / 100) - 1] for rank in (50, 99)}


def figures_of(outcomes: list[Outcome]) -> dict[str, Any]:
    seconds = max(each.token_times[-1] for each in outcomes) - min(each.due for each in outcomes)
    generated = sum(each.generated for each in outcomes)
    return {
        "requests": len(outcomes),
        "prompt_tokens": sum(each.prompt_tokens for each in outcomes),
        "generated_tokens": generated,
        "events": sum(len(each.token_times) for each in outcomes),
        "seconds": seconds,
        "requests_per_s": len(outcomes) / seconds,
        "tokens_per_s": generated / seconds,
        # From when a request was due, so that a client that falls behind cannot hide a wait.
        "first_token_ms": percentiles([each.token_times[0] - each.due for each in outcomes]),
        "gap_ms": percentiles([after - before for each in outcomes for before, after in pairwise(each.token_times)]),
        "client_delay_ms": percentiles([each.sent - each.due for each in outcomes]),
    }


async def first_generator(url: str) -> str:
    models = json.loads((await fetch(url, "/v1/models")).text)["data"]
    return str(min(models, key=lambda model: model.get("task", "generate") != "generate")["id"])


async def measure(url: str, sizes: argparse.Namespace) -> dict[str, Any]:
    model = sizes.served_name or await first_generator(url)
    takes_text = (await fetch(url, ROUTE, {"model": model, "prompt": "warm", "max_tokens": 2})).status != 400
    chance = random.Random(sizes.seed)
    schedule = list(arrivals(sizes, chance))
    words = [f" {word}" for word in WORDS.split()]

    def body_of(arrival: Arrival) -> dict[str, Any]:
        count = arrival.prompt_tokens
        prompt = "".join(chance.choices(words, k=count)) if takes_text else chance.choices(range(256), k=count)
        body = {"model": model, "prompt": prompt, "max_tokens": arrival.max_tokens, "temperature": 0}
        return body | {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}

    requests = [Connection(url).encode(ROUTE, body_of(arrival)) for arrival in schedule]

    async def send(request: bytes, due: float) -> Reply:
        await asyncio.sleep(due - time.perf_counter())
        with closing(await Connection.open(url)) as connection:
            return await connection.send(request)

    cpu_start = time.process_time()
    start = time.perf_counter() + 0.1
    dues = [start + arrival.seconds for arrival in schedule]
    replies = await asyncio.gather(*map(send, requests, dues))
    cpu_seconds = time.process_time() - cpu_start
    report = figures_of(list(map(outcome_of, replies, dues, (arrival.max_tokens for arrival in schedule))))
    return report | {"client_cpu_share": cpu_seconds / report["seconds"]}


def table(report: dict[str, Any], rate: float) -> str:
    def spread(name: str) -> str:
        return f"{report[name]['p50']:,.1f}, {report[name]['p99']:,.1f}"

    rows = [
        ("Requests a second", "Tokens/s out", "First token, ms: p50, p99", "Gap, ms: p50, p99"),
        (
            f"{report['requests_per_s']:.1f} of {rate:g}",
            f"{report['tokens_per_s']:,.0f}",
            spread("first_token_ms"),
            spread("gap_ms"),
        ),
    ]
    counts = (
        f"{report['prompt_tokens']:,} tokens in, and {report['generated_tokens']:,} out in {report['events']:,} events"
    )
    client = f"The client was {report['client_cpu_share']:.0%} busy, and late by {spread('client_delay_ms')} ms"
    return f"{markdown_table(rows)}\n\n{counts}. {client}."


def positive_rate(word: str) -> float:
    if not (rate := float(word)) > 0:
        raise argparse.ArgumentTypeError(f"must be above 0, not {word}")
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--rate", type=positive_rate, default=20, help="requests a second; inf sends all at once")
    parser.add_argument("--requests", type=positive, default=500, metavar="N", help="in all")
    parser.add_argument(
        "--prompt-tokens", type=positive, default=512, metavar="N", help="the median, at a token a word"
    )
    parser.add_argument("--max-tokens", type=positive, default=128, metavar="N", help="the median")
    parser.add_argument("--seed", type=int, default=0, help="of the arrivals, the lengths and the prompts")
    parser.add_argument("--served-name", help="the requests' model, where it is not the first that the server lists")
    arguments = parse_with_server_options(parser)
    with ExitStack() as stack:
        # Random weights repeat themselves, which would flatter the server.
        flags = arguments.flags + ([] if "--speculate" in arguments.flags else ["--speculate", "off"])
        url = arguments.url or stack.enter_context(serving(arguments.unspool, arguments.model, flags))
        report = asyncio.run(measure(url, arguments))
    print_report(arguments, table(report, arguments.rate), report)


if __name__ == "__main__":
    try:
        main()
    except (RunFailedError, OSError) as error:
        sys.exit(f"error: {error}")
