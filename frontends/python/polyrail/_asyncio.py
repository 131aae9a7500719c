"""Awaiting. A loop sleeps on one descriptor, which the extension makes readable."""

from __future__ import annotations

import asyncio
import itertools
import weakref
from typing import Any, Generic, TypeVar

from ._core import Inbox, Transfer, _Bell
from ._errors import ClosedError, TimedOutError

_Item = TypeVar("_Item")

_tokens = itertools.count()


class _Listener:
    """One loop's waits. The loop owns it, as the reader of its bell."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell = _Bell()
        self.waits: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.bell.fileno(), self._wake)

    def _wake(self) -> None:
        for token in self.bell.take():
            future = self.waits.get(token)
            if future is not None and not future.done():
                future.set_result(None)


_listeners: weakref.WeakValueDictionary[weakref.ref[asyncio.AbstractEventLoop], _Listener] = (
    weakref.WeakValueDictionary()
)


async def _ready(subject: Transfer | Inbox[Any]) -> None:
    loop = asyncio.get_running_loop()
    listener = _listeners.get(weakref.ref(loop))
    if listener is None:
        listener = _listeners[weakref.ref(loop)] = _Listener(loop)
    token = next(_tokens)
    if not subject._watch(listener.bell, token):
        return
    try:
        future = listener.waits[token] = loop.create_future()
        await future
    finally:
        listener.waits.pop(token, None)
        subject._unwatch(token)


async def finish(transfer: Transfer) -> int:
    if not transfer.done():
        await _ready(transfer)
    return transfer.wait(0)


async def take(inbox: Inbox[_Item]) -> _Item:
    # The item is taken only after the last suspension, so a cancelled task loses none.
    while True:
        await _ready(inbox)
        try:
            return inbox.wait(0)
        except TimedOutError:
            continue  # another task or thread was first


class Items(Generic[_Item]):
    """An inbox's items, until its endpoint closes."""

    def __init__(self, inbox: Inbox[_Item]) -> None:
        self._inbox = inbox

    def __aiter__(self) -> Items[_Item]:
        return self

    async def __anext__(self) -> _Item:
        try:
            return await take(self._inbox)
        except ClosedError as error:
            if error.status != "closed":
                raise
            raise StopAsyncIteration from None
