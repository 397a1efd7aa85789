"""Carries calls and replies over ASGI.

The functions import asyncio themselves, since it is slow to load and `import unspool` loads this module.
"""

from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any

from unspool import _engine
from unspool._reply import Reply

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
Handle = Callable[[str, str, bytes], Awaitable[Reply]]


def address_of(scope: Mapping[str, Any]) -> str:
    """uvicorn takes a local peer's X-Forwarded-For for the address. Such a claim never passes for a direct client."""
    address: str = (scope.get("client") or [""])[0]
    is_claimed = any(name.lower() == b"x-forwarded-for" for name, _ in scope.get("headers", ()))
    return f"forwarded {address}" if is_claimed else address


async def _send_head(send: Send, status: int, headers: Mapping[str, str]) -> None:
    pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": pairs})


def _path_of(scope: Mapping[str, Any]) -> str:
    path: str = scope["path"]
    root = scope.get("root_path", "").rstrip("/")
    return (path.removeprefix(root) or "/") if f"{path}/".startswith(f"{root}/") else path


async def _answer(handle: Handle, scope: Mapping[str, Any], body: bytes, send: Send) -> None:
    reply = await handle(scope["method"], _path_of(scope), body)
    try:
        await _send_head(send, reply.status, reply.headers)
        if scope["method"] != "HEAD":
            async for piece in reply:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": b""})
    finally:
        reply.close()


async def _until_gone(receive: Receive) -> None:
    import asyncio

    while (await receive())["type"] != "http.disconnect":
        await asyncio.sleep(0)


async def _live(receive: Receive, send: Send) -> None:
    for stage in ("startup", "shutdown"):
        await receive()
        await send({"type": f"lifespan.{stage}.complete"})


async def serve(handle: Handle, max_body_bytes: int, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
    import asyncio

    if scope["type"] == "lifespan":
        return await _live(receive, send)
    if scope["type"] != "http":
        return await send({"type": "websocket.close"})

    body = bytearray()
    has_more = True
    while has_more:
        message = await receive()
        if message["type"] == "http.disconnect":
            return
        body += message.get("body", b"")
        has_more = message.get("more_body", False)
        if len(body) > max_body_bytes:
            reason = f"the body is longer than {max_body_bytes} bytes"
            refusal = _engine.error_body(413, "body_too_large", reason, _path_of(scope).encode(errors="replace"))
            await _send_head(send, 413, {"content-type": "application/json"})
            return await send({"type": "http.response.body", "body": refusal})

    tasks = [asyncio.create_task(_answer(handle, scope, bytes(body), send)), asyncio.create_task(_until_gone(receive))]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
