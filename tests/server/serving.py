"""Runs `unspool serve` as a user would, and talks to it. The device is UNSPOOL_TEST_DEVICE, or the CPU."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

TINY = Path(__file__).resolve().parents[1] / "data/tiny"
LLAMA = TINY / "llama"  # With a tokenizer, and a context of 256.
DEVICE = os.environ.get("UNSPOOL_TEST_DEVICE", "cpu")
TIER = os.environ.get("UNSPOOL_TEST_TIER", "auto")
TIMEOUT = 120


def eventually(condition: Callable, what: str = "the condition"):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def strict_json(text: str):
    def refuse(constant):
        raise ValueError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @classmethod
    def read(cls, response: http.client.HTTPResponse) -> "Response":
        return cls(response.status, response.headers, response.read())

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self):
        return strict_json(self.text)

    def events(self) -> list:
        """The JSON events of a stream, which must hold nothing but data lines and end with [DONE]."""
        *events, done, rest = self.text.split("\n\n")
        assert (done, rest) == ("data: [DONE]", ""), self.text
        assert all(event.startswith("data: ") for event in events), self.text
        return [strict_json(event.removeprefix("data: ")) for event in events]


class Server:
    """A body is bytes, which are sent as they are, or anything else, which is sent as JSON."""

    def __init__(self, program: Path, model, *flags, ready=True, env=None, under=(), **popen):
        self._log = tempfile.NamedTemporaryFile(prefix="unspool-serve-", mode="ab")  # noqa: SIM115
        defaults = ["--port", 0, "--device", DEVICE, "--tier", "auto" if "--device" in flags else TIER, "--threads", 1]
        command = [str(word) for word in (*under, program, "serve", model, *defaults, *flags)]
        env = {name: value for name, value in os.environ.items() if name != "UNSPOOL_API_KEY"} | (env or {})
        popen = {"stdin": subprocess.DEVNULL, "stderr": self._log} | popen
        self.process = subprocess.Popen(command, env=env, **popen)
        try:
            self.url = self.wait_for_log(r"listening on (http://\S+)")[1]
            self.host, self.port = urlsplit(self.url).hostname, urlsplit(self.url).port
            if ready:
                self.wait_for_log(r"^ready")
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise

    @property
    def log(self) -> str:
        return Path(self._log.name).read_text(errors="replace")

    def wait_for_log(self, pattern: str) -> re.Match:
        def look():
            running = self.process.poll() is None
            found = re.search(pattern, self.log, re.MULTILINE)
            assert found or running, f"the server ended with status {self.process.returncode}:\n{self.log}"
            return found

        return eventually(look, f"{pattern!r} in the log")

    def socket(self) -> socket.socket:
        return socket.create_connection((self.host, self.port), TIMEOUT)

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(self.host, self.port, timeout=TIMEOUT)

    def send(self, method: str, path: str, body=None, headers=None, on=None) -> http.client.HTTPConnection:
        """Sends a request without waiting for its reply. Close the connection to abandon it."""
        if body is not None:
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            headers = {"Content-Type": "application/json"} | (headers or {})
        connection = on or self.connect()
        connection.request(method, path, body, headers or {})
        return connection

    def request(self, method: str, path: str, body=None, headers=None) -> Response:
        with closing(self.send(method, path, body, headers)) as connection:
            return Response.read(connection.getresponse())

    def get(self, path: str, headers=None) -> Response:
        return self.request("GET", path, None, headers)

    def post(self, path: str, body, headers=None) -> Response:
        return self.request("POST", path, body, headers)

    def stream(self, path: str, body, headers=None) -> Iterator:
        """The JSON events as they arrive. Closing the iterator drops the connection."""
        with closing(self.send("POST", path, body, headers)) as connection, connection.getresponse() as response:
            assert response.status == 200, response.read()
            for line in response:
                if line.startswith(b"data: ") and line.strip() != b"data: [DONE]":
                    yield strict_json(line.decode().removeprefix("data: "))

    def metrics(self, headers=None) -> dict[str, float]:
        """Each sample by its name and labels, such as 'unspool_pages{state="used"}'."""
        response = self.get("/metrics", headers)
        assert response.status == 200, response.text
        samples = (line.rsplit(" ", 1) for line in response.text.splitlines() if not line.startswith("#"))
        return {name: float(value) for name, value in samples}

    def stop(self) -> None:
        """A server that still runs must end cleanly, and no sanitizer may have spoken."""
        if self._log.closed:
            return
        with self._log:
            if self.process.poll() is None:
                self.process.send_signal(signal.SIGTERM)
                try:
                    assert self.process.wait(TIMEOUT) == 0, self.log[-4000:]
                finally:
                    self.process.kill()
            assert "Sanitizer" not in self.log, self.log[self.log.find("Sanitizer") :][:8000]
            assert self.process.returncode not in (-signal.SIGSEGV, -signal.SIGABRT), self.log[-4000:]
