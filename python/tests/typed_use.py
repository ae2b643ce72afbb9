"""mypy checks this, and nothing runs it: a user's program gets precise types, and its mistakes are found."""

import asyncio

import numpy
from typing_extensions import assert_type

import longarm


async def use(server: longarm.Server) -> None:
    server.publish("table", numpy.zeros(3), writable=True)
    with longarm.open("node1/table", transport="tcp", timeout=5) as table:
        assert_type(table, longarm.RemoteRegion)
        assert_type(await table.async_read(0, 8), bytes)
        assert_type(asyncio.create_task(table.async_fetch_add(0, 1)), asyncio.Task[int])
        assert_type(longarm.wait_all([table.async_read()]), list[bytes])
        table.read_into(0, bytearray(8))
        table.write(0, longarm.Region.create(8))
        table.write(0, "text")  # type: ignore[arg-type]
    assert_type(longarm.connect("node1").server_status().regions[0].size, int)
    async with await longarm.Bucket("node1/models", transport="tcp").async_upload("smol") as upload:
        assert_type(upload, longarm.Upload)
        upload.append(b"head", numpy.zeros(3))
        upload.put("config.json", None)  # type: ignore[arg-type]
    assert_type(longarm.push("smol", "node1/models").sent, int)
    longarm.Client(time_out=5)  # type: ignore[call-arg]
