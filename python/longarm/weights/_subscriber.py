"""Keeping a model up with a trainer."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .. import _process
from .._client import Client
from .._errors import Errc, Error, error
from .._native import weights as _native
from . import _modules, _versions
from ._targets import Targets

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from .._options import ClientOptions

_SIGNAL_INTERVAL = 0.05  # Ctrl-C is seen only between two waits.


def _write_counts(targets: Targets) -> list[int] | None:
    """How often torch has written each tensor. None if it doesn't count that for all of them."""
    kind: Any = getattr(sys.modules.get("torch"), "Tensor", ())
    tensors = list(targets.tensors.values())
    if not all(isinstance(tensor, kind) and not tensor.is_inference() for tensor in tensors):
        return None
    return [each._version for tensor in tensors for each in (tensor, getattr(tensor, "_local_tensor", tensor))]


class _Start:
    """Makes the library's subscriber. If slices depend on the served shapes, a thread waits for those first."""

    def __init__(self, client: Client, location: str, targets: Targets, convert: bool) -> None:
        self.ended = threading.Event()
        self.handle: _native.Subscriber | None = None
        self.failure: Exception | None = None
        self._shapes: dict[str, tuple[str, Sequence[int]]] = {}
        self._client = client
        self._lock = threading.Lock()
        self._closed = False

        def run() -> None:
            try:
                if names := targets.needs_shapes():
                    self._learn_shapes(location, names)
                with self._lock:
                    if not self._closed:
                        counted = _write_counts(targets) is not None
                        self.handle = _native.subscribe(
                            client._live(), location, targets.placed(self.look_up), convert, counted
                        )
            except Exception as raised:
                self.failure = raised
            client.close()
            self.ended.set()

        if not targets.needs_shapes() or _process.start_thread("longarm-subscribe", run) is None:
            run()

    def _learn_shapes(self, location: str, names: list[str]) -> None:
        weights = _native.follow(self._client._live(), location, math.inf).next().wait()
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                self._shapes[name] = weights.tensor(name)

    def look_up(self, name: str) -> tuple[str, Sequence[int]]:
        if name not in self._shapes:
            raise FileNotFoundError(name)
        return self._shapes[name]

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._client.close()
        if self.handle is not None:
            self.handle.close()


class Subscriber:
    """Keeps a torch module, or a dict of tensors or views, up with a trainer.

    It fetches each new version in the background, by patches where it can, and tries again after any failure of a
    server or the network. Only `apply` touches the tensors. The trainer may start later, or restart.

    `slices`, `sources` and `convert` are as for `Weights.load_into`. The other options are `longarm.Client`'s.
    """

    def __init__(
        self,
        location: str,
        tensors: Any,
        *,
        slices: Mapping[str, Any] | None = None,
        sources: Mapping[str, str] | None = None,
        convert: bool = False,
        **options: Unpack[ClientOptions],
    ) -> None:
        if isinstance(tensors, Mapping):
            _modules.refuse_copies(tensors)
        self._location = location
        self._given = (tensors, slices, sources)
        self._targets = Targets(*self._given)
        self._write_counts = _write_counts(self._targets)
        self._version: _versions.Version | None = None
        self._closed = False
        self._process = _process.current
        self._start = _Start(Client(**options), location, self._targets, bool(convert))
        self._finalizer = weakref.finalize(self, _close_in, self._process, self._start)
        if self._start.failure is not None:
            raise self._start.failure

    @property
    def version(self) -> _versions.Version | None:
        """The version that `apply` has put into the tensors last."""
        return self._version

    def apply(
        self, wait: bool = False, *, version: int | None = None, timeout: float | None = None
    ) -> _versions.Version | None:
        """Puts the version that has arrived into the tensors, whole, and returns it. If none has, it returns None.

        With `wait`, it waits for one. With `version`, it waits until the tensors hold that one or a later one, of the
        trainer's present run. A wait raises `TimeoutError` after `timeout` seconds, if that is given. A mistake, such
        as a wrong name or type, is raised. Nothing else may use the tensors meanwhile.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        waits, pause = wait or version is not None, 0.0
        while True:
            applied = self._apply_arrived(pause)
            if version is None and (applied is not None or not waits):
                return applied
            if version is not None and (self._version or 0) >= version and (applied or self._is_current()):
                return self._version
            pause = min(_SIGNAL_INTERVAL, deadline - time.monotonic())
            if pause <= 0:
                wanted = "a new version" if version is None else f"version {version}"
                raise error(Errc.timed_out, f"timed out after {timeout} s waiting for {wanted} of {self._location}")

    def forget(self) -> None:
        """Says that the tensors no longer hold their version, so that everything is read again.

        It is needed only after a small write that torch doesn't count, such as one through `.data`.
        """
        if handle := self._live(0):
            handle.forget()

    def _live(self, patience: float) -> _native.Subscriber | None:
        if self._process is not _process.current:
            raise error(Errc.invalid_argument, "this subscriber is of the process that forked this one; make another")
        self._start.ended.wait(patience)
        if self._closed:
            raise error(Errc.closed, "this subscriber has been closed")
        if self._start.failure is not None:
            raise self._start.failure
        return self._start.handle

    def _look_at_tensors(self, handle: _native.Subscriber) -> None:
        """Tells the library where they are now, and whether torch has written them."""
        into, slices, sources = self._given
        # The copies that some modules give are ours alone, and hold the base of the next patch.
        module = self._targets.module
        targets = Targets(module if module and module.has_copies else into, slices, sources)
        handle.set_tensors(targets.placed(self._start.look_up))
        self._targets = targets
        counts = _write_counts(targets)
        if counts != self._write_counts:
            self._write_counts = counts
            handle.forget()

    def _is_current(self) -> bool:
        handle = self._live(0)
        if handle is None:
            return False
        self._look_at_tensors(handle)
        current = handle.is_current()
        if current:
            self._hand_back()
        return current

    def _hand_back(self) -> None:
        try:
            self._targets.hand_back()
        except Error:
            self.forget()
            raise
        self._write_counts = _write_counts(self._targets)

    def _apply_arrived(self, patience: float) -> _versions.Version | None:
        handle = self._live(patience)
        if handle is None or not handle.wait(patience):
            return None
        self._look_at_tensors(handle)
        record = handle.apply()
        if record is None:
            return None
        self._targets.note_writes(self._targets.keys)
        self._hand_back()
        self._version = _versions.version_of(record)
        return self._version

    def close(self) -> None:
        """Stops fetching, from any thread, and frees what has arrived."""
        self._closed = True
        self._finalizer()

    def __repr__(self) -> str:
        version = "" if self._version is None else f" version {self._version}"
        return f"<longarm.weights.Subscriber {self._location!r}{version}{' closed' * self._closed}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _close_in(process: _process.Process, start: _Start) -> None:
    if process is _process.current:
        start.close()
