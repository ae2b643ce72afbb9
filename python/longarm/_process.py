"""What concerns the whole process: the background thread, Ctrl-C, fork and exit."""

from __future__ import annotations

import atexit
import logging
import os
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from . import _native
from ._errors import Errc, error

if TYPE_CHECKING:
    from typing_extensions import Self

logger = logging.getLogger("longarm")
logger.addHandler(logging.NullHandler())
_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)

_T = TypeVar("_T")


class _Stoppable(Protocol):
    def stop(self) -> None: ...


class Process:
    """This process's state. A forked child starts with a new one."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.servers: weakref.WeakSet[_Stoppable] = weakref.WeakSet()
        self.has_thread = False


current = Process()


def _after_fork() -> None:
    global current
    current = Process()


def _pass_on_events() -> None:
    _native.release_memory()
    for level, line in _native.take_log_lines():
        logger.log(_LEVELS[level], "%s", line)


def _watch_events() -> None:
    while True:
        _native.wait_for_events()
        try:
            _pass_on_events()
        except Exception:  # A log filter of the program's has raised; memory must still be released.
            traceback.print_exc()


def start_thread(name: str, body: Callable[[], object]) -> threading.Thread | None:
    """Starts a daemon thread. None if that is refused, as it is while the interpreter exits."""
    thread = threading.Thread(target=body, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def start_background() -> None:
    """Makes sure of the thread that passes on the library's logs, and releases memory that the library is done with."""
    with current.lock:
        if not current.has_thread:
            _native.start_logging()
            current.has_thread = start_thread("longarm-events", _watch_events) is not None


def _at_exit() -> None:
    _native.note_exit()
    for server in list(current.servers):
        server.stop()
    _native.stop_logging()
    _pass_on_events()


os.register_at_fork(after_in_child=_after_fork)
atexit.register(_at_exit)


def interruptible(work: Callable[[], _T]) -> _T:
    """Runs a native call that can't be cancelled on another thread, so that Ctrl-C ends the wait for it.

    The call then goes on by itself, so it must not write to the caller's memory.
    """
    values: list[_T] = []
    errors: list[BaseException] = []
    ended = threading.Event()

    def run() -> None:
        try:
            values.append(work())
        except BaseException as raised:
            errors.append(raised)
        ended.set()

    if start_thread("longarm-call", run) is None:
        return work()
    while not ended.wait(0.02):  # A signal that another thread has caught is seen only between waits.
        pass
    if errors:
        raise errors.pop()
    return values.pop()


def sized(size: object, work: Callable[[], _T]) -> _T:
    """As `interruptible`, for work that takes long only if it is on many bytes."""
    return work() if isinstance(size, int) and size <= 16 << 20 else interruptible(work)


class _Closable(Protocol):
    def close(self) -> None: ...


_Handle = TypeVar("_Handle", bound=_Closable)


class Closing:
    """Closes at the end of `with`, and of `async with`."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


class Reopening(Closing, Generic[_Handle]):
    """A handle that is opened again, on first use, in a process that it has reached by fork or pickle."""

    _handle: _Handle
    _opened_in: Process | None = None
    _closed = False
    # The client that `longarm.open` or `longarm.connect` made for this handle alone.
    _private_client: _Closable | None = None

    def _reopen(self) -> _Handle:
        raise NotImplementedError

    def _adopt(self, handle: _Handle) -> None:
        self._handle = handle
        self._opened_in = current

    def _live(self) -> _Handle:
        if self._opened_in is not current:
            if self._closed:
                raise error(Errc.closed, f"this {type(self).__name__} has been closed")
            handle = self._reopen()
            with current.lock:
                if self._opened_in is not current:
                    self._adopt(handle)
        return self._handle

    def close(self) -> None:
        """Closes it now. Its operations end with `cancelled`, and later ones fail with `closed`."""
        self._closed = True
        if self._private_client is not None:
            self._private_client.close()
        if self._opened_in is current:
            self._handle.close()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in ("_handle", "_opened_in")}

    # As in C++, copies share the handle. A copy made by pickling would lose the token.
    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self
