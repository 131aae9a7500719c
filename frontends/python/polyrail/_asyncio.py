"""Awaiting. A loop sleeps on one descriptor, which the extension makes readable."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import weakref
from typing import Any, Generic, TypeVar

from ._core import Inbox, Transfer, _Bell
from ._errors import ClosedError, TimedOutError

_Item = TypeVar("_Item")

# Nothing rings for a receive that is parked behind one that was given up on.
_SECONDS_WHILE_PARKED = 0.005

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


async def _ended(transfer: Transfer) -> None:
    while not transfer._has_ended():
        await (asyncio.sleep(_SECONDS_WHILE_PARKED) if transfer._is_parked() else _ready(transfer))


async def _end_or_give_up(transfer: Transfer, cancellation: BaseException | None = None) -> None:
    """Lets the loop run at least once. A cancellation is raised only once the buffer is quiet."""
    if cancellation is None:
        try:
            await asyncio.sleep(0)
            return await _ended(transfer)
        except asyncio.CancelledError as error:
            cancellation = error
        except GeneratorExit:  # its task was destroyed
            transfer.close()
            raise
    try:
        transfer._give_up()
        while not transfer._has_ended():
            with contextlib.suppress(asyncio.CancelledError):
                await _ended(transfer)
        raise cancellation
    finally:
        cancellation = None  # its traceback holds this frame, and so the transfer


async def finish(transfer: Transfer, cancellation: BaseException | None = None) -> int:
    await _end_or_give_up(transfer, cancellation)
    return transfer.wait(0)


def step(transfer: Transfer, error: BaseException | None) -> Any:
    """Runs a transfer as a task's own coroutine.

    A task that is cancelled before its first step never begins its coroutine. Were that a wrapper
    around the transfer, the transfer would go on.
    """
    task: Any = asyncio.current_task()
    if not hasattr(task, "_polyrail_steps"):
        task._polyrail_steps, error = finish(transfer, error), None
    return task._polyrail_steps.send(None) if error is None else task._polyrail_steps.throw(error)


async def enter(transfer: Transfer) -> Transfer:
    return transfer


async def leave(transfer: Transfer, raised: bool) -> None:
    transfer._begin_leaving(raised)
    # A cancellation here would lose a message that the block has taken, and nothing is left to end.
    if not transfer._is_claimed():
        await _end_or_give_up(transfer)
    transfer._end_leaving(raised)


async def take(inbox: Inbox[_Item]) -> _Item:
    # The item is taken only after the last suspension, so a cancelled task loses none.
    await asyncio.sleep(0)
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
