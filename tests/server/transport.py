"""What the tests of the transport share: raw HTTP, and requests that outlast a test."""

import http.client
import json
import shutil
import socket
from pathlib import Path

from serving import LLAMA, Response, Server, eventually

COMPLETIONS = "/v1/completions"
SHORT = {"prompt": "Once upon a time", "max_tokens": 8, "temperature": 0, "ignore_eos": True}
# For a model from with_long_context(). It would take many minutes.
ENDLESS = SHORT | {"max_tokens": 200_000}
RUNNING = 'unspool_sequences{state="running"}'
WAITING = 'unspool_sequences{state="waiting"}'
AT_REST = {RUNNING: 0, WAITING: 0, 'unspool_pages{state="used"}': 0, "unspool_queued_prompts": 0}


def with_long_context(folder: Path) -> Path:
    model = shutil.copytree(LLAMA, folder / "long")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1 << 18}))
    return model


def requests_total(status: int, route: str = COMPLETIONS) -> str:
    return f'unspool_requests_total{{route="{route}",status="{status}"}}'


def wait_for_metrics(server: Server, wanted: dict[str, float]) -> dict[str, float]:
    def look():
        metrics = server.metrics()
        return all(metrics.get(name, 0) == value for name, value in wanted.items()) and metrics

    return eventually(look, str(wanted))


def text_of(response: Response) -> str:
    assert response.status == 200, response.text
    if response.headers.get_content_type() == "text/event-stream":
        return "".join(choice["text"] for event in response.events() for choice in event["choices"])
    return response.json()["choices"][0]["text"]


def error_of(response: Response) -> tuple[int, str]:
    return response.status, response.json()["error"]["code"]


def head(start: str, *headers: str) -> bytes:
    return "\r\n".join([start, "Host: localhost", *headers, "", ""]).encode("latin-1")


def post_bytes(body: dict, *headers: str, version: str = "1.1") -> bytes:
    data = json.dumps(body).encode()
    return head(f"POST {COMPLETIONS} HTTP/{version}", f"Content-Length: {len(data)}", *headers) + data


class Wire:
    """A connection that sends any bytes, and reads responses with the standard library's parser."""

    def __init__(self, server: Server, data: bytes = b""):
        self.socket = server.socket()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")
        self.send(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self) -> None:
        self.file.close()
        self.socket.close()

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def response(self, method: str = "GET") -> Response:
        response = http.client.HTTPResponse(Lent(self.file), method=method)
        response.begin()
        return Response.read(response)

    def is_closed(self) -> bool:
        """Waits for the next byte or the end."""
        return self.file.read(1) == b""


class Lent:
    """Stands for a socket whose file the parser may read but not close, since the next response is in its buffer."""

    def __init__(self, file):
        self.file = file

    def makefile(self, _):
        return self

    def close(self):
        pass

    def flush(self):
        pass

    def __getattr__(self, name):
        return getattr(self.file, name)
