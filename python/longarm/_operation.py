"""Operations in flight."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Generator, Iterable
from typing import Any, NoReturn, TypeVar

from . import _native
from ._asyncio import until_ended
from ._errors import Errc, Error, error

_T = TypeVar("_T")
_UNSET: Any = object()


class Operation(Coroutine[Any, Any, _T]):
    """Something that has started, and ends exactly once. Await it, make it a task, or call `wait`.

    Its memory is kept alive; leave that untouched until it ends. Dropping the operation before then cancels it.
    """

    __slots__ = ("_client", "_convert", "_native", "_steps", "_value")

    def __init__(
        self, native: _native.Operation[Any], client: _native.Client, convert: Callable[[Any], _T] | None = None
    ) -> None:
        self._native = native
        self._client = client
        self._convert = convert
        self._value: _T = _UNSET
        self._steps: Generator[Any, None, _T] | None = None

    def done(self) -> bool:
        """Whether it has ended. This makes no progress: waiting and `Client.poll` do."""
        return self._native.done()

    def cancel(self) -> None:
        """Asks it to end soon. It ends with `cancelled`, unless it has ended already or the answer is on its way."""
        self._native.cancel(False)

    def wait(self) -> _T:
        """Waits, then returns the value or raises the error. Ctrl-C cancels it, and leaves its memory safe."""
        if self._value is _UNSET:
            value = self._native.wait()
            self._value = value if self._convert is None else self._convert(value)
        return self._value

    def wait_for(self, timeout: float | None) -> bool:
        """Waits up to `timeout` seconds, and returns `done()`. The operation goes on either way."""
        return self._native.wait_for(timeout)

    def __await__(self) -> Generator[Any, None, _T]:
        if not self._native.done():
            yield from until_ended(self._native, self._client)
        return self.wait()

    # These three make it a coroutine, which is what `asyncio.create_task` and `asyncio.run` ask for.

    def send(self, value: None, /) -> Any:
        if self._steps is None:
            self._steps = self.__await__()
        return self._steps.send(value)

    def throw(self, exception: Any, /, *rest: Any) -> Any:
        if self._steps is None:  # The task was cancelled before its first step, but the operation is running.
            self._steps = self.__await__()
            kind = exception if isinstance(exception, type) else type(exception)
            if issubclass(kind, asyncio.CancelledError):
                try:
                    self._steps.send(None)
                except (StopIteration, Error):
                    raise exception from None
            else:
                self._native.abort()
        return self._steps.throw(exception, *rest)

    def close(self) -> None:
        """Cancels it, and waits until it has ended."""
        self._native.abort()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Operation can't be pickled or copied; wait for it, and pass its value")

    def __repr__(self) -> str:
        return f"<longarm.Operation {'done' if self.done() else 'in flight'}>"


def _abort(operations: list[Operation[Any]]) -> None:
    for operation in operations:
        operation._native.cancel(True)
    for operation in operations:
        operation._native.abort()


def wait_all(operations: Iterable[Operation[_T]]) -> list[_T]:
    """Waits until every operation has ended, then returns their values or raises the first error."""
    pending = list(operations)
    try:
        for operation in pending:
            operation.wait_for(None)
    except KeyboardInterrupt:
        _abort(pending)
        raise
    return [operation.wait() for operation in pending]


def wait_any(operations: Iterable[Operation[Any]]) -> int:
    """Waits until one of a client's operations has ended, and returns its index."""
    pending = list(operations)
    if not pending:
        raise error(Errc.invalid_argument, "wait_any has nothing to wait for")
    client = pending[0]._client
    if any(operation._client is not client for operation in pending):
        raise error(Errc.invalid_argument, "wait_any takes operations of one client only; asyncio.wait takes any")
    try:
        while True:
            for index, operation in enumerate(pending):
                if operation.done():
                    return index
            client.wait(0.02)
    except KeyboardInterrupt:
        _abort(pending)
        raise
