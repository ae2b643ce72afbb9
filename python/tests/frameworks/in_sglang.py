"""The back end as SGLang's own factory makes it, on SGLang's own host pools. test_sglang.py runs this."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from manual import cache_option

import longarm

PAGE, PAGES, LAYERS = 4, 6, 3
KEYS = [f"{page:064x}" for page in range(PAGES)]
NONE, ALL = [False] * PAGES, [True] * PAGES


@pytest.fixture(scope="module", autouse=True)
def context():
    """Nothing here uses Triton or torchvision. For the first, SGLang has a stand-in of its own, meant for Macs."""
    import transformers.image_utils  # noqa: F401  It must find that there is no torchvision.
    from sglang import _platform_stubs

    with (
        mock.patch("sys.platform", "darwin"),
        mock.patch("platform.machine", lambda: "arm64"),
        mock.patch("torch.backends.mps.is_available", lambda: True),
    ):
        _platform_stubs.install_platform_stubs()
    for name in ("torchvision", "torchvision.transforms", "torchvision.transforms.functional"):
        sys.modules[name] = mock.MagicMock()

    from sglang.srt.runtime_context import get_context

    with get_context().override_server_args():
        yield get_context()


def make_pool(kind="mha", layout="page_first", dtype=torch.bfloat16):
    from sglang.srt.mem_cache import device_pool_info as info
    from sglang.srt.mem_cache.pool_host.mha import MHATokenToKVPoolHost
    from sglang.srt.mem_cache.pool_host.mla import MLATokenToKVPoolHost

    tokens = 2 * PAGES * PAGE
    layers = tuple(torch.zeros(tokens, 2 if kind == "mha" else 1, 16, dtype=dtype) for _ in range(LAYERS))
    table = torch.tensor([each.data_ptr() for each in layers], dtype=torch.uint64)
    shape = {"page_size": PAGE, "dtype": dtype, "device": torch.device("cpu")}
    host = {"host_to_device_ratio": 1, "host_size": 0, "page_size": PAGE, "layout": layout, "pin_memory": False,
            "device_capacity_tokens": tokens, "start_layer": 0, "end_layer": LAYERS}
    if kind == "mha":
        order = info.KVBufferLayout.NHD
        buffers = info.KVBuffers(k=layers, v=layers, k_data_ptrs=table, v_data_ptrs=table, layout=order)
        device = info.MHABufferInfo(buffers=buffers, head_num=2, head_dim=16, v_head_dim=16, **shape)
        pool = MHATokenToKVPoolHost(device, **host)
    else:
        device = info.MLABufferInfo(buffers=layers, data_ptrs=table, layer_indices=tuple(range(LAYERS)), **shape,
                                    device_layer_num=LAYERS, kv_lora_rank=12, qk_rope_head_dim=4, kv_cache_dim=16)
        pool = MLATokenToKVPoolHost(device, target_layer_num=LAYERS, **host)
    pool.kv_buffer.normal_()
    return pool


@pytest.fixture
def scheduler():
    with ThreadPoolExecutor(1) as thread:
        yield lambda function, *arguments: thread.submit(function, *arguments).result()


@pytest.fixture
def attach(scheduler, monkeypatch):
    """As SGLang's controller does, with the guide's settings."""
    from sglang.srt.mem_cache.hicache_storage import HiCacheStorageConfig
    from sglang.srt.mem_cache.storage import StorageBackendFactory

    monkeypatch.setattr("longarm.sglang._is_outdated", {})
    backends = []

    def attach(pool=None, settings=(), **changes):
        pool = pool or make_pool()
        extra = json.loads(cache_option("--hicache-storage-backend-extra-config")) | dict(settings)
        config = {"tp_rank": 0, "tp_size": 2, "pp_rank": 0, "pp_size": 1, "attn_cp_rank": 0, "attn_cp_size": 1,
                  "is_mla_model": False, "enable_storage_metrics": False, "model_name": "m" * 300,
                  "is_page_first_layout": pool.layout == "page_first", "extra_config": extra}
        config = HiCacheStorageConfig(**config | changes)
        backend = scheduler(StorageBackendFactory.create_backend, "dynamic", config, pool)
        backends.append(backend)
        backend.register_mem_pool_host(pool)
        backend.register_mem_host_pool_v2(pool, "kv")
        backend.on_host_pools_registered()
        return backend

    yield attach
    for backend in backends:
        backend.close()


@pytest.fixture
def start_store(serve):
    return lambda: serve("--store", "kv=16M,immutable", "--name", "cache")


def slots(pages=range(PAGES)):
    return torch.tensor([page * PAGE + token for page in pages for token in range(PAGE)])


@pytest.fixture
def opened(attach, wait_until):
    """A back end that has reached the store, so that a miss means something."""

    def opened(*arguments, **changes):
        backend = attach(*arguments, **changes)
        wait_until(lambda: backend.batch_set_v1(["probe"], slots([0])) == [True])
        return backend

    return opened


@pytest.mark.parametrize("layout", ["layer_first", "page_first", "page_first_direct"])
@pytest.mark.parametrize("kind", ["mha", "mla"])
def test_pages_reach_another_pool_and_nothing_else_changes(opened, start_store, kind, layout, transport):
    start_store()
    source, target = pools = make_pool(kind, layout), make_pool(kind, layout)
    writer, reader = (opened(pool, {"transport": transport}) for pool in pools)
    places = [7, 2, 9, 0, 4, 5]
    expected = [target.get_data_page(page * PAGE).clone() for page in range(target.page_num)]
    for page, place in enumerate(places):
        expected[place] = source.get_data_page(page * PAGE)

    assert reader.batch_exists(KEYS) == 0
    assert writer.batch_set_v1(KEYS, slots()) == ALL
    assert reader.batch_exists([*KEYS, "absent", KEYS[0]]) == PAGES and reader.exists(KEYS[3])
    assert reader.batch_get_v1(KEYS, slots(places)) == ALL
    assert all(target.get_data_page(page * PAGE).equal(each) for page, each in enumerate(expected))


def test_pages_never_reach_another_model(opened, start_store, context):
    start_store()
    assert opened().batch_set_v1(KEYS, slots()) == ALL
    others = [opened(model_name="other"), opened(tp_rank=1), opened(tp_size=4), opened(pp_rank=1, pp_size=2),
              opened(settings={"weights": "newer"}), opened(make_pool(dtype=torch.float16)),
              opened(make_pool(layout="page_first_direct"))]
    with context.override_server_args(quantization="fp8"):
        others.append(opened())
    assert [each.batch_get_v1(KEYS, slots()) for each in others] == [NONE] * len(others)
    assert opened(dp_rank=1).batch_get_v1(KEYS, slots()) == ALL


def test_ranks_that_hold_the_same_pages_read_those_of_the_one_writer(opened, start_store):
    start_store()
    writer, reader = (opened(make_pool("mla"), is_mla_model=True, tp_rank=rank) for rank in (0, 1))
    assert writer.batch_set_v1(KEYS, slots()) == reader.batch_get_v1(KEYS, slots()) == ALL


def test_an_update_of_the_weights_turns_it_off_until_it_is_attached_again(opened, start_store):
    from sglang.srt.managers.scheduler_components.weight_updater import SchedulerWeightUpdaterManager
    from sglang.srt.model_executor.model_runner_components.weight_updater import WeightUpdater

    start_store()
    backend = opened()
    assert backend.batch_set_v1(KEYS, slots()) == ALL
    unused = ("tp_rank", "device", "gpu_id", "model_config", "custom_weight_loaders", "update_model_fields",
              "recapture_cuda_graph", "get_model_runner")
    runner = mock.Mock(weight_updater=WeightUpdater(get_model=torch.nn.Module, **dict.fromkeys(unused)))
    manager = mock.Mock(draft_worker=None, _select_runners=lambda _: [("target", runner)])
    assert SchedulerWeightUpdaterManager._weight_update_error(manager, "begin_weight_update") is None
    assert backend.batch_get_v1(KEYS, slots()) == backend.batch_set_v1(KEYS, slots()) == NONE
    with pytest.raises(longarm.Error, match="have changed"):
        opened()
    assert opened(settings={"weights": "newer"}).batch_set_v1(KEYS, slots()) == ALL


def test_the_scheduler_gets_a_miss_rather_than_wait_for_a_look_up(opened, start_store, scheduler, wait_until):
    start_store()
    backend, answered = opened(), threading.Event()
    backend.batch_set_v1(KEYS, slots())
    with mock.patch("longarm.sglang.Blocks.contains", lambda _, keys: [answered.wait(30)] * len(keys)):
        assert scheduler(backend.batch_exists, KEYS) == 0
        answered.set()
    wait_until(lambda: scheduler(backend.batch_exists, KEYS) == PAGES)


def test_a_page_that_has_lost_a_part_is_a_miss(opened, start_store):
    start_store()
    backend = opened()
    backend.batch_set_v1(KEYS, slots())
    with longarm.Store("@cache/kv") as store:
        assert store.erase(backend._prefix + f"{KEYS[2]}/1".encode())
    assert backend.batch_exists(KEYS) == 2
    assert backend.batch_get_v1(KEYS, slots()) == [page != 2 for page in range(PAGES)]


def test_a_store_that_is_down_gives_misses_and_is_used_once_it_is_up(attach, start_store, wait_until):
    backend = attach()
    for _ in range(2):
        assert backend.batch_exists(KEYS) == 0
        assert backend.batch_set_v1(KEYS, slots()) == backend.batch_get_v1(KEYS, slots()) == NONE
        server = start_store()
        wait_until(lambda: backend.batch_set_v1(KEYS, slots()) == ALL)
        server.kill()


def test_a_store_that_is_frozen_from_the_start_gives_misses_and_is_used_once_it_thaws(attach, start_store, wait_until):
    (server := start_store()).freeze()
    backend = attach(settings={"server_timeout": 0.2})
    assert backend.batch_set_v1(KEYS, slots()) == backend.batch_get_v1(KEYS, slots()) == NONE
    server.thaw()
    wait_until(lambda: backend.batch_set_v1(KEYS, slots()) == ALL)


def test_what_would_go_wrong_later_is_refused_at_the_start(attach, context):
    for setting in ("weights", "interface_v1", "location", "server_timeout"):
        with pytest.raises(longarm.Error, match=setting):
            attach(settings={setting: None})
    with context.override_server_args(lora_paths=["adapter"]), pytest.raises(longarm.Error, match="lora-paths"):
        attach()
    with pytest.raises(TypeError, match="colour"):
        attach(settings={"colour": "blue"})
    with pytest.raises(longarm.Error, match="further pool 'mamba'"):
        attach().register_mem_host_pool_v2(make_pool(), "mamba")
