"""One copy of the model behind the gateway."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from ray import serve

from unspool._errors import Error
from unspool._model import Model
from unspool._service import Service


class Head(NamedTuple):
    status: int
    headers: dict[str, str]
    streamed: bool
    body: bytes
    """All of it, where it is not streamed."""


class Caller(NamedTuple):
    client: str
    copilot_token: str


class Replica:
    def __init__(self, model: str, options: dict[str, Any], service: dict[str, Any]) -> None:
        self._service = Service(Model(model, **options), **service)
        self._id = serve.get_replica_context().replica_id.unique_id

    async def __call__(self, method: str, path: str, body: bytes, caller: Caller) -> AsyncIterator[Head | bytes]:
        """The head, and then the pieces of a stream."""
        reply = await self._service.handle(method, path, body, client=caller.client, copilot_token=caller.copilot_token)
        try:
            headers = reply.headers | {"x-unspool-replica": self._id}
            yield Head(reply.status, headers, reply.streamed, b"" if reply.streamed else await reply.read())
            async for piece in reply:
                yield piece
        finally:
            reply.close()

    async def check_health(self) -> None:
        """Serve replaces a replica for which this raises."""
        if self._service.model.failed:
            reply = await self._service.handle("GET", "/health")
            raise Error((await reply.read()).decode())
