"""The routes of `unspool serve`, for any asyncio server. The protocols are the server's own code."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from unspool import _engine
from unspool._asgi import Receive, Send, address_of, serve
from unspool._errors import InputError
from unspool._model import Model
from unspool._reply import Reply, more_of
from unspool._requests import Fields, defaults_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A longer body is parsed and tokenized on another thread, so that other replies go on meanwhile.
_SMALL_BODY_BYTES = 16 << 10


class Service:
    """Every API route of `unspool serve`, without sockets. It is an ASGI application, and `handle` fits other servers.

    It checks no key, host or origin: that is left to what stands in front of it.

    Args:
        model: Best loaded with `interactive=True`.
        name: What clients see. Some pick their prompt template from it. By default the hub name, or the path's end.
        editor_context: The most prompt tokens on the editors' routes. By default it suits the model and device.
        max_choices: The largest `n` of a request.
        max_prompts: The most prompts in a request.
        max_queue: The most unfinished prompts. More get the status 503.
        max_body_bytes: A longer body gets the status 413 from the ASGI application.
        copilot_token: What Copilot's token route hands out.
        share_cache: Lets all clients share cached prompts and drafts.
        **defaults: Request fields. A request's own beat them.
    """

    def __init__(
        self,
        model: Model,
        *,
        name: str | None = None,
        editor_context: int | None = None,
        max_choices: int = 16,
        max_prompts: int = 64,
        max_queue: int = 1024,
        max_body_bytes: int = 4 << 20,
        copilot_token: str = "unspool",
        share_cache: bool = False,
        **defaults: Unpack[Fields],
    ) -> None:
        limits = {
            "editor_context": 1 if editor_context is None else editor_context,
            "max_choices": max_choices,
            "max_prompts": max_prompts,
            "max_queue": max_queue,
            "max_body_bytes": max_body_bytes,
        }
        for option, limit in limits.items():
            if not isinstance(limit, int) or not 0 < limit < 2**31:
                raise InputError(f"{option} must be a whole number from 1 to 2^31 - 1, not {limit!r}", option)
        is_path = os.path.isdir(model.name) or (os.path.isfile(model.name) and not model.name.endswith(".json"))
        own_name = os.path.basename(os.path.abspath(model.name)) if is_path else model.name
        self.model = model
        self.name = name or own_name
        self._max_body_bytes = max_body_bytes
        sizes = (editor_context or 0, max_choices, max_prompts, max_queue)
        self._native = _engine.Service(
            model._engine, self.name, defaults_of(defaults), *sizes, copilot_token, share_cache
        )

    @property
    def queued(self) -> int:
        """How many prompts count against `max_queue` now."""
        return self._native.queued()

    async def handle(
        self, method: str, target: str, body: bytes = b"", *, client: str = "", copilot_token: str = ""
    ) -> Reply:
        """Answers one HTTP request, such as `handle("POST", "/v1/completions", b'{"prompt":"Hi"}')`.

        It returns once the status is known: at the first token of a stream, and otherwise at the end. A bad call gives
        a reply, not an exception. Cancelling the task cancels the work. HEAD is answered like GET.

        Args:
            client: Who asks, such as a user's name. Only calls with the same one share cached prompts and drafts.
            copilot_token: This client's own, in place of the service's.
        """
        import asyncio

        name = client.encode(errors="surrogatepass")
        call = (method.encode(errors="replace"), target.encode(errors="replace"), bytes(body), name, copilot_token)
        if len(body) <= _SMALL_BODY_BYTES:
            native = self._native.handle(*call)
        else:
            native = await asyncio.to_thread(self._native.handle, *call)
        first = native.poll()
        while native.head()[0] == 0:
            first += await more_of(native)
        return Reply(native, first)

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        """The ASGI application. Each address is a client. One that leaves cancels its request."""
        handle = functools.partial(self.handle, client=address_of(scope))
        await serve(handle, self._max_body_bytes, scope, receive, send)
