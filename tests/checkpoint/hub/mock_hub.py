"""A Hugging Face hub on loopback, with a second origin for large files as the real one has, and a client to try it."""

import hashlib
import json
import os
import random
import ssl
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

REPO = "owner/model"
WEIGHTS = random.Random(1).randbytes(300_000)
SMALL = {"config.json": b'{"model_type": "gpt2"}', "generation_config.json": b"{}", "tokenizer.json": b'{"model": {}}'}
MODEL = {**SMALL, "model.safetensors": WEIGHTS}
INDEX = "model.safetensors.index.json"


def sharded(*names: object) -> dict[str, bytes]:
    index = {"weight_map": {f"tensor{i}": name for i, name in enumerate([*names, *names])}}
    return {**SMALL, INDEX: json.dumps(index).encode()}


SHARDED = {**sharded("a.safetensors", "b.safetensors"), "a.safetensors": WEIGHTS[:99], "b.safetensors": WEIGHTS[99:]}


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@dataclass
class Call:
    method: str
    path: str
    headers: dict[str, str]

    @property
    def file(self) -> str:
        return self.path.rsplit("/", 1)[-1]


@dataclass
class Reply:
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    cut_at: int | None = None  # Close the connection after this much of the body,
    stall: bool = False  # or there fall silent until the server is released.
    silent: bool = False


class Server:
    """Answers by `route`, lets `tamper` change each reply, and keeps the calls."""

    def __init__(self, route, tls: ssl.SSLContext | None = None):
        self.calls: list[Call] = []
        self.tamper = lambda call, reply: None
        self.release = threading.Event()
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                call = Call(self.command, urlsplit(self.path).path, {k.lower(): v for k, v in self.headers.items()})
                server.calls.append(call)
                reply = route(call)
                reply = server.tamper(call, reply) or reply
                with suppress(OSError):
                    if not reply.silent:
                        self.send(reply)
                if reply.stall or reply.silent:
                    server.release.wait()

            do_HEAD = do_GET

            def send(self, reply):
                self.send_response(reply.status)
                for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(reply.body[: reply.cut_at])

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.release.set()
        self._server.shutdown()
        self._server.server_close()

    def downloads(self) -> list[Call]:
        return [call for call in self.calls if call.method == "GET"]

    def change(self, method: str, file: str = "", times: int = -1, **fields):
        """Sets fields of the next replies to `method` for `file`, or for any file. Headers are merged."""

        def tamper(call, reply):
            nonlocal times
            if call.method == method and call.file.endswith(file) and times:
                times -= 1
                vars(reply).update({**fields, "headers": {**reply.headers, **fields.get("headers", {})}})

        self.tamper = tamper


class Hub(Server):
    def __init__(self, tls: ssl.SSLContext | None = None):
        super().__init__(self.resolve, tls)
        self.storage = Server(self.serve_content, tls)
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}

    def __exit__(self, *exception):
        self.storage.__exit__()
        super().__exit__()

    def publish(self, files: dict[str, bytes], ref: str = "main") -> str:
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def resolve(self, call: Call) -> Reply:
        if call.path.startswith("/api/resolve-cache/"):
            return self.serve_content(call)
        if call.path.startswith("/api/models/"):
            return self.list_files(*call.path.removeprefix("/api/models/").split("/revision/"))
        repo, _, rest = call.path[1:].partition("/resolve/")
        if repo == "old-name":
            return Reply(307, {"Location": f"/{REPO}/resolve/{rest}"})
        if repo != REPO:
            return Reply(401, {"X-Error-Message": "Invalid username or password."})
        revision, file = map(unquote, rest.split("/", 1))
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        if file not in self.commits[commit]:
            return Reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        etag = f'"{self.hash_of(commit, file)}"'
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": etag, "Location": f"/api/resolve-cache/{commit}/{file}"}
        if file.endswith(".json"):
            return Reply(307, headers, b"Temporary Redirect")
        size = str(len(self.commits[commit][file]))
        return Reply(302, {**headers, "X-Linked-Size": size, "Location": f"{self.storage.url}/{commit}/{file}"})

    def list_files(self, repo: str, revision: str) -> Reply:
        if repo != REPO:
            return Reply(401, {"X-Error-Message": "Invalid username or password."})
        commit = self.refs.get(unquote(revision), revision)
        if commit not in self.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        siblings = [{"rfilename": name} for name in self.commits[commit]]
        return Reply(body=json.dumps({"id": repo, "sha": commit, "siblings": siblings}).encode())

    def hash_of(self, commit: str, file: str) -> str:
        data = self.commits[commit][file]
        hashed = hashlib.sha1(b"blob %d\0" % len(data) + data) if file.endswith(".json") else hashlib.sha256(data)
        return hashed.hexdigest()

    def serve_content(self, call: Call) -> Reply:
        commit, file = call.path.removeprefix("/api/resolve-cache")[1:].split("/", 1)
        data = self.commits[commit][file]
        headers = {"ETag": f'W/"{self.hash_of(commit, file)}"', "X-Repo-Commit": commit}
        if "range" not in call.headers:
            return Reply(200, headers, data)
        start = int(call.headers["range"].removeprefix("bytes=").removesuffix("-"))
        return Reply(206, {**headers, "Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}, data[start:])


class Client:
    """Runs hub_resolve with an empty home folder and none of the caller's hub, proxy or certificate settings."""

    def __init__(self, unspool_bin: Path, home: Path, hub: Hub):
        self.program = unspool_bin / "hub_resolve"
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.repository = self.cache / "models--owner--model"
        self.environment = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
        self.environment.update(HOME=str(home), HF_ENDPOINT=hub.url)
        self.progress: list[tuple[str, int, int]] = []

    def start(self, model: str = REPO, *arguments: str, wrapper: tuple[str, ...] = (), **variables) -> subprocess.Popen:
        command = [*wrapper, self.program, model, *arguments]
        environment = {**self.environment, **variables}
        pipe = subprocess.PIPE
        return subprocess.Popen(command, cwd=self.home, env=environment, stdout=pipe, stderr=pipe, text=True)

    def finish(self, process: subprocess.Popen, status: int = 0) -> tuple[str, str]:
        try:
            output, errors = process.communicate(timeout=120)
        finally:
            process.kill()
        assert process.returncode == status, errors
        return output, errors

    def resolve(self, *arguments: str, **variables) -> Path:
        *reports, folder = self.finish(self.start(*arguments, **variables))[0].splitlines()
        self.progress = [(file, int(done), int(total)) for file, done, total in map(str.split, reports)]
        return Path(folder)

    def error(self, status: int, *arguments: str, **variables) -> str:
        """The one line that a failing run prints."""
        (message,) = self.finish(self.start(*arguments, **variables), status)[1].splitlines()
        self.assert_cache_is_sound()
        return message

    def assert_cache_is_sound(self) -> None:
        for blob in self.repository.glob("blobs/*"):
            data = blob.read_bytes()
            names = hashlib.sha256(data).hexdigest(), hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
            assert blob.suffix == ".incomplete" or blob.name in names
        for snapshot in self.repository.glob("snapshots/*"):
            assert all(link.is_file() for link in snapshot.iterdir())
        for ref in self.repository.glob("refs/main"):
            assert (self.repository / "snapshots" / ref.read_text()).is_dir()
