"""Runs a server's handlers on Python's own threads, so that the server's threads never wait for the GIL."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from . import _native, _process
from ._arrays import Data, payload
from ._errors import Error


class Call:
    """A call, as its handler sees it.

    Attributes:
        method: the name that was called.
        args: the small arguments.
        input: the bulk data, with no copy. The handler may keep it.
        output_space: how many bytes of output the client has room for.
        token: the name of the client's token. Empty for the server's own, and where there is none.
    """

    __slots__ = ("_handle", "args", "input", "method", "output_space", "token")

    def __init__(
        self, handle: _native.Call, method: str, args: bytes, input: _native.Block, output_space: int, token: str
    ) -> None:
        self._handle = handle
        self.method = method
        self.args = args
        self.input = memoryview(input)
        self.output_space = output_space
        self.token = token

    @property
    def cancelled(self) -> bool:
        """True once the client has given up or gone. An answer is then thrown away."""
        return self._handle.cancelled()

    def reply(self, result: Data | str = b"", output: Data | str = b"") -> None:
        """Answers now, with a result of up to 1024 bytes beside the output. What the handler returns is then ignored.

        The output is copied, unless it is from `Server.allocate`; leave such a buffer unchanged.
        """
        self._handle.reply(payload(result), payload(output))

    def fail(self, message: str) -> None:
        """Gives the client `handler_failed` with this message, as raising does, but logs nothing."""
        self._handle.fail(message)

    def __repr__(self) -> str:
        return f"<longarm.Call {self.method!r} args={self.args!r}>"


Handler = Callable[[Call], Any]


def _answer(call: Call, returned: Any) -> None:
    if not call._handle.answered():
        call.reply(output=returned)


def _report(call: Call, raised: BaseException) -> None:
    try:
        message = f"{type(raised).__name__}: {raised}".encode(errors="backslashreplace").decode()
    except Exception:
        message = type(raised).__name__
    with contextlib.suppress(Error):  # It has been answered already.
        call.fail(message)
    if not isinstance(raised, asyncio.CancelledError):
        _process.logger.warning("the handler of %r raised", call.method, exc_info=raised)


async def _finish(call: Call, awaitable: Awaitable[Any]) -> None:
    try:
        _answer(call, await awaitable)
    except BaseException as raised:
        _report(call, raised)
        if isinstance(raised, (KeyboardInterrupt, asyncio.CancelledError, GeneratorExit)):
            raise


class Dispatcher:
    """One server's handlers, and the threads that run them. A thread is added when all are busy."""

    def __init__(self, most_threads: int) -> None:
        self.calls = _native.Calls()
        self._handlers: dict[str, tuple[Handler, asyncio.AbstractEventLoop | None]] = {}
        self._lock = threading.RLock()  # The garbage collector may run `close` on a thread that holds it.
        self._closed = False
        self._threads_left = most_threads
        self._idle = 0
        self._own_loop: asyncio.AbstractEventLoop | None = None
        self._awaited: set[concurrent.futures.Future[None]] = set()
        self._process = _process.current

    def add(self, method: str, handler: Handler) -> None:
        try:
            self._handlers[method] = handler, asyncio.get_running_loop()
        except RuntimeError:
            self._handlers[method] = handler, None
        self._count_idle(0)

    def close(self) -> None:
        if self._process is not _process.current:
            return
        self.calls.close()
        self._handlers.clear()
        with self._lock:
            self._closed = True
            awaited = list(self._awaited)
            loop, self._own_loop = self._own_loop, None
        for future in awaited:
            future.cancel()
        if loop is not None:
            loop.call_soon_threadsafe(loop.stop)

    def _count_idle(self, change: int) -> None:
        with self._lock:
            self._idle += change
            if self._idle == 0 and self._threads_left > 0 and _process.start_thread("longarm-handler", self._work):
                self._threads_left -= 1
                self._idle += 1

    def _work(self) -> None:
        while self._run_one():
            self._count_idle(+1)

    def _run_one(self) -> bool:
        taken = self.calls.take()
        if taken is None:
            return False
        self._count_idle(-1)
        call = Call(*taken)
        try:
            handler, loop = self._handlers.get(call.method, (None, None))
            if handler is None or call.cancelled:
                call.fail("the call was given up before its handler ran")
            elif inspect.isawaitable(returned := handler(call)):
                self._await(call, returned, loop)
            else:
                _answer(call, returned)
        except BaseException as raised:
            _report(call, raised)
        return True

    def _await(self, call: Call, awaitable: Awaitable[Any], loop: asyncio.AbstractEventLoop | None) -> None:
        with self._lock:
            if self._closed:
                if inspect.iscoroutine(awaitable):
                    awaitable.close()
                return call.fail("the server is stopping")
            if loop is None or loop.is_closed():
                loop = self._own_loop = self._own_loop or _start_loop()
            future = asyncio.run_coroutine_threadsafe(_finish(call, awaitable), loop)
            self._awaited.add(future)
        future.add_done_callback(self._awaited.discard)


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=_run_loop, args=(loop,), name="longarm-asyncio", daemon=True).start()
    return loop


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    with contextlib.closing(loop):
        loop.run_forever()
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks))
