"""The plug-in in real vLLM, with the kernels of cpu_kernels.py.

vLLM is slow to start, so one engine runs in this process, and one as a server. The rarer paths are tried on small
models that vLLM builds beside the first, and whose parameters are compared with those that it loads from disk.
"""

import contextlib
import copy
import json
import os
import pathlib
import signal
import socket
import subprocess
import sys
import time
import uuid

import pytest
from manual import MODEL, PROMPT, TOKENS, cache_config, commands, complete, completion, download_model, post

import longarm

pytestmark = pytest.mark.timeout(900)
ON_A_CPU = ["--enforce-eager", "--dtype=float32", "--kv-cache-memory-bytes=64M", "--max-model-len=128"]
SMALL = {"vocab_size": 128, "hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 2,
         "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": 128}


def engine_arguments(*words):
    from vllm import EngineArgs
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
    return EngineArgs.from_cli_args(parser.parse_args(["--model", *map(str, words), *ON_A_CPU]))


def generate(llm):
    from vllm import SamplingParams

    (answer,) = llm.generate(PROMPT, SamplingParams(temperature=0, max_tokens=TOKENS), use_tqdm=False)
    return answer.outputs[0].token_ids


@contextlib.contextmanager
def running(*arguments, **options):
    """A Python program, which is killed at the end with all that it has started."""
    with subprocess.Popen([sys.executable, *arguments], start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def bytes_read(server):
    return sum(use.read_bytes for use in server.status().use)


@pytest.fixture(scope="module")
def snapshot(plug_ins):
    return download_model()


@pytest.fixture(scope="module")
def hub(snapshot):
    with longarm.Server(listen="127.0.0.1:0") as server:
        server.publish_directory("smol", snapshot)
        yield server


@pytest.fixture(scope="module")
def smol(hub):
    return f"{hub.addresses[0]}/smol"


@pytest.fixture(scope="module")
def start(plug_ins):
    import vllm

    options = {"enforce_eager": True, "dtype": "float32", "kv_cache_memory_bytes": 64 << 20, "max_model_len": 128}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        yield lambda model: vllm.LLM(model, **options)


@pytest.fixture(scope="module")
def llm(start, smol):
    """It starts first, so that vLLM meets the address before it has loaded its plug-ins."""
    return start(f"longarm://{smol}")


@pytest.fixture(scope="module")
def tokens_from_disk(llm, start, snapshot):
    from_disk = start(str(snapshot))
    yield generate(from_disk)  # Dropping an engine would end the process groups that the other one uses.


def test_one_rank_generates_as_from_disk(llm, tokens_from_disk):
    assert generate(llm) == tokens_from_disk


def test_three_ranks_generate_as_from_disk_and_then_as_a_trainer_with_fsdp_and_reuse_a_stored_prefix(
    hub, smol, snapshot, tokens_from_disk, monkeypatch, serve, wait_until
):
    monkeypatch.delenv("VLLM_ENABLE_V1_MULTIPROCESSING")
    monkeypatch.setenv("VLLM_SERVER_DEV_MODE", "1")
    monkeypatch.delenv("VLLM_DIST_IDENT", raising=False)  # The engine in this process has set it.
    monkeypatch.setenv("LONGARM_TRANSPORT", "tcp")  # On which servers count the bytes that are read.
    size, before = (snapshot / "model.safetensors").stat().st_size, bytes_read(hub)

    def is_listening():
        assert serving.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 8000)) == 0

    def complete_from_the_store():
        post("reset_prefix_cache?reset_external=true")
        answer = completion(list(range(100, 170)), 4)
        return answer["choices"][0]["token_ids"], answer["usage"]["prompt_tokens_details"]["cached_tokens"]

    serve("--store", "kv=32M,immutable", "--name", "cache")
    config = cache_config(16 << 20) | {"engine_id": str(uuid.uuid4())}
    caching = ["--kv-transfer-config", json.dumps(config), "--block-size=32", "--enable-prompt-tokens-details"]
    with running("-m", "vllm.entrypoints.cli.main", "serve", *commands(smol)[0], *ON_A_CPU, *caching) as serving:
        while not is_listening():
            time.sleep(0.2)
        for first_tier in pathlib.Path("/dev/shm").glob(f"vllm_offload_{config['engine_id']}*"):
            first_tier.unlink()  # A killed vLLM would leave it behind.
        assert complete() == tokens_from_disk
        assert complete_from_the_store()[1] == 0
        assert size < bytes_read(hub) - before < 1.1 * size
        with running(pathlib.Path(__file__).with_name("fsdp_trainer.py"), smol, stdout=subprocess.PIPE) as trainer:
            printed = trainer.communicate()[0]
        assert trainer.returncode == 0
        tokens, reused = complete_from_the_store()
        assert reused == 0
        wait_until(lambda: complete_from_the_store() == (tokens, 64), 120)  # It stores after it has answered.

    first, second = (json.loads(line) for line in printed.splitlines() if line.startswith("[["))
    assert tokens_from_disk != first[0] == first[1] != second[0] == second[1]
    assert first[2] < 0.6 * size and second[2] - first[2] < 0.05 * first[2]


class Small:
    """A small random model: as transformers has it, on disk, served, and as vLLM builds it."""

    def __init__(self, folder, server, kind="llama", **shape):
        import torch
        import transformers

        config = transformers.AutoConfig.for_model(kind, **SMALL, **shape)
        self.source = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        self.folder, self.server = folder, server
        self.location = f"{server.addresses[0]}/small"
        self.step()

    def step(self):
        """Changes a few elements of each tensor."""
        for parameter in self.source.parameters():
            parameter.data.view(-1)[::97].normal_()
        self.source.save_pretrained(self.folder)
        self.server.publish_directory("small", self.folder)

    def build(self, *words):
        from vllm.config import set_current_vllm_config
        from vllm.model_executor.model_loader import get_model

        self.config = engine_arguments(*words).create_engine_config()
        with set_current_vllm_config(self.config):
            return get_model(vllm_config=self.config)

    def assert_as_from_disk(self, model):
        held, expected = model.state_dict(), copy.copy(self).build(self.folder).state_dict()
        assert held.keys() == expected.keys()
        assert [name for name in held if not held[name].equal(expected[name])] == []


@pytest.fixture
def make_small(llm, server, tmp_path):
    return lambda *kind, **shape: Small(tmp_path / "small", server, *kind, **shape)


@pytest.fixture
def small(make_small):
    return make_small()


@pytest.fixture(params=["planned", "partly planned", "unplanned"])
def planning(request, monkeypatch):
    """vLLM has no plan for a tensor that its loader computes with, and none at all for reloads by layers."""
    if request.param == "unplanned":
        monkeypatch.setenv("VLLM_RELOAD_MODE", "layerwise")
    if request.param == "partly planned":
        from vllm.model_executor.layers.linear import RowParallelLinear

        for method in ("weight_loader", "weight_loader_v2"):
            load = getattr(RowParallelLinear, method)
            monkeypatch.setattr(RowParallelLinear, method, lambda self, to, new, load=load: load(self, to, new * 2))
    return request.param


def test_a_model_loads_as_from_disk_with_or_without_a_plan(small, planning, transport):
    options = json.dumps({"transport": transport})
    small.assert_as_from_disk(small.build(f"longarm://{small.location}", "--model-loader-extra-config", options))
    assert (bytes_read(small.server) > 0) == (transport == "tcp")


def test_only_the_weights_may_come_from_the_server(small):
    words = commands(small.location)[1]
    assert words[0] == MODEL
    small.source.config.save_pretrained(small.folder.with_name("config"))
    small.assert_as_from_disk(small.build(small.folder.with_name("config"), *words[1:]))


def test_a_head_that_differs_from_the_embedding_is_not_tied_to_it(small):
    small.source.config.tie_word_embeddings = True
    small.source.config.save_pretrained(small.folder)
    small.server.publish_directory("small", small.folder)
    small.assert_as_from_disk(small.build(f"longarm://{small.location}"))
    assert small.config.model_config.word_embeddings_untied_by_checkpoint


def test_a_missing_tensor_or_location_is_refused(small):
    with pytest.raises(longarm.Error, match="nowhere to load from"):
        small.build(small.folder, "--load-format=longarm")
    del small.source.model.norm
    small.step()
    with pytest.raises(ValueError, match="not initialized.*model.norm.weight"):
        small.build(f"longarm://{small.location}")


class Worker:
    """Drives the engine as vLLM's worker does, and is a client for the trainer's half."""

    def __init__(self, small):
        import torch
        from vllm.distributed.weight_transfer import WeightTransferEngineFactory

        self.model = small.build(f"longarm://{small.location}", '--weight-transfer-config={"backend": "longarm"}')
        self.config = config = small.config
        create = WeightTransferEngineFactory.create_engine
        self.engine = create(config.weight_transfer_config, config, torch.device("cpu"), self.model)

    def init_weight_transfer_engine(self, info):
        self.engine.init_transfer_engine(self.engine.parse_init_info(info))

    def start_weight_update(self):
        self.engine.start_weight_update()

    def update_weights(self, info):
        self.engine.update_weights(info)

    def finish_weight_update(self, weight_version=None):
        from vllm.config import set_current_vllm_config

        with set_current_vllm_config(self.config):
            self.engine.finish_weight_update()

    def update(self, **info):
        self.start_weight_update()
        self.update_weights(info)
        self.finish_weight_update()


@pytest.fixture
def follow(small, address):
    workers = []

    def follow(**options):
        workers.append(Worker(small))
        workers[-1].init_weight_transfer_engine({"location": f"{address}/policy", "transport": "tcp", **options})
        return workers[-1]

    yield follow
    for worker in workers:
        worker.engine.shutdown()


def test_updates_give_the_newest_version_even_of_a_restarted_trainer(small, planning, follow, server):
    worker = follow()
    for steps in (3, 1):
        with longarm.weights.Publisher(server, "policy") as publisher:
            for _ in range(steps):
                small.step()
                publisher.publish(small.source)
                worker.update()
            small.assert_as_from_disk(worker.model)


def test_a_parameter_that_vllm_rewrites_is_right_and_still_takes_patches(small, follow, server):
    worker, costs = follow(), []
    with longarm.weights.Publisher(server, "policy") as publisher:
        for _ in range(3):
            row = worker.model.state_dict()["lm_head.weight"].data[5]
            row[:2] = row[:2].flip(0)
            small.step()
            before = bytes_read(server)
            worker.update(version=publisher.publish(small.source))
            costs.append(bytes_read(server) - before)
            small.assert_as_from_disk(worker.model)
    assert costs[2] < costs[0] / 4


def test_experts_that_are_repacked_for_a_kernel_load_and_update(make_small, server, address, monkeypatch):
    from vllm.distributed import parallel_state
    from vllm.model_executor.layers.fused_moe.experts import cpu_moe

    monkeypatch.setattr(parallel_state, "_EP", parallel_state.get_tp_group())  # A dense model's engine makes none.
    monkeypatch.setattr(cpu_moe, "cpu_prepack_moe_weight", lambda weight, _: weight)
    monkeypatch.setattr(  # As for a GPU's kernels.
        "vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method.convert_to_unquantized_kernel_format",
        lambda *_, w13_weight, w2_weight, **__: (w13_weight.roll(1, -1), w2_weight.roll(1, -2)),
    )
    small = make_small("qwen3_moe", num_experts=12, num_experts_per_tok=2, moe_intermediate_size=32)
    worker = Worker(small)
    small.assert_as_from_disk(worker.model)
    worker.init_weight_transfer_engine({"location": f"{address}/policy"})
    with longarm.weights.Publisher(server, "policy") as publisher, contextlib.ExitStack() as stack:
        stack.callback(worker.engine.shutdown)
        for _ in range(3):
            small.step()
            worker.update(version=publisher.publish(small.source))
            small.assert_as_from_disk(worker.model)


def test_a_rank_catches_up_with_another_that_has_seen_a_newer_version(small, follow, server, address, monkeypatch):
    publisher = longarm.weights.Publisher(server, "policy")
    newer = []

    def gather(outcome):
        if outcome[1] % 2:
            small.step()
            newer.append((outcome[0], publisher.publish(small.source)))
        return [outcome, newer[-1]]

    monkeypatch.setattr("longarm.vllm._ranks._gather", gather)
    publisher.publish(small.source)
    options = json.dumps({"location": f"{address}/policy"})
    small.assert_as_from_disk(small.build(f"longarm://{small.location}", "--model-loader-extra-config", options))

    worker = follow()
    publisher.publish(small.source)
    worker.update()
    assert [number for _, number in newer] == [2, 4]
    small.assert_as_from_disk(worker.model)

    monkeypatch.setattr("longarm.vllm._ranks._gather", lambda outcome: [outcome, "its link is down"])
    with pytest.raises(RuntimeError, match="another rank.*its link is down"):
        worker.update()


def test_an_update_that_fails_says_why_and_the_next_one_works(small, follow, server):
    worker = follow(timeout=1)
    with longarm.weights.Publisher(server, "policy") as publisher:
        publisher.publish(small.source)
        with pytest.raises(TimeoutError, match="version 2"):
            worker.update(version=2)
        small.step()
        worker.update(version=publisher.publish(small.source))
    small.assert_as_from_disk(worker.model)
    worker.init_weight_transfer_engine({"location": small.location})
    with pytest.raises(longarm.Error, match="is a checkpoint"):
        worker.update()


@pytest.mark.parametrize("gives_pieces", [False, True])
def test_a_trainers_source_may_reuse_its_memory(small, follow, server, address, gives_pieces):
    import functools

    from vllm.distributed.weight_transfer import WeightTransferTrainerFactory, base

    from longarm.vllm import TrainerInitInfo

    def tensors(source):
        for name, whole in small.source.state_dict().items():
            piece = whole.chunk(4)[source.rank] if gives_pieces else whole
            yield name, (scratch := piece.clone())
            scratch.zero_()

    class Source(base.WeightSource):
        def __init__(self, rank):
            self.rank = rank

        @functools.cached_property
        def metadata(self):
            layout = {"owners": (0, 1, 2, 3), "mesh_shape": (2, 2), "placements": (base.Shard(0), base.Shard(0))}
            return [base.ParamMeta(name, t.dtype, t.shape, **layout) for name, t in small.source.state_dict().items()]

    setattr(Source, "iter_local" if gives_pieces else "iter_full", tensors)
    worker, engines = follow(), []
    for rank in range(4):
        publisher = longarm.weights.Publisher(server, "policy", rank=rank, world_size=4, run="one")
        info = TrainerInitInfo(publisher, f"{address}/policy", rank=rank)
        engines.append(WeightTransferTrainerFactory.trainer_init(info, client=worker, source=Source(rank)))
    small.step()
    for engine in reversed(engines):
        engine.send_weights()
    small.assert_as_from_disk(worker.model)


def test_another_version_of_vllm_is_refused_only_when_longarm_is_used(llm, monkeypatch, caplog):
    import vllm
    from vllm.config import LoadConfig, WeightTransferConfig
    from vllm.distributed.weight_transfer import WeightTransferEngineFactory
    from vllm.model_executor import model_loader

    import longarm.vllm

    monkeypatch.setattr(vllm, "__version__", "0.37.0")
    monkeypatch.setattr(model_loader, "_LOAD_FORMAT_TO_MODEL_LOADER", {})
    monkeypatch.setattr(WeightTransferEngineFactory, "_registry", {})
    longarm.vllm.register.__wrapped__()
    message = "works with vLLM 0.36, but 0.37.0 is installed"
    assert message in caplog.text
    for use in (
        lambda: model_loader.get_model_loader(LoadConfig(load_format="longarm")),
        lambda: WeightTransferEngineFactory.create_engine(WeightTransferConfig(backend="longarm"), None, None, None),
        lambda: longarm.vllm.TrainerInitInfo,
        lambda: longarm.vllm.LongarmTier,
    ):
        with pytest.raises(longarm.Error, match=message):
            use()
