"""Version numbers, and what `changed_since` makes of them."""

from __future__ import annotations

import collections
import operator
from typing import Any

from .._native import weights as _native


class Version(int):
    """A version's number. It also knows its run and its tensors' digests, which `changed_since` compares."""

    _record: _native.Version

    @property
    def run(self) -> str:
        """Differs each time that the trainer starts, as its numbers may not."""
        return self._record.run

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def version_of(record: _native.Version) -> Version | None:
    if record.number == 0:
        return None
    version = Version(record.number)
    version._record = record
    return version


# The versions that this process has loaded most recently, with their locations.
_loaded: collections.deque[tuple[str, Version]] = collections.deque(maxlen=8)


def note_loaded(location: str, version: Version | None) -> None:
    if version is not None and not any(known is version for _, known in _loaded.copy()):
        _loaded.append((location, version))


def record_of(location: str, version: int | None) -> _native.Version | None:
    """None, so that nothing is skipped, for a plain number that is unknown or that two runs have used."""
    if version is None:
        return None
    if isinstance(version, Version):
        return version._record
    found = [known for where, known in _loaded.copy() if where == location and known == operator.index(version)]
    return found[-1]._record if len({known.run for known in found}) == 1 else None
