#!/usr/bin/env python3
"""Times chat through HTTP: what a JSON schema costs, and the first token of a conversation's next turn.

A bare config file gets random weights, a ChatML template and a made-up vocabulary of its real size. Each figure is a
median over the runs after a warm-up. The run fails unless the server reports the tokens that a figure stands for.
"""

import argparse
import asyncio
import json
import math
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from made_up_tokenizer import made_up_tokenizer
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
from serve_load import WORDS, Figures, medians
from workload import RunFailedError, markdown_table

ROUTE = "/v1/chat/completions"
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
SPECIAL = ("<|im_start|>", "<|im_end|>")
CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
FIELDS = {
    "name": {"type": "string"},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "role": {"enum": ["reader", "writer", "owner"]},
    "active": {"type": "boolean"},
    "note": {"type": "string"},
}
RECORD = {"type": "object", "properties": FIELDS, "required": list(FIELDS), "additionalProperties": False}
# No vocabulary writes a record in fewer.
LEAST_RECORD_TOKENS = 12
STRING_TOKENS = 8
# Of the long conversation, before its last reply.
EARLIER_MESSAGES = 7

Messages = list[dict[str, str]]


async def ids_of(url: str, body: dict[str, Any]) -> list[int]:
    ids: list[int] = json.loads((await fetch(url, "/tokenize", body | {"add_special_tokens": False})).text)["tokens"]
    return ids


def conversation(texts: list[str]) -> Messages:
    return [{"role": "assistant" if i % 2 else "user", "content": text} for i, text in enumerate(texts)]


def answer_of(reply: Reply, generated: int) -> tuple[str, dict[str, Any]]:
    """The text and the usage."""
    *events, last = reply.events()
    if (count := last["usage"]["completion_tokens"]) != generated:
        raise RunFailedError(f"the server generated {count} tokens, not {generated}")
    return "".join(event["choices"][0]["delta"].get("content", "") for event in events), last["usage"]


@dataclass(frozen=True)
class Chat:
    url: str
    sizes: argparse.Namespace
    # Each is one token, with its id.
    words: dict[str, int]
    quote: int

    @classmethod
    async def for_server(cls, url: str, sizes: argparse.Namespace) -> "Chat":
        encoded = {f" {word}": await ids_of(url, {"prompt": f" {word}"}) for word in WORDS.split()}
        words = {word: ids[0] for word, ids in encoded.items() if len(ids) == 1}
        return cls(url, sizes, words, (await ids_of(url, {"prompt": '"'}))[-1])

    def text(self, tokens: int) -> str:
        if tokens < 1:
            raise RunFailedError("the template's own tokens leave no room in a conversation or a turn of this size")
        return "".join(random.choices(list(self.words), k=tokens))

    async def streams(self, count: int, with_schema: bool) -> Figures:
        """All generated tokens, over the time from the first request to the last byte."""
        tokens = self.sizes.max_tokens
        # Random weights would never leave the first string. With this bias one ends about as soon as a real model's.
        bias = {self.quote: math.log(self.sizes.vocabulary / STRING_TOKENS)} if self.sizes.vocabulary else {}
        body = STREAMED | {"max_tokens": tokens, "temperature": self.sizes.temperature, "logit_bias": bias}
        if with_schema:
            schema = {"type": "array", "items": RECORD, "minItems": tokens // LEAST_RECORD_TOKENS + 1}
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "people", "schema": schema}}
        else:
            body["ignore_eos"] = True
        with ExitStack() as stack:
            connections = [stack.enter_context(closing(await Connection.open(self.url))) for _ in range(count)]
            requests = [each.encode(ROUTE, body | {"messages": conversation([self.text(16)])}) for each in connections]
            cpu_start = time.process_time()
            replies = await asyncio.gather(*map(Connection.send, connections, requests))
            cpu_seconds = time.process_time() - cpu_start
        seconds = max(reply.ended for reply in replies) - min(reply.sent for reply in replies)
        texts = [answer_of(reply, tokens)[0] for reply in replies]
        if with_schema and not all(text.lstrip().startswith("[") for text in texts):
            raise RunFailedError("a reply did not keep to the schema")
        keys = sum(text.count(f'"{name}"') for text in texts for name in FIELDS)
        return {"tokens_per_s": count * tokens / seconds, "keys": keys / count, "client_cpu": cpu_seconds / seconds}

    async def schema_cost(self, count: int) -> Figures:
        """The two kinds of run take turns, so that a drifting clock slows both."""
        pairs = [[await self.streams(count, kind) for kind in (False, True)] for _ in range(self.sizes.runs + 1)][1:]
        return {
            f"{kind}_{name}": statistics.median(pair[place][name] for pair in pairs)
            for place, kind in enumerate(("plain", "schema"))
            for name in pairs[0][place]
        }

    async def next_turn(self) -> Figures:
        """From sending to the first event. The conversation ends with a reply that the server has just generated."""
        long, new, said = self.sizes.long_tokens, self.sizes.new_tokens, self.sizes.reply_tokens

        async def framing(messages: int) -> int:
            return len(await ids_of(self.url, {"messages": conversation([self.text(1)] * messages)})) - messages

        before, after = await framing(EARLIER_MESSAGES), await framing(EARLIER_MESSAGES + 2)
        each, rest = divmod(long - said - before, EARLIER_MESSAGES)
        texts = [self.text(each + rest), *(self.text(each) for _ in range(EARLIER_MESSAGES - 1))]
        # Random tokens would not come back from their text, as a real model's nearly always do.
        first = {"max_tokens": said, "allowed_token_ids": list(self.words.values()), "temperature": 1}
        with closing(await Connection.open(self.url)) as connection:
            reply = await connection.send(
                connection.encode(ROUTE, STREAMED | first | {"messages": conversation(texts)})
            )
            texts += [answer_of(reply, said)[0], self.text(new - (after - before))]
            request = connection.encode(ROUTE, STREAMED | {"messages": conversation(texts), "max_tokens": 1})
            await asyncio.sleep(self.sizes.pause_ms / 1000)
            reply = await connection.send(request)
        usage = answer_of(reply, 1)[1]
        if usage["prompt_tokens"] != long + new:
            raise RunFailedError(f"the server counted {usage['prompt_tokens']} prompt tokens, not {long + new}")
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        return {"first_token_ms": (reply.first_piece - reply.sent) * 1000, "cached_tokens": cached}


async def measure(url: str, sizes: argparse.Namespace) -> dict[str, Any]:
    chat = await Chat.for_server(url, sizes)
    return {
        "server": await describe_server(url),
        "next_turn": await medians(chat.next_turn, 3 * sizes.runs),
        "schema": {count: await chat.schema_cost(count) for count in (1, sizes.clients)},
    }


def table(report: dict[str, Any], sizes: argparse.Namespace) -> str:
    rows = [(report["server"], "Through HTTP", "")]
    for count, figures in report["schema"].items():
        plain, constrained = figures["plain_tokens_per_s"], figures["schema_tokens_per_s"]
        detail = f"{constrained:,.0f} tokens/s against {plain:,.0f}; {figures['schema_keys']:.0f} keys in a reply; "
        detail += f"client {figures['plain_client_cpu']:.0%} busy"
        rows.append((f"Cost of a schema, {count} at once", f"{1 - constrained / plain:.1%}", detail))
    turn = report["next_turn"]
    title = f"First token of {sizes.new_tokens} after {sizes.long_tokens:,}"
    return markdown_table([*rows, (title, f"{turn['first_token_ms']:.2f} ms", f"{turn['cached_tokens']:,.0f} cached")])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--temperature", type=float, default=1, help="with and without the schema")
    parser.add_argument("--pause-ms", type=float, default=100, help="between a reply and the next turn")
    for flag, default, meaning in (
        ("--clients", 64, "at once"),
        ("--max-tokens", 256, "generated for each of them, with and without the schema"),
        ("--long-tokens", 4096, "in the conversation"),
        ("--reply-tokens", 128, "of those are its last reply"),
        ("--new-tokens", 32, "in the next turn, with the template's own"),
        ("--runs", 5, "of each measurement, and three times as many of the first token"),
    ):
        parser.add_argument(flag, type=positive, default=default, metavar="N", help=meaning)
    return parse_with_server_options(parser)


def with_tokenizer(config_file: Path, folder: Path) -> tuple[Path, int]:
    """A copy of the config beside a tokenizer and a template, and the size of its vocabulary."""
    config = json.loads(config_file.read_text("utf-8"))
    size = config.get("text_config", config)["vocab_size"]
    copy = folder / config_file.name
    copy.write_text(json.dumps(config | {"eos_token_id": size - 1}), "utf-8")
    tokenizer = made_up_tokenizer(size, [f" {word}" for word in WORDS.split()], SPECIAL)
    copy.with_suffix(".tokenizer.json").write_text(json.dumps(tokenizer), "utf-8")
    copy.with_suffix(".jinja").write_text(CHATML, "utf-8")
    return copy, size


def main() -> None:
    arguments = parse_arguments()
    arguments.vocabulary = 0
    with ExitStack() as stack:
        model = arguments.model
        # Random weights repeat themselves, which would flatter the server.
        flags = arguments.flags + ([] if "--speculate" in arguments.flags else ["--speculate", "off"])
        if model and Path(model).is_file():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            model, arguments.vocabulary = with_tokenizer(Path(model), folder)
            flags += ["--chat-template", str(model.with_suffix(".jinja"))]
        url = arguments.url or stack.enter_context(serving(arguments.unspool, str(model), flags))
        report = asyncio.run(measure(url, arguments))
    print_report(arguments, table(report, arguments), report)


if __name__ == "__main__":
    try:
        main()
    except (RunFailedError, OSError) as error:
        sys.exit(f"error: {error}")
