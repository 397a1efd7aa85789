"""The reply of a `Service`, which is read while it is made."""

from __future__ import annotations

from unspool import _engine
from unspool._waiting import until_notified


class Reply:
    """The answer to a call, from when its status is known. `async for` gives the pieces of its body.

    Dropping or closing it cancels its work.
    """

    status: int
    content_type: str
    streamed: bool
    """Whether the body is a stream of events. Otherwise it is one piece, and all there."""
    headers: dict[str, str]
    """What to send with it, with names in lower case."""

    def __init__(self, native: _engine.Reply, first: bytes) -> None:
        self._native = native
        self._unread = first
        self._is_awaited = False
        self.status, self.content_type, self.streamed, allow = native.head()
        self.headers = {"content-type": self.content_type}
        if self.streamed:
            self.headers |= {"cache-control": "no-cache", "x-accel-buffering": "no"}
        else:
            self.headers["content-length"] = str(len(first))
        if self.status == 503:
            self.headers["retry-after"] = "1"
        if allow:
            self.headers["allow"] = allow

    def __aiter__(self) -> Reply:
        return self

    async def __anext__(self) -> bytes:
        if self._is_awaited:
            raise RuntimeError("another task is already waiting for this reply")
        piece, self._unread = self._unread, b""
        self._is_awaited = True
        try:
            while not piece:
                if self._native.done():
                    raise StopAsyncIteration
                piece = await more_of(self._native)
        finally:
            self._is_awaited = False
        return piece

    async def read(self) -> bytes:
        """All that is left of the body."""
        return b"".join([piece async for piece in self])

    def close(self) -> None:
        """Cancels the work, and ends the body."""
        self._unread = b""
        self._native.close()


async def more_of(native: _engine.Reply) -> bytes:
    """Waits for the engine, and returns what the body has gained, which may be nothing."""
    try:
        await until_notified(native.on_change)
        return native.poll()
    except BaseException:
        native.close()
        raise
