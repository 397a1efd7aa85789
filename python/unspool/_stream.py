"""A request that is read while it runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from unspool import _engine
from unspool._errors import Error
from unspool._results import Chunk, Result, chunk_of, result_of
from unspool._waiting import until_notified


class Stream:
    """The chunks of a running request, for `for` and `async for`. `Model.stream` makes it.

    The engine never waits for the reader. Dropping the stream cancels the request. So do leaving its `with` block,
    Ctrl-C while it waits, and the cancellation of a task that awaits it.
    """

    def __init__(self, native: _engine.Stream, engine: _engine.Engine) -> None:
        self._native = native
        self._engine = engine  # Or it would end with the last reference to its model.
        self._is_awaited = False
        self._process = os.getpid()

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> Chunk:
        with self._cancel_on_error():
            event = self._native.next()
        if event is None:
            raise StopIteration
        return chunk_of(event)

    def __aiter__(self) -> "Stream":
        return self

    async def __anext__(self) -> Chunk:
        if self._is_awaited:
            raise RuntimeError("another task is already waiting for this stream")
        self._is_awaited = True
        try:
            with self._cancel_on_error():
                await until_notified(self._native.on_change)
                event = self._native.next()
        finally:
            self._is_awaited = False
        if event is None:
            raise StopAsyncIteration
        return chunk_of(event)

    def result(self) -> Result:
        """Waits for the end, and returns everything, whatever has been read."""
        with self._cancel_on_error():
            return result_of(self._native.result())

    def close(self) -> None:
        """Cancels the request, from any thread. Unfinished choices end with the reason "cancelled"."""
        self._native.cancel()

    async def aclose(self) -> None:
        """The same, for `contextlib.aclosing`."""
        self.close()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _cancel_on_error(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise Error("a stream does not survive fork(): read it in the process that started it")
        # A traceback would keep the stream, and so the request, alive.
        try:
            yield
        except BaseException:
            self.close()
            raise
