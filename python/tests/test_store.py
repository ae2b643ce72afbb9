import asyncio
import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import longarm


@pytest.fixture
def host(server):
    return longarm.StoreHost(server, "kv", 16 << 20)


@pytest.fixture
def kv(host, address, transport):
    with longarm.Store(f"{address}/kv", transport=transport) as store:
        yield store


def test_values_of_any_kind_come_back_as_bytes_or_into_arrays(kv, torch, transport):
    tensor = torch.randn(300, 70).bfloat16()
    kv.put("tensor", tensor.T)
    kv.put_many({"text": "grün", "empty": b"", "array": numpy.arange(4, dtype=numpy.uint8)})
    kv.put_many([(b"\xff\0", bytearray(b"odd"))])
    keys = ["text", b"empty", "array", "absent", b"\xff\0"]
    assert kv.get_many(keys) == ["grün".encode(), b"", b"\0\1\2\3", None, b"odd"]
    into = torch.empty(70, 300, dtype=torch.bfloat16)
    assert kv.get_into("tensor", into) == 42000 and torch.equal(into, tensor.T)
    assert kv.get_into("absent", into) is None and kv.get("absent") is None
    assert kv.get_many_into({"array": bytearray(9), "absent": bytearray(9)}) == [4, None]
    assert [server.transport for server in kv.servers()] == [transport]


def test_asking_about_keys(kv, host, address):
    kv.put_many((key, key) for key in ["a", "bb", "d"])
    keys = ["a", "bb", "c", "d"]
    assert kv.contains_many(keys) == [True, True, False, True]
    assert kv.size_many(iter(keys)) == [1, 2, None, 1]
    assert (kv.longest_prefix(keys), kv.longest_prefix(keys[:2]), kv.longest_prefix([])) == (2, 2, 0)
    assert "a" in kv and kv.erase("a") and "a" not in kv and not kv.erase("a")
    assert kv.get("d") == b"d"
    kv.close()
    expected = longarm.StoreStatus("kv", 16 << 20, 3, keys=2, max_keys=65536, puts=3, evictions=0, hits=1, misses=4)
    assert longarm.connect(address).stores() == [host.status()] == [expected]


def test_mistakes_are_named(kv, server, address):
    kv.put("key", bytes(100))
    with pytest.raises(ValueError, match="100 bytes") as raised:
        kv.get_into("key", bytearray(99))
    assert (raised.value.code, pickle.loads(pickle.dumps(raised.value)).needed) == ("output_too_small", 100)
    for kind, words, action in [
        (ValueError, "250", lambda: kv.get("ü" * 126)),
        (ValueError, "empty", lambda: kv.put("", b"x")),
        (ValueError, "capacity", lambda: kv.put("key", bytes(17 << 20))),
        (ValueError, "read-only", lambda: kv.get_into("key", bytes(100))),
        (TypeError, "not int", lambda: kv.get(5)),
        (TypeError, "list of keys", lambda: kv.get_many("key")),
        (TypeError, "erase", lambda: kv.put("key", None)),
        (FileNotFoundError, "no store 'other'", lambda: longarm.Store(f"{address}/other")),
        (ValueError, "ADDRESS/STORE", lambda: longarm.Store(address)),
        (ValueError, "of the client", lambda: longarm.Store(f"{address}/kv", client=longarm.Client(), timeout=1)),
        (ValueError, "already", lambda: longarm.StoreHost(server, "kv", 1 << 20)),
        (TypeError, "capacity", lambda: longarm.StoreHost(server, "other", "1G")),
    ]:
        with pytest.raises(kind, match=words):
            action()
    kv.close()
    with pytest.raises(ValueError, match="closed"):
        kv.get("key")


def test_asyncio(host, address, transport):
    async def main():
        async with await longarm.Store.async_open(f"{address}/kv", transport=transport) as kv:
            await asyncio.gather(*(kv.async_put(str(size), bytes(size)) for size in range(200)))
            into = bytearray(7)
            asked = kv.async_get("3"), kv.async_get_into("7", into), kv.async_longest_prefix(["1", "x"])
            return await asyncio.gather(*asked, kv.async_erase("9"), kv.async_get_many_into({"5": bytearray(5)}))

    assert asyncio.run(main()) == [bytes(3), 7, 1, True, [5]]


def use_own_key(kv, number):
    for turn in range(50):
        value = bytes([number, turn]) * (turn * 100)
        kv.put(str(number), value)
        assert kv.get(str(number)) == value
    return number


def test_threads_forked_children_and_pickles_share_one(serve, transport):
    kv = longarm.Store(f"{serve('--store', 'kv=8M').address}/kv", transport=transport)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use_own_key, [kv] * 4, range(4))) == [0, 1, 2, 3]
    child = multiprocessing.get_context("fork").Process(target=use_own_key, args=(kv, 4))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert pickle.loads(pickle.dumps(kv)).get("4") == kv.get("4") == bytes([4, 49]) * 4900


def test_ctrl_c_ends_a_wait_for_a_frozen_server(serve):
    served = serve("--store", "kv=8M")
    kv = longarm.Store(f"{served.address}/kv", transport="tcp", server_timeout=float("inf"))
    kv.put("key", b"value")
    served.freeze()
    into = bytearray(5)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        kv.get_into("key", into)
    served.thaw()
    time.sleep(0.2)
    assert kv.get("key") == b"value"
    assert into == bytes(5)


def test_values_outlive_their_server_on_its_disk_unless_their_time_is_up(tmp_path, wait_until):
    for is_first in (True, False):
        with longarm.Server("127.0.0.1:0") as server:
            host = longarm.StoreHost(server, "kv", 1 << 20, immutable=True, copies=2, dir=tmp_path / "kv", disk=1 << 30)
            with longarm.Store(f"{server.addresses[0]}/kv") as kv:
                if is_first:
                    kv.put_many({"kept": "value"}, ttl=600)
                    kv.put("brief", "value", ttl=0.01)
                    with pytest.raises(longarm.Error, match="ttl"):
                        kv.put("never", "value", ttl=0)
                    wait_until(lambda kv=kv: "brief" not in kv)
                assert kv.get_many(["kept", "brief"]) == [b"value", None]
    status = host.status()
    assert (status.copies, status.disk_capacity, status.disk_hits, status.misses) == (2, 1 << 30, 1, 1)
