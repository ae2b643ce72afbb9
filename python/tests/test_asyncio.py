"""Operations as awaitables."""

import asyncio
import concurrent.futures
import gc
import os
import threading

import pytest

import longarm


def test_every_async_form_is_awaitable(server, address, memory, transport):
    server.publish_folder("f", {"a": longarm.Region.create(3)})

    async def main():
        async with longarm.Client(transport=transport) as client:
            node = await client.async_connect(address)
            region = await node.async_open("scratch")
            await region.async_write(0, b"abcd")
            await region.async_write_many([(4, b"ef")])
            await region.async_write_strided(6, [(2, 1)], b"gh")
            one, many, strided = bytearray(2), bytearray(2), bytearray(2)
            await region.async_read_into(0, one)
            await region.async_read_many([(2, many)])
            await region.async_read_strided(4, [(2, 2)], strided)
            assert (await region.async_read(0, 8), one + many + strided) == (b"abcdefgh", b"abcdeg")
            assert await region.async_fetch_add(8, 5) == 0
            assert await region.async_compare_exchange(8, 5, 6) == 5
            assert (await (await node.async_open_folder("f")).async_open("a")).size == 3
            assert (await node.async_call("echo", b"x")).result == b"x"
            assert await node.async_list() == (await node.async_server_status()).regions
            assert await client.async_services() == []
            with pytest.raises(FileNotFoundError):
                await node.async_open("missing")
        async with await longarm.async_open(f"{address}/scratch") as region:
            assert await asyncio.create_task(region.async_read(0, 2)) == b"ab"
        assert (await longarm.async_connect(address)).info.connected

    asyncio.run(main())


def test_a_thousand_operations_take_no_thread(remote, memory):
    memory[:1000] = bytes(range(250)) * 4

    async def main():
        threads = len(os.listdir("/proc/self/task"))
        reads = asyncio.gather(*(remote.async_read(i, 1) for i in range(1000)))
        await asyncio.sleep(0)
        assert len(os.listdir("/proc/self/task")) <= threads
        assert b"".join(await reads) == memory[:1000]

    asyncio.run(main())


def test_a_long_local_copy_is_awaited_too(server, address):
    memoryview(server.publish("large", longarm.Region.create(32 << 20)))[-3:] = b"end"
    assert asyncio.run(longarm.open(f"{address}/large", transport="local").async_read())[-3:] == b"end"


@pytest.mark.parametrize("started", [False, True])
def test_cancelling_a_task_ends_its_operation_first(serve, started):
    served = serve("scratch=1M")
    remote = longarm.open(f"{served.address}/scratch", transport="tcp")
    into = bytearray(b"x" * 1000)

    async def main():
        served.freeze()
        reading = remote.async_read_into(0, into)
        task = asyncio.create_task(reading)
        if started:
            await asyncio.sleep(0.01)
        task.cancel()
        ticks = 0
        while not task.done():
            await asyncio.sleep(0.01)
            ticks += 1
        assert task.cancelled() and reading.done()
        assert ticks > 2, "the loop must run while the operation winds down"
        served.thaw()
        assert await remote.async_read(0, 1) == b"\0"
        assert into == b"x" * 1000

    asyncio.run(main())


def test_deadlines_pass_in_the_loop(address):
    node = longarm.connect(address)

    async def main():
        with pytest.raises(TimeoutError, match="never"):
            await node.async_open("never", wait=True, timeout=0.05)
        opening = node.async_open("never", wait=True)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(opening, 0.05)
        assert opening.done()

    asyncio.run(main())


def test_two_loops_and_two_blocking_threads_share_a_client(remote):
    async def count():
        for _ in range(300):
            await remote.async_fetch_add(0, 1)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(lambda: asyncio.run(count())) for _ in range(2)]
        jobs += [pool.submit(lambda: [remote.fetch_add(0, 1) for _ in range(300)]) for _ in range(2)]
        for job in jobs:
            job.result()
    assert remote.fetch_add(0, 0) == 1200


def test_one_operation_wakes_all_who_await_it(server, address):
    opening = longarm.connect(address).async_open("later", wait=True)

    async def size():
        return (await opening).size

    async def main():
        waiting = asyncio.gather(size(), size(), asyncio.to_thread(lambda: opening.wait().size))
        await asyncio.sleep(0.05)
        threading.Thread(target=server.publish, args=("later", b"abc")).start()
        assert await waiting == [3, 3, 3]

    asyncio.run(main())


def test_a_loop_does_not_keep_a_dropped_client_connected(server, address):
    async def main():
        await (await longarm.async_connect(address)).async_list()
        while server.status().clients:
            await asyncio.sleep(0.05)
            gc.collect()

    asyncio.run(asyncio.wait_for(main(), 30))
