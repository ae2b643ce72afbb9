"""A load that is reported has reached the model, and is of the version that was opened."""

import os
import pickle
import signal

import numpy
import pytest
import safetensors.numpy

import longarm
from longarm import weights


@pytest.fixture
def served(torch, server, address):
    import safetensors.torch

    def serve(**tensors):
        server.publish("m.safetensors", safetensors.torch.save(tensors))
        return weights.open(f"{address}/m.safetensors")

    return serve


def test_tied_targets_take_only_sources_that_agree(torch, served):
    model = torch.nn.ModuleDict({"embed": torch.nn.Embedding(4, 2), "head": torch.nn.Linear(2, 4, bias=False)})
    model.head.weight = model.embed.weight
    before = model.embed.weight.clone()
    for target in (model, model.state_dict()):
        with pytest.raises(longarm.Error, match="'embed.weight'.*'head.weight'"):
            served(**{"embed.weight": torch.ones(4, 2), "head.weight": torch.zeros(4, 2)}).load_into(target)
    assert torch.equal(model.embed.weight, before)
    served(**{"embed.weight": torch.ones(4, 2), "head.weight": torch.ones(4, 2)}).load_into(model)
    assert model.head.weight.eq(1).all()


def test_a_target_that_overlaps_itself_is_refused(torch, served):
    for target in (torch.zeros(3).expand(2, 3), torch.zeros(4).unfold(0, 3, 1)):
        with pytest.raises(longarm.Error, match="'w'"):
            served(w=torch.rand(2, 3)).load_into({"w": target})


def test_copies_in_a_state_dict_are_refused_and_the_module_itself_loads(torch, served):
    class Fused(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = torch.nn.Parameter(torch.zeros(2, 3))

        def _save_to_state_dict(self, state, prefix, keep_vars):
            state["outer"] = self.inner.detach().T.contiguous()

        def _load_from_state_dict(self, state, *rest):
            self.inner.data.copy_(state["outer"].T)

    model, outer = Fused(), torch.rand(3, 2)
    with pytest.raises(longarm.Error, match="'outer' is a copy"):
        served(outer=outer).load_into(model.state_dict())
    served(outer=outer).load_into(model)
    both = torch.nn.Sequential(torch.nn.BatchNorm1d(2), model)
    state = {name: tensor.clone() for name, tensor in both.state_dict().items()}
    with pytest.raises(longarm.Error, match="'outer' is a copy"):
        served(**state).load_into(both.state_dict(keep_vars=True))
    served(**state).load_into(both[:1].state_dict(keep_vars=True))
    assert torch.equal(model.inner, outer.T)


def test_a_model_in_fsdp_1_loads_as_a_module(torch, served, address, run_program):
    served(weight=torch.full((4, 4), 7.0))
    program = """
        import os, sys, warnings, longarm, pytest, torch, torch.distributed as dist
        from torch.distributed.fsdp import FullyShardedDataParallel
        warnings.simplefilter("ignore")
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        child = os.fork()
        dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/meet", rank=int(child == 0), world_size=2)
        model = FullyShardedDataParallel(torch.nn.Linear(4, 4, bias=False), device_id=torch.device("cpu"))
        with longarm.weights.open(sys.argv[1]) as served:
            with pytest.raises(longarm.Error, match="pass the model itself"):
                served.load_into(model.state_dict())
            served.load_into(model)
        with torch.no_grad():
            assert model(torch.ones(4)).tolist() == [28] * 4
        dist.barrier()
        dist.destroy_process_group()
        assert child == 0 or os.waitpid(child, 0)[1] == 0
    """
    run_program(program, f"{address}/m.safetensors")


@pytest.mark.parametrize("way", ["load_into", "read_into", "get_into", "call"])
def test_autograd_notices_an_overwrite(torch, server, address, served, way):
    layer, new = torch.nn.Linear(2, 1, bias=False), torch.ones(1, 2)
    loss = layer(torch.ones(1, 2, requires_grad=True)).sum()
    if way == "load_into":
        served(weight=new).load_into(layer)
    elif way == "read_into":
        server.publish("raw", new)
        longarm.open(f"{address}/raw").read_into(0, layer.weight)
    elif way == "get_into":
        longarm.StoreHost(server, "kv", 1 << 20)
        with longarm.Store(f"{address}/kv") as store:
            store.put("key", new)
            store.get_into("key", layer.weight)
    else:
        longarm.connect(address).call("echo", input=new, output=layer.weight)
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()


def test_changed_since_fills_tensors_that_never_held_the_version(server, address):
    publisher, state = weights.Publisher(server, "policy"), {"frozen": numpy.ones(64), "trained": numpy.ones(64)}
    before, after = ({name: numpy.zeros(64) for name in state} for _ in range(2))
    publisher.publish(state)
    with weights.open(f"{address}/policy") as first:
        first.load_into(before)
    state["trained"] += 1
    publisher.publish(state)
    with weights.open(f"{address}/policy") as second:
        assert second.load_into(before, changed_since=first.version) == ["trained"]
        assert second.load_into(after, changed_since=first.version) == ["frozen", "trained"]
    assert (after["frozen"] == 1).all()


def test_an_empty_list_selects_nothing(torch, served):
    with pytest.raises((TypeError, longarm.Error)):
        served(table=torch.ones(6, 3)).get_slice("table")[[]]


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_another_process_reads_the_checkpoint_that_was_opened(server, address):
    def serve(value):
        server.publish_folder("m", {"model.safetensors": safetensors.numpy.save({"w": numpy.full(4, value)})})

    def seen_in(get):
        try:
            return get().get_tensor("w")[0]
        except longarm.Error as error:
            return error.code

    serve(1)
    opened = weights.open(f"{address}/m", framework="np")
    sent = pickle.dumps(opened)
    assert seen_in(lambda: pickle.loads(sent)) == 1
    serve(2)
    assert seen_in(lambda: pickle.loads(sent)) in (1, "stale")
    if (child := os.fork()) == 0:
        os._exit(int(seen_in(lambda: opened) not in (1, "stale")))
    assert os.waitpid(child, 0)[1] == 0


def test_a_follower_offers_a_version_again_after_its_load_failed(serve, server, address):
    weights.Publisher(server, "policy").publish({"w": numpy.full(1 << 20, 7)})
    mirror = serve(f"policy=longarm://{address}/policy")
    model, failures = {"w": numpy.zeros(1 << 20, int)}, 0
    for version in weights.follow(f"{mirror.address}/policy", framework="np", transport="tcp", timeout=2):
        if failures == 0:
            mirror.freeze()
        try:
            version.load_into(model)
            break
        except longarm.Error:
            failures += 1
            mirror.process.send_signal(signal.SIGCONT)
    assert failures > 0 and (model["w"] == 7).all()


def test_a_loop_that_catches_every_error_still_hears_of_a_mistake(server, address):
    weights.Publisher(server, "policy").publish({"w": numpy.ones(4, "f4")})
    with pytest.raises(longarm.Error, match="'w'"):
        for version in weights.follow(f"{address}/policy", framework="np", timeout=60):
            with pytest.raises(longarm.Error):
                version.load_into({"w": numpy.zeros(5, "f4")})
