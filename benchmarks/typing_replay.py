#!/usr/bin/env python3
"""Replays someone who types in the middle of a long file, and reports how much of the prompts the cache supplies.

Each keystroke sends a request, which is abandoned at the next keystroke or when the editor's patience ends. The counts
come from /metrics, so they include abandoned requests and the cold start, and no one else may be using the server.
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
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
from workload import RunFailedError, markdown_table

# Enter brings the next line's indent with it.
KEY = re.compile(r"\n[ \t]*|.")


@dataclass(frozen=True)
class Keystroke:
    """The file after a key, and the seconds until the next."""

    filename: str
    prefix: str
    suffix: str
    pause: float


def keystrokes(source: Path, place: float, count: int) -> list[Keystroke]:
    """Types again the lines that start at this share of the file, at about 50 words a minute and with time to think."""
    text = source.read_text()
    start = text.rfind("\n", 0, int(len(text) * place))
    keys = KEY.findall(text, start)[:count]
    if start < 0 or len(keys) < count:
        raise RunFailedError(f"{source} is too short for {count} keystrokes")
    suffix = "\n" + text[start + sum(map(len, keys)) :].partition("\n")[2]
    chance = random.Random(0)
    prefix, strokes = text[:start], []
    for key in keys:
        prefix += key
        thinks = key.startswith("\n") or (not key.isalnum() and chance.random() < 0.25)
        pause = chance.uniform(0.5, 1.2) if thinks else 0.17 * chance.lognormvariate(0, 0.35)
        strokes.append(Keystroke(source.name, prefix, suffix, pause))
    return strokes


def llama_vim_request(stroke: Keystroke) -> dict[str, Any]:
    """Its window of 256 lines moves with every new line."""
    *above, line = stroke.prefix.split("\n")
    line = line if line.strip() else ""
    return {
        "input_prefix": "\n".join(above[-256:]) + "\n",
        "prompt": line,
        "input_suffix": "\n".join(stroke.suffix.split("\n")[:65]) + "\n",
        "input_extra": [{"filename": stroke.filename, "text": "\n".join(above[:32]) + "\n", "time": [0, 0]}],
        "n_predict": 128,
        "n_indent": len(line) - len(line.lstrip()),
        "stop": [],
        "top_k": 40,
        "top_p": 0.9,
        "samplers": ["top_k", "top_p", "infill"],
        "stream": False,
        "cache_prompt": True,
        "id_slot": 0,
        "t_max_prompt_ms": 500,
        "t_max_predict_ms": 250,
    }


def copilot_request(stroke: Keystroke) -> dict[str, Any]:
    """For the rest of the line, with as many whole lines before it as make about 6,000 tokens."""
    prefix = stroke.prefix if len(stroke.prefix) <= 24_000 else stroke.prefix[-24_000:].partition("\n")[2]
    return {
        "prompt": f"# Path: {stroke.filename}\n{prefix}",
        "suffix": stroke.suffix[:4000],
        "max_tokens": 500,
        "temperature": 0,
        "top_p": 1,
        "n": 1,
        "stop": ["\n"],
        "stream": True,
        "extra": {"language": "python"},
    }


@dataclass(frozen=True)
class Editor:
    route: str
    request: Callable[[Keystroke], dict[str, Any]]
    suggestion: Callable[[Reply], str]
    # Each types in another part of the file, so that each starts cold.
    place: float


EDITORS = {
    "llama.vim": Editor("/infill", llama_vim_request, lambda reply: json.loads(reply.text)["content"], 0.6),
    "Copilot": Editor(
        "/v1/engines/copilot-codex/completions",
        copilot_request,
        lambda reply: "".join(choice["text"] for event in reply.events() for choice in event["choices"]),
        0.8,
    ),
}


async def token_counts(url: str) -> tuple[float, float]:
    """All prompt tokens so far, and the cached ones."""
    lines = (await fetch(url, "/metrics")).text.splitlines()
    samples = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return float(samples["unspool_prompt_tokens_total"]), float(samples["unspool_cached_tokens_total"])


async def press(url: str, editor: Editor, stroke: Keystroke, patience: float | None) -> Reply:
    """The reply, as far as it came. Without a patience there is no clock: the next key follows the reply."""
    next_key = time.perf_counter() + stroke.pause
    with closing(await Connection.open(url)) as connection, suppress(asyncio.TimeoutError):
        pending = connection.send(connection.encode(editor.route, editor.request(stroke)))
        await asyncio.wait_for(pending, patience and min(patience, stroke.pause))
    if patience:
        await asyncio.sleep(next_key - time.perf_counter())
    return connection.reply


async def replay(url: str, editor: Editor, strokes: list[Keystroke], patience: float | None) -> dict[str, Any]:
    prompt_before, cached_before = await token_counts(url)
    replies = [await press(url, editor, stroke, patience) for stroke in strokes]
    prompt_after, cached_after = await token_counts(url)
    prompt, cached = prompt_after - prompt_before, cached_after - cached_before
    if not prompt:
        raise RunFailedError("the server started none of the requests")

    answered = [reply for reply in replies if reply.ended]
    suggested = [reply for reply in answered if editor.suggestion(reply)]
    pauses = [reply for reply, stroke in zip(replies, strokes, strict=True) if stroke.pause >= (patience or 0)]
    return {
        "requests": len(replies),
        "prompt_tokens": prompt,
        "cached_tokens": cached,
        "reused": cached / prompt,
        "answered": len(answered),
        "suggestions": len(suggested),
        "pauses": len(pauses),
        "pauses_answered": sum(bool(reply.ended) for reply in pauses),
        "first_suggestion_s": suggested[0].ended - replies[0].sent if suggested else None,
        "median_ms": statistics.median((r.ended - r.sent) * 1000 for r in suggested) if suggested else None,
    }


def table(server: str, results: dict[str, dict[str, Any]]) -> str:
    def row(title: str, pattern: str) -> list[str]:
        cells = [title]
        for result in results.values():
            missing = any(result[name] is None for name in re.findall(r"{(\w+)", pattern))
            cells.append("none" if missing else pattern.format(**result))
        return cells

    return markdown_table(
        [
            [server, *results],
            row("Prompt tokens reused", "{reused:.1%} of {prompt_tokens:,.0f}"),
            row("Keystrokes answered in time", "{answered} of {requests}"),
            row("Of those, with a suggestion", "{suggestions}"),
            row("Pauses answered in time", "{pauses_answered} of {pauses}"),
            row("First suggestion, from a cold start", "{first_suggestion_s:.1f} s"),
            row("Median wait for a suggestion", "{median_ms:.0f} ms"),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--source", type=Path, default=Path(argparse.__file__), help="the file to type in")
    parser.add_argument("--keys", type=positive, default=240, help="keystrokes in each editor, about four a second")
    parser.add_argument("--editors", nargs="+", choices=EDITORS, default=list(EDITORS), help="whose requests to send")
    parser.add_argument("--patience-ms", type=positive, default=375, help="how long an editor waits at most")
    parser.add_argument("--untimed", action="store_true", help="await each reply, and type the next key at once")
    arguments = parse_with_server_options(parser)
    patience = None if arguments.untimed else arguments.patience_ms / 1000
    scripts = {name: keystrokes(arguments.source, EDITORS[name].place, arguments.keys) for name in arguments.editors}

    start = (
        nullcontext(arguments.url) if arguments.url else serving(arguments.unspool, arguments.model, arguments.flags)
    )
    with start as url:
        server = asyncio.run(describe_server(url))
        results = {name: asyncio.run(replay(url, EDITORS[name], keys, patience)) for name, keys in scripts.items()}
    print_report(arguments, table(server, results), {"server": server, "editors": results})


if __name__ == "__main__":
    try:
        main()
    except (RunFailedError, OSError) as error:
        sys.exit(f"error: {error}")
