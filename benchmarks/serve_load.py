#!/usr/bin/env python3
"""Times `unspool serve` through HTTP: many clients, the first token with and without the cache, and one stream.

Every request is streamed and greedy, and ignores end tokens. Each figure is a median over the runs after a warm-up. The
run fails unless the server reports exactly the prompt, cached and generated tokens that the figure stands for.
"""

import argparse
import asyncio
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from serve_client import (
    Connection,
    Reply,
    describe_server,
    fetch,
    parse_with_server_options,
    positive,
    print_report,
    serving,
)
from workload import RunFailedError, json_from, markdown_table

ROUTE = "/v1/completions"
WORDS = "the of and in or an if else for while return class import from self value index result string function"

Figures = dict[str, float]


@dataclass(frozen=True)
class Prompts:
    """Makes prompts of an exact length that no server has seen: from words of one token each, or else from ids."""

    words: list[str]
    # What the tokenizer adds to every text.
    added_tokens: int = 0

    @classmethod
    async def for_server(cls, url: str) -> "Prompts":
        repeats = 4
        lengths = {}
        for word in (f" {word}" for word in WORDS.split()):
            reply = await fetch(url, ROUTE, {"prompt": word * repeats, "max_tokens": 0})
            if reply.status == 400:
                return cls([])
            lengths[word] = json.loads(reply.text)["usage"]["prompt_tokens"]
        least = min(lengths.values())
        return cls([word for word, length in lengths.items() if length == least], least - repeats)

    def fresh(self, tokens: int) -> Any:
        return self.continuation(tokens - self.added_tokens)

    def continuation(self, tokens: int) -> Any:
        return "".join(random.choices(self.words, k=tokens)) if self.words else random.choices(range(256), k=tokens)


def completion(connection: Connection, prompt: Any, max_tokens: int) -> bytes:
    body = {"prompt": prompt, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": True}
    return connection.encode(ROUTE, body | {"stream": True, "stream_options": {"include_usage": True}})


def checked_events(reply: Reply, *, prompt: int, generated: int, cached: int = 0) -> int:
    """How many events carried a choice, in a reply whose counts are these."""
    events = reply.events()
    usage = events[-1]["usage"]
    counts = (usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"], usage["completion_tokens"])
    if counts != (expected := (prompt, cached, generated)):
        raise RunFailedError(f"the server counted {counts} prompt, cached and generated tokens, not {expected}")
    return sum(bool(event["choices"]) for event in events)


@dataclass(frozen=True)
class Load:
    """Each method is one run. Connections are open and requests encoded before its clock starts."""

    connections: list[Connection]
    prompts: Prompts
    sizes: argparse.Namespace

    async def many_clients(self) -> Figures:
        """All generated tokens, over the time from the first request to the last byte. That includes the prompts."""
        prompt_tokens, max_tokens = self.sizes.prompt_tokens, self.sizes.max_tokens
        scripts = [
            [completion(connection, self.prompts.fresh(prompt_tokens), max_tokens) for _ in range(self.sizes.turns)]
            for connection in self.connections
        ]

        async def client(connection: Connection, requests: list[bytes]) -> list[Reply]:
            return [await connection.send(request) for request in requests]

        cpu_start = time.process_time()
        replies = [reply for each in await asyncio.gather(*map(client, self.connections, scripts)) for reply in each]
        cpu_seconds = time.process_time() - cpu_start
        seconds = max(reply.ended for reply in replies) - min(reply.sent for reply in replies)
        events = sum(checked_events(reply, prompt=prompt_tokens, generated=max_tokens) for reply in replies)
        tokens = len(replies) * max_tokens
        return {
            "tokens": tokens,
            "events": events,
            "tokens_per_s": tokens / seconds,
            "client_cpu_share": cpu_seconds / seconds,
        }

    async def first_token(self) -> Figures:
        """From sending to the first event: of a long prompt, and then of the same with a few more tokens."""
        connection, long, new = self.connections[0], self.sizes.long_tokens, self.sizes.new_tokens
        prompt = self.prompts.fresh(long)
        cold = await connection.send(completion(connection, prompt, 1))
        checked_events(cold, prompt=long, generated=1)
        cached = await connection.send(completion(connection, prompt + self.prompts.continuation(new), 1))
        checked_events(cached, prompt=long + new, cached=long, generated=1)
        return {
            "cold_ms": (cold.first_piece - cold.sent) * 1000,
            "cached_ms": (cached.first_piece - cached.sent) * 1000,
        }

    async def one_stream(self) -> Figures:
        """The figures that `unspool bench` gives under these names."""
        connection, prompt_tokens, max_tokens = self.connections[0], self.sizes.short_tokens, self.sizes.max_tokens
        reply = await connection.send(completion(connection, self.prompts.fresh(prompt_tokens), max_tokens))
        checked_events(reply, prompt=prompt_tokens, generated=max_tokens)
        # A quick model's whole stream may come in one read.
        decoding = (reply.ended - reply.first_piece) or (reply.ended - reply.sent)
        return {"total_ms": (reply.ended - reply.sent) * 1000, "decode_tokens_per_s": (max_tokens - 1) / decoding}


async def medians(run: Callable[[], Awaitable[Figures]], runs: int) -> Figures:
    await run()
    results = [await run() for _ in range(runs)]
    return {name: statistics.median(result[name] for result in results) for name in results[0]}


async def measure(url: str, sizes: argparse.Namespace) -> dict[str, Any]:
    prompts = await Prompts.for_server(url)
    report: dict[str, Any] = {"server": await describe_server(url), "prompts": "text" if prompts.words else "token ids"}
    for run, clients, runs in (
        (Load.one_stream, 1, sizes.runs),
        (Load.first_token, 1, 3 * sizes.runs),
        (Load.many_clients, sizes.clients, sizes.runs),
    ):
        with ExitStack() as stack:
            connections = [stack.enter_context(closing(await Connection.open(url))) for _ in range(clients)]
            report[run.__name__] = await medians(partial(run, Load(connections, prompts, sizes)), runs)
    return report


def bench(model: str, arguments: argparse.Namespace) -> Figures:
    command = [arguments.unspool, "bench", model, "--json", "--temperature", "0", "--repeats", str(arguments.runs)]
    command += ["--prompt-tokens", str(arguments.short_tokens), "--max-tokens", str(arguments.max_tokens)]
    report = json_from(command + arguments.flags)
    return {name: report[name] for name in ("total_ms", "decode_tokens_per_s")}


def table(report: dict[str, Any], sizes: argparse.Namespace) -> str:
    many, first = report["many_clients"], report["first_token"]

    def stream(name: str, unit: str) -> tuple[str, str]:
        ours, alone = report["one_stream"][name], report["bench"].get(name)
        return f"{ours:,.1f} {unit}", f"unspool bench: {alone:,.1f} ({ours / alone - 1:+.1%})" if alone else ""

    rows = [
        (f"{report['server']}; prompts are {report['prompts']}", "Through HTTP", ""),
        (
            f"{sizes.clients} clients, distinct {sizes.prompt_tokens}-token prompts, {sizes.max_tokens} tokens out",
            f"{many['tokens_per_s']:,.0f} tokens/s out",
            f"{many['tokens']:,.0f} tokens in {many['events']:,.0f} events; client {many['client_cpu_share']:.0%} busy",
        ),
        (f"First token, {sizes.long_tokens:,} cached and {sizes.new_tokens} new", f"{first['cached_ms']:.2f} ms", ""),
        (f"First token, {sizes.long_tokens:,} cold", f"{first['cold_ms']:.2f} ms", ""),
        ("One stream, after its first token", *stream("decode_tokens_per_s", "tokens/s")),
        (f"One stream, {sizes.short_tokens} tokens in and {sizes.max_tokens} out", *stream("total_ms", "ms")),
    ]
    return markdown_table(rows)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--tokenizer", type=Path, help="a tokenizer.json for a config file, so that prompts are text")
    for flag, default, meaning in (
        ("--clients", 64, "at once"),
        ("--turns", 2, "requests that each of them sends in a run, one after the other"),
        ("--prompt-tokens", 512, "in each of those requests"),
        ("--max-tokens", 128, "generated for each of them, and for the one stream"),
        ("--long-tokens", 2048, "in the prompt that is timed cold and cached: a whole number of cache pages"),
        ("--new-tokens", 16, "after the cached ones"),
        ("--short-tokens", 32, "in the one stream's prompt"),
        ("--runs", 5, "of each measurement, and three times as many of the first token"),
    ):
        parser.add_argument(flag, type=positive, default=default, metavar="N", help=meaning)
    arguments = parse_with_server_options(parser)
    if arguments.tokenizer and not Path(arguments.model or "").is_file():
        parser.error("--tokenizer goes with a config file")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    with ExitStack() as stack:
        model = arguments.model
        if arguments.tokenizer:
            model = str(shutil.copy(model, stack.enter_context(tempfile.TemporaryDirectory())))
            shutil.copy(arguments.tokenizer, Path(model).with_suffix(".tokenizer.json"))
        # Before the server starts, which takes most of a GPU's memory.
        alone = bench(model, arguments) if model else {}
        # Random weights repeat themselves, which would flatter the server.
        flags = arguments.flags + ([] if "--speculate" in arguments.flags else ["--speculate", "off"])
        url = arguments.url or stack.enter_context(serving(arguments.unspool, model, flags))
        report = asyncio.run(measure(url, arguments)) | {"bench": alone}
    print_report(arguments, table(report, arguments), report)


if __name__ == "__main__":
    try:
        main()
    except (RunFailedError, OSError) as error:
        sys.exit(f"error: {error}")
