"""Drives a client from an asyncio event loop, through its descriptor and with no thread."""

from __future__ import annotations

import asyncio
import itertools
import signal
import sys
import weakref
from collections.abc import Generator
from typing import Any

from . import _native

_IDLE_SECONDS = 1.0


class _Driver:
    """One client on one loop. The loop's readers keep it alive, until it finds that nothing is being awaited."""

    def __init__(self, loop: asyncio.AbstractEventLoop, client: _native.Client) -> None:
        self._loop = loop
        self._client = client
        self._completions = _native.Completions()
        self._futures: dict[int, asyncio.Future[None]] = {}
        self._tokens = itertools.count()
        # The second descriptor tells of operations that another thread has driven to their end.
        self._descriptors = (client.fd(), self._completions.fd())
        for descriptor in self._descriptors:
            loop.add_reader(descriptor, self._poll)
        loop.call_later(_IDLE_SECONDS, self._leave_if_idle)

    def watch(self, operation: _native.Operation[Any]) -> asyncio.Future[None]:
        token = next(self._tokens)
        future = self._futures[token] = self._loop.create_future()
        operation.watch(self._completions, token)
        return future

    def _poll(self) -> None:
        for token in self._completions.poll(self._client):
            future = self._futures.pop(token, None)
            if future is not None and not future.done():
                future.set_result(None)

    def _leave_if_idle(self) -> None:
        self._futures = {token: future for token, future in self._futures.items() if not future.cancelled()}
        if self._futures:
            self._loop.call_later(_IDLE_SECONDS, self._leave_if_idle)
            return
        del _drivers[id(self._loop), id(self._client)]
        for descriptor in self._descriptors:
            self._loop.remove_reader(descriptor)


# A driver holds its loop and its client, so their IDs aren't reused while it is here.
_drivers: weakref.WeakValueDictionary[tuple[int, int], _Driver] = weakref.WeakValueDictionary()


def _watch(operation: _native.Operation[Any], client: _native.Client) -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    key = id(loop), id(client)
    driver = _drivers.get(key)
    if driver is None:
        driver = _drivers[key] = _Driver(loop, client)
    return driver.watch(operation)


def _after_ctrl_c() -> bool:
    """Whether tasks are being cancelled because of Ctrl-C, which `asyncio.run` shows in no public way."""
    if isinstance(sys.exc_info()[1], KeyboardInterrupt):  # Python 3.10 cancels them while that is being raised.
        return True
    runner = getattr(getattr(signal.getsignal(signal.SIGINT), "func", None), "__self__", None)
    return bool(getattr(runner, "_interrupt_count", 0))


def until_ended(operation: _native.Operation[Any], client: _native.Client) -> Generator[Any, None, None]:
    """Waits for the operation. A cancelled task cancels it, and goes on waiting until it has ended."""
    cancelled: asyncio.CancelledError | None = None
    while not operation.done():
        try:
            yield from _watch(operation, client)
        except asyncio.CancelledError as raised:
            again, cancelled = cancelled is not None, raised
        except BaseException:
            operation.abort()
            raise
        else:
            continue
        operation.cancel(again or _after_ctrl_c())
    if cancelled is not None:
        try:
            raise cancelled
        finally:
            cancelled = None  # The traceback holds this frame.
