"""Regions, folders, transfers and atomics."""

import concurrent.futures
import pathlib
import random
import select

import numpy
import pytest

import longarm


def test_random_ranges_match_the_servers_memory(remote, memory, transport):
    chance = random.Random(1)
    assert (remote.size, remote.transport, remote.info.writable) == (1 << 20, transport, True)
    for _ in range(60):
        size = chance.choice([0, 1, 64, 4097, 200_000])
        offset = chance.randrange(remote.size - size + 1)
        data, into = chance.randbytes(size), bytearray(size)
        remote.write(offset, data)
        remote.read_into(offset, into)
        assert memory[offset : offset + size] == data == into == remote.read(offset, size)
    assert remote.read() == memory
    assert remote.read(1000) == memory[1000:]
    assert remote.read(remote.size) == b""


def test_a_transfer_too_long_for_the_calling_thread_is_whole(server, address, transport):
    data = random.Random(2).randbytes(20 << 20)
    region = server.publish("large", longarm.Region.create(len(data)))
    with longarm.open(f"{address}/large", transport=transport) as large:
        large.write(0, data)
        assert bytes(region) == data
        assert large.read() == data


def test_many_extents_and_strided_slices(remote, memory):
    matrix = numpy.frombuffer(memory, numpy.int32).reshape(512, 512)
    matrix[:] = numpy.arange(matrix.size).reshape(512, 512)
    part = numpy.empty((10, 4), numpy.int32)
    remote.read_strided((5 * 512 + 8) * 4, [(10, 2048)], part)
    assert (part == matrix[5:15, 8:12]).all()
    remote.write_strided(0, [(10, 2048)], part)
    assert (matrix[:10, :4] == part).all()

    remote.write_many((100 * i, bytes([i]) * 3) for i in range(50))
    pieces = [bytearray(3) for _ in range(50)]
    remote.read_many(zip(range(0, 5000, 100), pieces, strict=True))
    assert pieces == [bytes([i]) * 3 for i in range(50)]


def test_atomics_from_many_threads_lose_nothing(remote):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: remote.fetch_add(8, 1), range(400))) == list(range(400))
    assert remote.fetch_add(8, -1) == 400
    assert remote.compare_exchange(8, 0, 5) == 399
    assert remote.compare_exchange(8, 399, 2**64 - 1) == 399
    assert remote.read(8, 8) == b"\xff" * 8


def test_operations_are_waited_for_together_or_polled(server, address, memory, transport):
    memory[:4] = b"abcd"
    with longarm.Client(transport=transport) as client:
        region = client.connect(address).open("scratch")
        assert longarm.wait_all(region.async_read(i, 1) for i in range(4)) == [b"a", b"b", b"c", b"d"]
        never = client.connect(address).async_open("later", wait=True)
        assert longarm.wait_any([never, region.async_read(0, 1)]) == 1
        assert not never.wait_for(0.01) and "in flight" in repr(never)
        server.publish("later", longarm.Region.create(3))
        while not never.done():
            assert select.select([client.fd()], [], [], 30)[0]
            client.poll()
        assert never.wait() is never.wait() and never.wait().size == 3


def test_threads_may_wait_for_one_operation_while_another_cancels_it(address):
    opening = longarm.connect(address).async_open("never", wait=True)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        waits = [pool.submit(opening.wait) for _ in range(3)]
        assert not opening.wait_for(0.05)
        opening.cancel()
        assert [wait.exception().code for wait in waits] == ["cancelled"] * 3


def test_files_are_loaded_or_mapped(server, address, transport, tmp_path):
    path = tmp_path / "mod\udcffel.bin"
    path.write_bytes(b"contents")
    loaded = server.publish("loaded", longarm.Region.load(path))
    mapped = server.publish("mapped", longarm.Region.map(path))
    for name in ("loaded", "mapped"):
        assert longarm.open(f"{address}/{name}", transport=transport).read() == b"contents"
    assert (len(loaded.digest), mapped.digest, mapped.size) == (32, "", 8)
    mapped.set_digest()
    assert mapped.digest == loaded.digest
    with pytest.raises(BufferError, match="mapped file"):
        memoryview(mapped)
    with pytest.raises(FileNotFoundError, match="missing"):
        longarm.Region.load(pathlib.Path("missing"))
    with pytest.raises(ValueError, match="null byte"):
        longarm.Region.load(f"{path}\0.old")


def shared(data):
    region = longarm.Region.create(len(data), writable=False)
    memoryview(region)[:] = data
    return region


def test_a_folder_is_one_version_and_the_next_can_be_waited_for(server, address, transport):
    server.publish_folder("w", {"a": shared(b"a1"), "sub/b": shared(b"b1")})
    with longarm.connect(address, transport=transport) as node, node.open_folder("w/") as old:
        moved = node.async_open_folder("w", after=old.id)
        assert not moved.wait_for(0.02)
        server.publish_folder("w", {"a": shared(b"a2")})
        assert (old.name, [region.name for region in old.regions]) == ("w", ["a", "sub/b"])
        assert (old.open("sub/b").read(), moved.wait().open("a").read()) == (b"b1", b"a2")
        assert [region.name for region in node.list()] == ["w/a"]


def test_an_unpublished_region_is_kept_and_a_revoked_one_is_not(server, remote):
    server.unpublish("scratch")
    assert remote.read(0, 1) == b"\0"
    assert server.status().held[0].region.name == "scratch"
    assert server.revoke("scratch") and not server.revoke("scratch")
    for _ in range(2):  # On tcp, the first may only find that the connection has gone.
        with pytest.raises(longarm.Error) as raised:
            remote.read(0, 1)
    assert raised.value.code == "stale"


def test_a_view_shows_the_region_and_keeps_its_writes_private(memory, address):
    memory[:2] = b"ab"
    with longarm.open(f"{address}/scratch", transport="local") as region:
        view = numpy.from_dlpack(region.view())
    view[0] = 0
    assert (bytes(view[:2]), memory[:2]) == (b"\0b", b"ab")
    with pytest.raises(NotImplementedError):
        longarm.open(f"{address}/scratch", transport="tcp").view()


def test_closing_a_private_handle_disconnects(server, remote, wait_until):
    assert "scratch" in repr(remote) and len(server.status().clients) == 1
    remote.close()
    with pytest.raises(ValueError) as raised:
        remote.read(0, 1)
    assert raised.value.code is longarm.Errc.closed and "closed" in repr(remote)
    wait_until(lambda: not server.status().clients)
