"""What clients reach. It guards the door, and relays each request to the replica of its session."""

import asyncio
import contextlib
import ipaddress
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from ray.exceptions import RayActorError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError, ReplicaUnavailableError
from ray.serve.handle import DeploymentHandle
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse

from unspool import _engine
from unspool._asgi import address_of
from unspool.ray._affinity import session_of
from unspool.ray._replica import Caller, Head

# A request that itself kills replicas must not get to try them all.
_ATTEMPTS = 2
_HEALTH_SECONDS = 10
# As in `unspool serve`: all bodies together may take so many times the limit of one, and a small one always passes.
_BODIES_HELD = 64
_SMALL_BODY_BYTES = 64 << 10
_LOST = (RayActorError, ReplicaUnavailableError)


@dataclass(frozen=True)
class Access:
    hosts: list[str]
    origins: list[str]
    api_keys: list[str] = field(repr=False)
    max_body_bytes: int
    client_timeout: float
    no_api_key: bool = False

    def guard(self) -> _engine.Guard:
        return _engine.Guard(self.hosts, self.origins, self.api_keys)


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _refusal(path: str, status: int, code: str, message: str) -> Response:
    return Response(_engine.error_body(status, code, message, path.encode()), status, media_type="application/json")


def _headers_in(lines: bytes) -> dict[str, str]:
    return dict(line.split(": ", 1) for line in lines.decode("latin-1").split("\r\n") if line)


async def _pieces_of(call: Any, path: str) -> AsyncIterator[bytes]:
    try:
        async for piece in call:
            yield piece
    except _LOST:
        yield _engine.error_event(503, "replica_lost", "the replica died: send the request again", path.encode())
    finally:
        call.cancel()


class Gateway:
    def __init__(self, replicas: DeploymentHandle[Any], access: Access) -> None:
        self._replicas = replicas
        self._access = access
        self._guard = access.guard()
        self._held_bytes = 0

    async def __call__(self, request: Request) -> Response:
        """Serve cancels this when the client leaves."""
        scope = request.scope
        path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/")) or "/"
        own, cors = self._guard.judge(request.method, path.encode(), scope["http_version"], scope["headers"])
        # `application` cannot know where Serve will listen.
        reached_at = (scope.get("server") or ["localhost"])[0]
        if not (self._access.api_keys or self._access.no_api_key or is_loopback(reached_at)):
            message = "this server answers only on loopback, since it has neither api_key nor no_api_key=True"
            response = _closing(_refusal(path, 403, "no_api_key", message))
        elif own:
            status, content_type, lines, body = own
            response = Response(body, status, _headers_in(lines), content_type or None)
        else:
            response = await self._answer(request, path)
        response.headers.update({"cache-control": "no-store", "x-content-type-options": "nosniff", **_headers_in(cors)})
        if response.status_code == 503:
            response.headers["retry-after"] = "1"
        return response

    async def _answer(self, request: Request, path: str) -> Response:
        limit = self._access.max_body_bytes
        size = int(request.headers.get("content-length", limit if "transfer-encoding" in request.headers else 0))
        if request.method in ("GET", "HEAD") and size > _SMALL_BODY_BYTES:
            return _closing(_refusal(path, 413, "body_too_large", f"{request.method} takes no body"))
        if _SMALL_BODY_BYTES < size <= limit and self._held_bytes + size > _BODIES_HELD * limit:
            return _closing(_refusal(path, 503, "overloaded", "too many large requests are waiting"))
        self._held_bytes += min(size, limit)
        try:
            return await self._read_and_relay(request, path)
        finally:
            self._held_bytes -= min(size, limit)

    async def _read_and_relay(self, request: Request, path: str) -> Response:
        seconds, limit = self._access.client_timeout, self._access.max_body_bytes
        try:
            body = await asyncio.wait_for(_body_of(request, limit), seconds)
        except (asyncio.TimeoutError, ClientDisconnect):
            return _closing(_refusal(path, 408, "request_timeout", f"the request did not arrive within {seconds} s"))
        if body is None:
            return _closing(_refusal(path, 413, "body_too_large", f"the body is over the limit of {limit} bytes"))

        session = session_of(path, request.headers, body, request.client.host if request.client else "")
        caller = Caller(*self._guard.caller_of(request.scope["headers"], address_of(request.scope)))
        relay = self._relay(session, request.method, path, body, caller)
        with contextlib.suppress(asyncio.TimeoutError, DeploymentUnavailableError):
            return await asyncio.wait_for(relay, _HEALTH_SECONDS if path == "/health" else None)
        return _refusal(path, 503, "no_replica", "no replica is ready")

    async def _relay(self, session: str, method: str, path: str, body: bytes, caller: Caller) -> Response:
        for _ in range(_ATTEMPTS):
            call: Any = self._replicas.options(stream=True, session_id=session).remote(method, path, body, caller)
            try:
                head: Head = await anext(call)
            except _LOST:
                # The client has seen nothing yet, and the router has now struck that replica off.
                continue
            except BackPressureError:
                return _refusal(path, 503, "queue_full", "every replica is busy, and the queue is full")
            except asyncio.CancelledError:
                call.cancel()
                raise
            if head.streamed:
                return StreamingResponse(_pieces_of(call, path), head.status, head.headers)
            return Response(head.body, head.status, head.headers)
        return _refusal(path, 503, "replica_lost", f"{_ATTEMPTS} replicas died while they ran this request")


async def _body_of(request: Request, limit: int) -> bytes | None:
    """None where it is too long."""
    if int(request.headers.get("content-length", 0)) > limit:
        return None
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > limit:
            return None
    return bytes(body)


def _closing(response: Response) -> Response:
    """Otherwise Ray's proxy would go on reading the body."""
    response.headers["connection"] = "close"
    return response
