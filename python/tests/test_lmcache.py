"""The adapter, loaded and driven by LMCache's own storage manager."""

import json
import os
import pathlib
import re
import select

import pytest

import longarm

os.environ["DO_NOT_TRACK"] = "1"
MANUAL = pathlib.Path(__file__).parents[2] / "docs/guides/store.md"


@pytest.fixture
def start_manager(torch):
    """With the manual's own setting."""
    from lmcache.v1.distributed.config import parse_args
    from lmcache.v1.distributed.storage_manager import StorageManager

    started = []

    def start(**parameters):
        adapter = json.loads(re.search(r"--l2-adapter '(.*?)'", MANUAL.read_text(), re.S)[1])
        adapter["adapter_params"].update(parameters)
        first_tier = ["--l1-size-gb", "0.0625", "--no-l1-use-lazy", "--eviction-policy", "LRU"]
        config = parse_args([*first_tier, "--l2-adapter", json.dumps(adapter)])
        config.l1_manager_config.memory_config.shm_name = ""  # Its default is the same for all in one process.
        started.append(StorageManager(config))
        return started[-1]

    yield start
    for manager in started:
        manager.close()


def chunk_keys(count, **fields):
    from lmcache.v1.distributed.api import ObjectKey

    return [ObjectKey(bytes([chunk]) * 32, "a/model" * 50, 0, **fields) for chunk in range(count)]


def layout_of(torch):
    from lmcache.v1.distributed.api import MemoryLayoutDesc

    return MemoryLayoutDesc([torch.Size([2, 4, 256, 64])], [torch.bfloat16])


def write(manager, torch, keys):
    from lmcache.v1.distributed.storage_manager import l1_owners_of

    objects = manager.reserve_write(keys, layout_of(torch))
    for chunk, key in enumerate(keys):
        objects[key].tensor.fill_(chunk + 1)
    manager.finish_write(keys, l1_owners_of(objects))


def prefetch(manager, torch, keys):
    from lmcache.v1.distributed.api import GroupedObjectKeys, PrefetchTaskSpec

    handle = manager.submit_prefetch_task(PrefetchTaskSpec([GroupedObjectKeys(keys, 0, layout_of(torch))]))
    assert manager.wait_prefetch_status(handle, 60)
    return manager.query_prefetch_status(handle)


@pytest.mark.parametrize("store", ["kv=32M", "kv=32M,immutable"])
def test_one_manager_loads_the_prefix_that_another_stored(start_manager, serve, torch, transport, wait_until, store):
    served = serve("--store", store, "--name", "cache")
    writer, reader = start_manager(transport=transport), start_manager(transport=transport)
    keys = chunk_keys(8)
    write(writer, torch, keys[:5])
    wait_until(lambda: longarm.connect(served.address).stores()[0].keys == 5)

    assert prefetch(reader, torch, chunk_keys(8, cache_salt="another tenant")).l2_hit_count == 0
    result = prefetch(reader, torch, keys)
    assert result.l2_hit_count == 5
    with reader.read_prefetched_results(keys[:5], result.l1_owners) as objects:
        assert [each.tensor.unique().tolist() for each in objects] == [[1], [2], [3], [4], [5]]

    adapter = writer.l2_adapters()[0][1]
    wait_until(lambda: adapter.get_usage().total_bytes_used == 5 << 18)
    adapter.delete([keys[2], keys[7]])
    assert prefetch(start_manager(), torch, keys).l2_hit_count == 2


def test_with_no_server_left_look_ups_miss_and_stores_fail(start_manager, serve, torch):
    from lmcache.v1.distributed.l2_adapters.base import L2AdapterInterface

    from longarm.lmcache import LongarmL2Adapter

    served = serve("--store", "kv=32M", "--name", "cache")
    manager, adapter = start_manager(), LongarmL2Adapter({"location": "@cache/kv", "server_timeout": 2})
    assert isinstance(adapter, L2AdapterInterface) and adapter.report_status()["is_healthy"]
    served.kill()
    assert prefetch(manager, torch, chunk_keys(3)).l2_hit_count == 0
    objects = manager.reserve_write(chunk_keys(1), layout_of(torch))
    task = adapter.submit_store_task(list(objects), list(objects.values()))
    assert select.select([adapter.get_store_event_fd()], [], [], 60)[0]
    assert not adapter.pop_completed_store_tasks()[task].is_successful()
    assert not adapter.report_status()["is_healthy"]
    adapter.close()
    with pytest.raises(ValueError, match="location"):
        LongarmL2Adapter({})


def test_a_value_may_be_shorter_than_its_buffer(start_manager, serve, torch):
    from longarm.lmcache import LongarmL2Adapter, _store_key

    serve("--store", "kv=32M", "--name", "cache")
    manager, adapter, keys = start_manager(), LongarmL2Adapter({"location": "@cache/kv"}), chunk_keys(1)
    longarm.Store("@cache/kv").put(_store_key(keys[0]), b"compressed")
    (into,) = manager.reserve_write(keys, layout_of(torch)).values()
    task = adapter.submit_load_task(keys, [into])
    assert select.select([adapter.get_load_event_fd()], [], [], 60)[0]
    assert adapter.query_load_result(task).test(0) and bytes(into.byte_array) == b"compressed"
    adapter.close()
