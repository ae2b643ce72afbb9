import asyncio
import gc
import os
import pickle

import numpy
import pytest
from test_gpu import run_on_stand_in as run_on_stand_in
from test_interrupts import seconds_to_interrupt

import longarm


@pytest.fixture
def host(server):
    return longarm.BucketHost(server, "models", 16 << 20)


@pytest.fixture
def models(host, address, transport):
    with longarm.Bucket(f"{address}/models", transport=transport) as bucket:
        yield bucket


def contents(bucket):
    node, prefix = bucket.connection, f"{bucket.name}/"
    names = [region.name for region in node.list() if region.name.startswith(prefix)]
    return {name.removeprefix(prefix): node.open(name).read() for name in names}


def test_data_of_any_kind_is_put_copied_and_removed(models, host, torch):
    tensor = torch.randn(3000, 70).bfloat16()
    models.put("a/tensor", tensor.T)
    models.put("a/text", "grün")
    models.put("empty", b"")
    with models.create("pieces") as file:
        file.append(b"head", numpy.arange(3, dtype=numpy.uint8))
        file.append()
        file.append(bytearray(b"tail"))
    models.copy("a", "b")
    assert (models.remove("a", recursive=True), models.remove("b/text")) == (2, 1)
    expected = tensor.T.contiguous().view(torch.uint8).numpy().tobytes()
    assert contents(models) == {"b/tensor": expected, "empty": b"", "pieces": b"head\0\1\2tail"}
    (status,) = models.connection.server_status().buckets
    assert (status.name, status.capacity, status.files, status.on_disk) == ("models", 16 << 20, 3, False)
    assert (host.status().files, host.status().uploads) == (3, 0)


def test_a_folder_is_replaced_whole_or_not_at_all(models, host, wait_until):
    models.put("smol/old", b"old")
    with pytest.raises(KeyError), models.upload("smol") as failed:
        failed.put("new", bytes(1 << 20))
        raise KeyError
    with models.upload("smol") as aborted:
        aborted.abort()
    models.upload("smol", size=1 << 20).put("dropped", b"")
    gc.collect()
    wait_until(lambda: (host.status().uploads, host.status().reserved) == (0, 0))
    assert contents(models) == {"smol/old": b"old"}

    with models.upload("smol") as folder:
        folder.put("run", "#!/bin/sh", executable=True)
        folder.append("\n")
        assert contents(models) == {"smol/old": b"old"}
        folder.commit()
    assert contents(models) == {"smol/run": b"#!/bin/sh\n"}
    assert models.connection.open("models/smol/run").info.executable


def test_asyncio(host, address, tmp_path):
    (tmp_path / "file").write_bytes(b"pushed")

    async def main():
        async with await longarm.async_connect(address) as node, longarm.Bucket(node, "models/sub") as sub:
            await asyncio.gather(*(sub.async_put(name, name) for name in "ab"))
            async with await sub.async_upload("folder") as folder:
                await folder.async_put("c", b"1")
                await folder.async_append(b"2", b"3")
            with pytest.raises(KeyError):
                async with await sub.async_create("a") as file:
                    await file.async_append(b"half")
                    raise KeyError
            await sub.async_copy("b", "d")
            assert await sub.async_remove("b") == 1
            assert (await longarm.async_push(tmp_path / "file", f"{address}/models/sub/")).sent == 1
            return contents(sub)

    assert asyncio.run(main()) == {"a": b"a", "d": b"b", "file": b"pushed", "folder/c": b"123"}


def test_arrays_on_a_gpu_are_put(run_on_stand_in, host, address):
    program = """
for transport in ("local", "tcp"):
    with longarm.Bucket(sys.argv[1], transport=transport) as models, models.create(transport) as file:
        file.append(DeviceArray(3, 1), b"host", DeviceArray(SIZE, 2))
"""
    run_on_stand_in(program, f"{address}/models")
    expected = b"\1\1\1host" + b"\2" * (3 << 20)
    assert contents(longarm.Bucket(f"{address}/models")) == {"local": expected, "tcp": expected}


def test_ctrl_c_ends_an_upload_to_a_frozen_server(serve, tmp_path):
    served, data = serve("--bucket", "models=64M"), bytearray(16 << 20)
    (tmp_path / "file").write_bytes(b"")
    location = f"{served.address}/models"
    models = longarm.Bucket(location, transport="tcp")
    file = models.create("cut")
    served.freeze()
    seconds_to_interrupt(lambda: file.append(data))
    seconds_to_interrupt(lambda: longarm.push(tmp_path / "file", location))
    seconds_to_interrupt(lambda: longarm.Bucket(location))
    served.thaw()
    data.clear()
    with pytest.raises(longarm.Error):
        file.commit()
    models.put("later", b"1")
    assert contents(models) == {"later": b"1"}


def test_push_sends_only_what_differs(host, address, tmp_path):
    (smol := tmp_path / "smol").mkdir()
    for name in "abc":
        (smol / name).write_bytes(os.urandom(1000))
    assert longarm.push(smol, f"{address}/models") == longarm.PushResult("models/smol", 3, 0, 0, 3000)
    (smol / "a").write_bytes(b"new")
    (smol / "b").unlink()
    seen = []
    result = longarm.push(smol, f"{address}/models/smol", progress=lambda *counts: seen.append(counts))
    assert (result, seen[-1]) == (longarm.PushResult("models/smol", sent=1, unchanged=1, deleted=1, bytes=3), (3, 3))
    assert contents(longarm.Bucket(f"{address}/models/smol")) == {"a": b"new", "c": (smol / "c").read_bytes()}


def test_a_forked_child_has_the_bucket_and_leaves_its_parents_upload_alone(run_program, host, address):
    program = """
    import os, sys, warnings, longarm
    warnings.simplefilter("ignore", DeprecationWarning)  # About forking with threads.
    models = longarm.Bucket(sys.argv[1])
    with models.create("parent") as file:
        if os.fork() == 0:
            models.put("child", b"c")
            sys.exit()
        os.wait()
        file.append(b"p")
    """
    run_program(program, f"{address}/models")
    assert contents(longarm.Bucket(f"{address}/models")) == {"child": b"c", "parent": b"p"}


def test_a_directory_outlives_its_server(tmp_path):
    for expected in ({}, {"kept": b"kept"}):
        with longarm.Server(listen="127.0.0.1:0") as server:
            assert longarm.BucketHost(server, "disk", 1 << 20, dir=tmp_path / "disk").status().on_disk
            with longarm.Bucket(f"longarm://{server.addresses[0]}/disk") as bucket:
                assert contents(bucket) == expected
                bucket.put("kept", b"kept")


def test_a_bucket_can_be_pickled_and_closes_only_its_own_connection(host, address):
    with longarm.Client() as client:
        node = client.connect(address)
        for bucket in (longarm.Bucket(node, "models/x"), longarm.Bucket(f"{address}/models/x", client=client)):
            with bucket, pickle.loads(pickle.dumps(bucket)) as copy:
                copy.put("file", b"1")
                assert bucket.remove("file") == 1
            with pytest.raises(ValueError, match="closed"):
                bucket.put("file", b"1")
        assert node.list() == []
        with pytest.raises(ValueError, match="closed"):
            bucket.connection.list()


def test_mistakes_are_named(host, address):
    models = longarm.Bucket(f"{address}/models", client=(client := longarm.Client()))
    with pytest.raises(OSError) as raised:
        models.create("large", size=17 << 20)
    assert (raised.value.code, raised.value.origin, host.status().refused) == ("host_limit", "server", 1)
    for kind, words, action in [
        (FileNotFoundError, "bucket", lambda: longarm.Bucket(f"{address}/other").put("a", b"")),
        (FileNotFoundError, "absent", lambda: models.remove("absent")),
        (ValueError, r"\.\.", lambda: models.put("../a", b"")),
        (ValueError, "option of the client", lambda: longarm.Bucket(address + "/b", client=client, timeout=1)),
        (TypeError, "a name", lambda: models.put(3, b"")),
        (TypeError, "None", lambda: models.put("a", None)),
        (TypeError, "takes a name", lambda: longarm.Bucket(models.connection)),
        (TypeError, "either", lambda: longarm.Bucket(address, "models")),
        (TypeError, "pickled", lambda: pickle.dumps(models.create("a"))),
        (TypeError, "pickled", lambda: pickle.dumps(host)),
    ]:
        with pytest.raises(kind, match=words):
            action()
