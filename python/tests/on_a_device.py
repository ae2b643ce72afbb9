"""A short run over RDMA, with the standard library alone. Usage: on_a_device.py HOST..."""

import asyncio
import contextlib
import os
import pickle
import random
import sys

import longarm

DATA = random.Random(6).randbytes(300_000)


async def read_in_pieces(region):
    return b"".join(await asyncio.gather(*(region.async_read(at, 30_000) for at in range(0, len(DATA), 30_000))))


def check(host):
    with longarm.Server(listen=f"{host}:0", allow_anyone=True) as server, longarm.Client(transport="rdma") as client:
        table = bytearray(len(DATA))
        server.publish_folder("f", {"table": table}, writable=True)
        server.handle("upper", lambda call: bytes(call.input).upper())
        node = client.connect(server.addresses[0])
        region = node.open_folder("f").open("table")
        assert region.transport == "rdma" and node.info.device in [device.name for device in longarm.devices()]

        region.write(0, DATA)
        pinned = client.allocate(len(DATA))
        region.read_into(0, pinned)
        assert table == DATA == bytes(pinned) == asyncio.run(read_in_pieces(region))
        assert node.call("upper", input=DATA).output == DATA.upper()
        assert pickle.loads(pickle.dumps(region)).read() == DATA

        region.write(0, bytes(8))
        adaptable = longarm.open(f"{server.addresses[0]}/f/table")
        assert adaptable.transport == "rdma"
        if (child := os.fork()) == 0:
            with contextlib.suppress(longarm.Error):  # A named transport never falls back.
                os._exit(1 + region.fetch_add(0, 1))
            os._exit(adaptable.fetch_add(0, 5) or adaptable.transport != "tcp")
        assert os.waitpid(child, 0)[1] == 0
        assert region.fetch_add(0, 1) == 5 and table[0] == 6

        server.revoke("f/table")
        table.clear()
        print(node.info.device, "ok")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        check(argument)
