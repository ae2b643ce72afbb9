"""The servers at a location that answer, and the run's folder on each."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

from .._buckets import Bucket
from .._client import Client, split_location
from .._connection import Connection
from .._errors import Errc, Error, error
from .._status import ServiceInfo
from ._jobs import Job, run_all

if TYPE_CHECKING:
    from .._options import ClientOptions

_T = TypeVar("_T")
# The seconds that a silent server gets, where another could do the work.
PATIENCE = 3.0


def split_run(location: str) -> tuple[str, str]:
    """The address, and `BUCKET/RUN`."""
    address, folder = split_location(location)
    folder = folder.rstrip("/")
    if "/" not in folder or {"", ".", ".."} & set(folder.split("/")):
        raise error(Errc.invalid_argument, f"{location!r} is not ADDRESS/BUCKET/RUN, such as '@keepers/ckpt/run7'")
    return address, folder


def is_run(location: object) -> bool:
    with contextlib.suppress(Error):
        return isinstance(location, str) and bool(split_run(location))
    return False


class Keeper:
    """One server."""

    def __init__(self, connection: Connection, folder: str) -> None:
        info = connection.info
        self.connection = connection
        self.bucket = Bucket(connection, folder)
        self.address = info.peer
        self.host = info.peer.rpartition(":")[0]
        self.same_host = info.same_host
        self.id = info.server_id


def choose(keepers: Sequence[Keeper], turn: int, taken: Sequence[Keeper]) -> Keeper | None:
    """The server for one more copy of a file: on another host than this one, and than those of its other copies."""
    away = [keeper for keeper in keepers if not keeper.same_host]
    here = [keeper for keeper in keepers if keeper.same_host]
    hosts = {keeper.host for keeper in taken}
    for group in (away, here):
        in_turn = [group[(turn + at) % len(group)] for at in range(len(group))]
        if free := [keeper for keeper in in_turn if keeper not in taken]:
            return min(free, key=lambda keeper: keeper.host in hosts)
    return None


class Servers:
    """It leaves out a server that stops answering, for as long as it lives: one save, or one load."""

    def __init__(self, location: str, options: ClientOptions, least: int = 1) -> None:
        address, self.folder = split_run(location)
        self.location = location
        self.problems: dict[str, Error] = {}
        is_service = address.startswith("@")
        options = {"wait_for_server": not is_service, **options}
        self._client = Client(**options)
        try:
            entries: Sequence[str | ServiceInfo] = self._registered(address[1:], least) if is_service else [address]
            self.patience = PATIENCE if len(entries) > 1 else None
            connected = run_all(map(self._connect, entries))
            self.live = sorted((keeper for keeper in connected if keeper), key=lambda keeper: keeper.id)
            if len(self.live) < least:
                remedy = "start more, or lower copies" if self.live else "start them, or check the address"
                raise self.failure(f"{location} needs {least} of its servers, and has {len(self.live)}", remedy)
        except BaseException:
            self.close()
            raise

    def _registered(self, service: str, least: int) -> list[ServiceInfo]:
        try:
            entries = self._client.services(service, wait_for=least)
        except TimeoutError:
            entries = self._client.services(service, timeout=PATIENCE)
        return [entry for entry in entries if entry.name == service]

    def _connect(self, entry: str | ServiceInfo) -> Job[Keeper | None]:
        try:
            return Keeper((yield self._client.async_connect(entry, timeout=self.patience)), self.folder)
        except Error as raised:
            self.problems[entry if isinstance(entry, str) else entry.addresses[0]] = raised
            return None

    def note(self, keeper: Keeper, problem: Error) -> None:
        self.problems[keeper.address] = problem
        if problem.origin == "network" and keeper in self.live:
            self.live.remove(keeper)

    def failure(self, cause: str, remedy: str, code: Errc | None = None) -> Error:
        """An error that tells what the servers have answered."""
        code = code or next((problem.code for problem in reversed(self.problems.values())), Errc.unreachable)
        return error(code, f"{cause}{self.problems_told()}; {remedy}")

    def problems_told(self) -> str:
        return "".join(f" ({address}: {problem})" for address, problem in list(self.problems.items())[-3:])

    def on_each(self, work: Callable[[Keeper], Job[_T]]) -> dict[Keeper, _T]:
        """The results from the servers where it succeeds."""
        results: dict[Keeper, _T] = {}

        def attempt(keeper: Keeper) -> Job[None]:
            try:
                results[keeper] = yield from work(keeper)
            except Error as raised:
                self.note(keeper, raised)

        run_all([attempt(keeper) for keeper in self.live])
        return results

    def on_any(self, file: str, holders: Iterable[Keeper], work: Callable[[Keeper, float | None], Job[_T]]) -> Job[_T]:
        """Tries a file's holders in turn. `work` gets the timeout, which is the client's for the last of them."""
        left = list(holders)
        while left := [keeper for keeper in left if keeper in self.live]:
            keeper = left.pop(0)
            try:
                return (yield from work(keeper, PATIENCE if left else None))
            except Error as raised:
                self.note(keeper, raised)
        raise self.failure(f"no server gives {self.location}/{file}", "try again with a new Reader")

    def close(self) -> None:
        self._client.close()
