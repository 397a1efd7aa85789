"""Lets coroutines wait for the engine, with one file descriptor for each event loop and no thread.

The engine's thread only notes a number and signals. It never needs the GIL, so busy Python code cannot hold it up.
"""

import itertools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from unspool import _engine

if TYPE_CHECKING:
    import asyncio


class _Waiters:
    def __init__(self) -> None:
        self.notifier = _engine.Notifier()
        self.tickets = itertools.count()
        self.futures: dict[int, asyncio.Future[None]] = {}

    def answer(self) -> None:
        for ticket in self.notifier.take():
            future = self.futures.get(ticket)
            if future is not None and not future.done():
                future.set_result(None)


# A loop owns its waiters, through its reader.
_by_loop: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[_Waiters]]" = weakref.WeakKeyDictionary()


async def until_notified(arm: Callable[[_engine.Notifier, int], None]) -> None:
    """Gives `arm` a notifier and a ticket, and waits until the notifier reports it."""
    import asyncio

    loop = asyncio.get_running_loop()
    waiters = _by_loop[loop]() if loop in _by_loop else None
    if waiters is None:
        waiters = _Waiters()
        loop.add_reader(waiters.notifier.fileno(), waiters.answer)
        _by_loop[loop] = weakref.ref(waiters)
    ticket = next(waiters.tickets)
    future = waiters.futures[ticket] = loop.create_future()
    try:
        arm(waiters.notifier, ticket)
        await future
    finally:
        del waiters.futures[ticket]
