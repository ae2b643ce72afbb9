"""LongarmTier in real vLLM: two engines in processes of their own, with a small random model, and real servers."""

import random
import shutil

import pytest
from engines import Engine, forget, generate
from manual import cache_config

import longarm

pytestmark = pytest.mark.timeout(600)
BLOCK, BLOCKS = 32, 8
PREFIX = BLOCK * BLOCKS
STORE = "kv=16M,immutable"


def random_model(seed):
    """Its weights are large enough that a wrong block changes what it generates."""
    import torch
    import transformers

    torch.manual_seed(seed)
    shape = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 32,
             "num_attention_heads": 2, "max_position_embeddings": 512, "initializer_range": 0.3}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**shape))


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    return str(tmp_path_factory.mktemp("cache") / "registry")


@pytest.fixture(scope="module")
def engines(plug_ins, registry, tmp_path_factory):
    """They start while there is no store, and find the model under different paths."""
    random_model(0).save_pretrained(folder := tmp_path_factory.mktemp("model"))
    copy = shutil.copytree(folder, tmp_path_factory.mktemp("copy") / "model")
    options = {"kv_transfer_config": cache_config(8 << 20), "weight_transfer_config": {"backend": "longarm"},
               "dtype": "float32", "block_size": BLOCK, "kv_cache_memory_bytes": 8 << 20, "served_model_name": "tiny"}
    settings = {"LONGARM_REGISTRY": registry}
    with Engine(folder, settings, **options) as first, Engine(copy, settings, **options) as second:
        yield first, second


@pytest.fixture
def start_server(serve, registry, monkeypatch):
    monkeypatch.setenv("LONGARM_REGISTRY", registry)
    return lambda: serve("--store", STORE, "--name", "cache")


def new_prompt():
    return random.choices(range(128), k=PREFIX + 5)


def answer(engine, prompt):
    """The tokens, and how many of the prompt's came from the store."""
    engine(forget)
    return engine(generate, prompt, 12)[:2]


def servers_in_use(llm):
    (tier,) = llm.llm_engine.engine_core.engine_core.scheduler.connector.scheduler.manager.secondary_tiers
    tier._blocks.contains([b"any"])
    return {each.address for each in tier._blocks._store.servers() if each.transport} if tier._blocks._store else set()


@pytest.fixture
def wait_until_found(engines, wait_until):
    """A client's list of servers may be a second old."""
    return lambda servers: wait_until(
        lambda: all(engine(servers_in_use) >= {each.address for each in servers} for engine in engines)
    )


@pytest.fixture
def servers(start_server, wait_until_found):
    wait_until_found(servers := [start_server() for _ in range(3)])
    return servers


def test_an_engine_answers_before_there_is_a_store(engines):
    prompt = new_prompt()
    tokens, reused = answer(engines[0], prompt)
    assert reused == 0 and answer(engines[1], prompt) == (tokens, 0)


def test_another_engine_reuses_a_prefix_after_each_restart_and_answers_with_no_server(
    engines, servers, start_server, wait_until_found
):
    (first, second), prompt = engines, new_prompt()
    tokens, reused = answer(first, prompt)
    assert reused == 0 and answer(second, prompt) == (tokens, PREFIX)

    for index, server in enumerate(servers):
        server.process.terminate()
        server.process.communicate()
        servers[index] = start_server()
    wait_until_found(servers)
    assert answer(second, prompt) == (tokens, PREFIX)

    for server in servers:
        server.freeze()
    assert answer(second, prompt)[0] == tokens
    for server in servers:
        server.kill()
    assert answer(first, prompt) == (tokens, 0)


def evict_before_next_load(llm, index):
    from longarm._store import Store

    def get_many_into(store, blocks, get=Store.get_many_into):
        Store.get_many_into = get
        assert store.erase(blocks[index][0])
        return get(store, blocks)

    Store.get_many_into = get_many_into


def test_a_block_that_is_evicted_after_its_look_up_is_computed_and_stored_again(engines, servers):
    (first, second), prompt = engines, new_prompt()
    tokens, _ = answer(first, prompt)
    second(evict_before_next_load, 5)
    assert answer(second, prompt) == (tokens, 5 * BLOCK)
    assert answer(first, prompt) == (tokens, PREFIX)


def multiply_key_scale(llm, factor):
    llm.apply_model(lambda model: model.model.layers[0].self_attn.attn._k_scale.mul_(factor))


def test_a_call_to_the_workers_parts_two_engines_only_if_it_changes_even_a_buffer(engines, servers):
    (first, second), prompt = engines, new_prompt()
    answer(first, prompt)
    answer(second, new_prompt())
    second(multiply_key_scale, 1)
    assert second(generate, prompt, 1)[1] == PREFIX
    second(multiply_key_scale, 2)
    assert answer(second, prompt)[1] == 0
    second(multiply_key_scale, 0.5)


def tiers_left_out(llm, adapter):
    """For the stores of a request, which is only added: LoRA's kernels don't run here."""
    from vllm import SamplingParams
    from vllm.lora.request import LoRARequest
    from vllm.v1.request import Request

    core = llm.llm_engine.engine_core.engine_core
    lora = adapter and LoRARequest(adapter, 1, adapter)
    core.scheduler.add_request(Request("one", [1, 2], SamplingParams(), None, lora_request=lora))
    left_out = core.scheduler.connector.scheduler.manager._req_state["one"].skip_cascade_tiers
    core.abort_requests(["one"])
    generate(llm, [1], 1)
    return left_out


def test_the_blocks_of_an_adapter_are_not_stored(engines):
    assert engines[0](tiers_left_out, "adapter") == {0}
    assert engines[0](tiers_left_out, None) is None


def update(llm, location):
    llm.init_weight_transfer_engine({"init_info": {"location": location}})
    llm.start_weight_update()
    llm.update_weights({"update_info": {}})
    llm.finish_weight_update()


def test_blocks_never_reach_other_weights_of_the_same_name(engines, servers, server, address):
    (first, second), prompt = engines, new_prompt()
    old, _ = answer(first, prompt)
    with longarm.weights.Publisher(server, "policy") as publisher:
        publisher.publish(random_model(1))
        second(forget)
        second(update, f"{address}/policy")
        new, reused, _ = second(generate, prompt, 12)
        assert new != old and reused == 0
        assert answer(first, prompt) == (old, PREFIX)

        # It still has blocks of the old weights, so what it computes from them is right for neither.
        first(update, f"{address}/policy")
        longer = prompt + new_prompt()[: 2 * BLOCK]
        assert first(generate, longer, 1)[1] == PREFIX
        assert answer(second, longer)[1] == PREFIX
        assert answer(first, prompt) == (new, PREFIX)
