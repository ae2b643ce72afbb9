"""What `keep` deletes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable

from .._errors import Error
from . import _format
from ._format import Manifest
from ._jobs import Job
from ._listing import Listing, Save
from ._servers import Keeper

# A save adds files as it goes. One that has added none for this many seconds is taken to be dead.
ABANDONED_AFTER = 600.0


def clear_unfinished(listing: Listing, step: int) -> None:
    """Makes room for a save of `step` that has no files yet, and that takes over from any unfinished one of it."""
    _remove(listing, _unfinished(listing, _manifests(listing), taken_over=step))


def prune(listing: Listing, newest: Save, keep: int) -> None:
    """After a save. Later steps stay: the run has gone back from them, and may want them yet."""
    manifests = _manifests(listing)
    readable = [save for save, manifest in manifests.items() if not listing.missing(manifest)]
    if newest not in readable:
        return
    oldest = sorted({save.step for save in readable if save.step <= newest.step})[-keep:][0]
    doomed = _unfinished(listing, manifests)
    for save, manifest in manifests.items():
        if save.step < oldest or (save.step == newest.step and save < newest):
            doomed |= {save.manifest, *manifest.sizes} & listing.steps[save.step]
    _remove(listing, doomed)


def _manifests(listing: Listing) -> dict[Save, Manifest]:
    manifests = {}
    for save in listing.saves:
        with contextlib.suppress(Error):
            manifests[save] = listing.manifest(save)
    return manifests


def _unfinished(listing: Listing, manifests: dict[Save, Manifest], taken_over: int | None = None) -> set[str]:
    """The files of dead saves. Any file may belong to a manifest that can't be read, so its step is left alone."""
    claimed = {file for save, manifest in manifests.items() for file in (save.manifest, *manifest.sizes)}
    unknown = {save.step for save in listing.saves if save not in manifests}
    doomed: set[str] = set()
    for step in listing.steps.keys() - unknown:
        loose = listing.steps[step] - claimed
        latest = max((copy.published for file in loose for copy in listing.copies[file].values()), default=0)
        if step == taken_over or time.time() - latest > ABANDONED_AFTER:
            doomed |= loose
    return doomed


def _remove(listing: Listing, doomed: set[str]) -> None:
    """A server that fails is left for the next save."""

    def names(keeper: Keeper) -> Iterable[str]:
        for step, files in listing.steps.items():
            here = [file for file in files & doomed if keeper in listing.copies[file]]
            folder = _format.folder_of(step)
            if here and files <= doomed and folder not in listing.shared:
                yield folder
            else:
                yield from sorted(here, key=lambda file: not file.endswith(".manifest"))

    def remove(keeper: Keeper) -> Job[None]:
        for name in names(keeper):
            with contextlib.suppress(FileNotFoundError):
                yield keeper.bucket.async_remove(name, recursive=True)

    listing.servers.on_each(remove)
