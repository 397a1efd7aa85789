"""Starts `unspool serve`, and talks to it with little enough work that the client is not what gets measured."""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

from workload import RunFailedError


@dataclass
class Reply:
    """Times are from time.perf_counter(). The body is kept as it came, and parsed after the clock has stopped."""

    sent: float
    status: int = 0
    pieces: list[bytearray] = field(default_factory=list)
    # When each of a stream's pieces came.
    times: list[float] = field(default_factory=list)
    first_piece: float = 0
    ended: float = 0

    @property
    def text(self) -> str:
        """The body of a reply that succeeded."""
        text = b"".join(self.pieces).decode()
        if self.status != 200:
            raise RunFailedError(f"the server answered {self.status}: {text}")
        return text

    def events(self) -> list[Any]:
        lines = [line.removeprefix("data: ") for line in self.text.split("\n") if line]
        if lines[-1:] != ["[DONE]"]:
            raise RunFailedError(f"a stream ended with {lines[-1:]}")
        events = [json.loads(line) for line in lines[:-1]]
        if failures := [event["error"] for event in events if "error" in event]:
            raise RunFailedError(f"a stream failed: {failures[0]}")
        return events


class Connection(asyncio.BufferedProtocol):
    """HTTP/1.1 with one request at a time. Closing it abandons the request."""

    # asyncio's own buffer is allocated anew for every read.
    _scratch = memoryview(bytearray(1 << 16))

    def __init__(self, url: str) -> None:
        self._address = urlsplit(url)
        self._unread = bytearray()
        self._length: int | None = None
        self._finished: asyncio.Future[Reply] | None = None

    @classmethod
    async def open(cls, url: str) -> "Connection":
        self = cls(url)
        await asyncio.get_running_loop().create_connection(
            lambda: self, self._address.hostname or "", self._address.port or 80
        )
        return self

    def close(self) -> None:
        self._transport.abort()

    def encode(self, path: str, body: object = None) -> bytes:
        """A POST of `body` as JSON, or a GET without one."""
        content = b"" if body is None else json.dumps(body).encode()
        lines = [f"{'POST' if content else 'GET'} {path} HTTP/1.1", f"Host: {self._address.netloc}"]
        if content:
            lines += ["Content-Type: application/json", f"Content-Length: {len(content)}"]
        if key := os.environ.get("UNSPOOL_API_KEY"):
            lines.append(f"Authorization: Bearer {key}")
        return "\r\n".join([*lines, "", ""]).encode() + content

    def send(self, request: bytes) -> asyncio.Future[Reply]:
        if self._transport.is_closing():
            raise RunFailedError("the server closed an idle connection")
        self._finished = asyncio.get_running_loop().create_future()
        self.reply = Reply(sent=time.perf_counter())
        self._transport.write(request)
        return self._finished

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._finished and not self._finished.done():
            self._finished.set_exception(RunFailedError("the server closed a connection before the reply's end"))

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._scratch

    def buffer_updated(self, nbytes: int) -> None:
        now = time.perf_counter()
        self._unread += self._scratch[:nbytes]
        if not self.reply.status and not self._read_head():
            return
        ended = self._read_chunks(now) if self._length is None else self._read_whole(self._length)
        if self.reply.pieces and not self.reply.first_piece:
            self.reply.first_piece = now
        if ended and self._finished and not self._finished.done():
            self.reply.ended = now
            self._finished.set_result(self.reply)

    def _read_head(self) -> bool:
        head, found, rest = self._unread.partition(b"\r\n\r\n")
        if found:
            self._unread = rest
            self.reply.status = int(head.split()[1])
            length = re.search(rb"\r\ncontent-length: *(\d+)", head, re.IGNORECASE)
            self._length = int(length[1]) if length else None
        return bool(found)

    def _read_whole(self, length: int) -> bool:
        if len(self._unread) < length:
            return False
        self.reply.pieces.append(self._unread)
        self._unread = bytearray()
        return True

    def _read_chunks(self, now: float) -> bool:
        unread = self._unread
        while (line_end := unread.find(b"\r\n")) >= 0:
            start, size = line_end + 2, int(unread[:line_end], 16)
            if len(unread) < start + size + 2:
                break
            piece = unread[start : start + size]
            del unread[: start + size + 2]
            if not piece:
                return True
            self.reply.pieces.append(piece)
            self.reply.times.append(now)
        return False


async def fetch(url: str, path: str, body: object = None) -> Reply:
    with closing(await Connection.open(url)) as connection:
        return await connection.send(connection.encode(path, body))


async def describe_server(url: str) -> str:
    health = json.loads((await fetch(url, "/v1/health")).text)
    return f"{Path(health['model']).name} on {health['device']}"


@contextmanager
def serving(program: str, model: str, flags: Sequence[str]) -> Iterator[str]:
    """The address of a ready server on a free port. A bare config file gets random weights."""
    command = [program, "serve", model, "--port", "0", *(["--random-weights"] * Path(model).is_file()), *flags]
    with tempfile.NamedTemporaryFile("ab") as log, subprocess.Popen(command, stderr=log) as server:
        try:
            while True:
                running = server.poll() is None
                text = Path(log.name).read_text(errors="replace")
                if ready := re.search(r"listening on (http://\S+).*^ready", text, re.DOTALL | re.MULTILINE):
                    break
                if not running:
                    raise RunFailedError(f"the server ended with status {server.returncode}: {text.strip()}")
                time.sleep(0.02)
            yield ready[1]
        finally:
            server.terminate()


def parse_with_server_options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds the options that say which server to use, and parses. `flags` holds what follows a `--`."""
    parser.add_argument("model", nargs="?", help="a folder, a hub name, or a config file, which gets random weights")
    parser.add_argument("--url", help="use this running server, with the key in UNSPOOL_API_KEY, and start none")
    parser.add_argument("--unspool", default="unspool", help="the unspool program")
    parser.add_argument("--json", action="store_true", help="print JSON, and send the table to standard error")
    parser.epilog = "Words after -- are flags for unspool, such as --device cpu."
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    arguments = parser.parse_args(words[:split], argparse.Namespace(flags=words[split + 1 :]))
    if not arguments.model and not arguments.url:
        parser.error("give a model or --url")
    if arguments.url and not re.fullmatch(r"http://[^/]+/?", arguments.url):
        parser.error(f"--url must look like http://127.0.0.1:5000, not {arguments.url}")
    return arguments


def positive(word: str) -> int:
    if (number := int(word)) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {number}")
    return number


def print_report(arguments: argparse.Namespace, table: str, figures: object) -> None:
    print(table, file=sys.stderr if arguments.json else sys.stdout)
    if arguments.json:
        print(json.dumps(figures))
