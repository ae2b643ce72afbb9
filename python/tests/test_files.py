"""Directories in and out."""

import asyncio
import os

import pytest

import longarm


@pytest.fixture
def source(server, tmp_path):
    folder = tmp_path / "in"
    (folder / "sub").mkdir(parents=True)
    (folder / "big").write_bytes(os.urandom(5 << 20))
    (folder / "sub/größe.txt").write_text("small")
    server.publish_directory("model", folder)
    return folder


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_sync_fetches_what_differs_and_deletes_only_if_told(server, address, source, tmp_path, transport):
    mirror, seen = tmp_path / "out", []
    result = longarm.sync(f"{address}/model", mirror, transport=transport, progress=lambda *counts: seen.append(counts))
    assert (result.fetched, result.transport, seen[-1]) == (2, transport, (result.bytes, result.bytes))
    assert contents(mirror) == contents(source)

    (mirror / "mine").write_text("mine")
    longarm.Region.wrap(b"new").save(source / "sub/größe.txt")
    server.publish_directory("model", source, map=True)
    result = asyncio.run(longarm.async_sync(f"{address}/model/", mirror, transport=transport))
    assert (result.fetched, result.unchanged, result.deleted) == (1, 1, 0)
    assert longarm.sync(f"{address}/model", str(mirror), delete=True).deleted == 1
    assert contents(mirror) == contents(source)


def test_mistakes_are_named_and_change_nothing(server, address, source, tmp_path):
    for path in (tmp_path / "none", source / "big", ""):
        with pytest.raises(longarm.Error):
            server.publish_directory("model", path)
    with pytest.raises(FileNotFoundError, match="other"):
        longarm.sync(f"{address}/other", tmp_path / "out")
    with pytest.raises(longarm.Error):
        longarm.sync(f"{address}/model", "")
    assert longarm.sync(f"{address}/model", tmp_path / "out").fetched == 2


def test_a_copy_is_an_operation(server, address, source):
    client = longarm.Client()
    copies = longarm.async_copy_regions(client, f"{address}/model").wait()
    assert bytes(copies["/big"]) == (source / "big").read_bytes()

    async def give_up():
        await asyncio.wait_for(longarm.async_copy_regions(client, f"{address}/later", wait=True), 0.05)

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(give_up())
