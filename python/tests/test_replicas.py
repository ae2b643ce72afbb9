"""Services, replicas and copies."""

import asyncio
import random

import pytest

import longarm

DATA = random.Random(4).randbytes(3 << 20)


@pytest.fixture
def origins(serve, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/a").write_bytes(DATA)
    (tmp_path / "model/b").write_bytes(b"0123456789")
    return [serve(f"model={tmp_path}/model", "--name", "origin") for _ in range(2)]


def test_reads_go_on_when_a_replica_dies(origins, transport):
    client = longarm.Client(transport=transport)
    assert {service.addresses[0] for service in client.services(wait_for=2)} == {one.address for one in origins}
    with asyncio.run(longarm.Replicas.async_open(client, "@origin/model")) as model:
        assert [region.name for region in model.regions] == ["model/a", "model/b"] and model.transport == transport
        assert model.read(model.regions[0]) == DATA
        origins[0].kill()
        whole, strided = bytearray(len(DATA)), bytearray(4)
        model.read_many([("model/a", 0, whole), ("model/b", 1, strided, [(2, 5)])])
        assert (whole == DATA, strided) == (True, b"1267")
        asyncio.run(model.async_read_strided("model/b", 0, [(4, 3)], strided))
        assert strided == b"0369"
        with pytest.raises(FileNotFoundError, match="model/c"):
            model.read("model/c")


def test_a_copy_can_be_served_again(origins, server, address, transport):
    steps = []
    copies = longarm.copy_regions(
        longarm.Client(transport=transport), "@origin/model", progress=lambda *s: steps.append(s)
    )
    assert steps[-1] == (len(DATA) + 10,) * 2 and sorted(copies) == ["/a", "/b"]
    server.publish("again", copies["/a"])
    with longarm.open(f"{address}/again") as again:
        assert again.read() == DATA and again.info.digest == longarm.open("@origin/model/a").info.digest
