"""Conversion, tied tensors and subscribers."""

import itertools

import numpy
import pytest

import longarm
from longarm.weights import Publisher, Subscriber

FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz",
          "float8_e5m2fnuz"]


def samples_of(torch, dtype):
    """Every value of a short type. Of a long one, those of the short types, their ties and neighbours, and noise."""
    if dtype.itemsize <= 2:
        return torch.arange(256**dtype.itemsize).to(torch.uint8 if dtype.itemsize == 1 else torch.int16).view(dtype)
    starts = torch.arange(1 << 20, dtype=torch.int64) << 12
    floats = torch.cat([starts - 1, starts, starts + 1]).to(torch.int32).view(torch.float32)
    noise = 1 + 1e-9 * torch.randn(len(floats), dtype=torch.float64, generator=torch.manual_seed(0))
    return floats if dtype == torch.float32 else floats.double() * noise


def assert_same_bits(torch, found, expected):
    """Torch's own NaNs differ between its loops, so only their places are compared."""
    assert found.dtype == expected.dtype
    numbers = ~expected.float().isnan()
    assert torch.equal(~found.float().isnan(), numbers)
    bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[found.dtype.itemsize]
    assert torch.equal(found.view(bits)[numbers], expected.view(bits)[numbers])


def bytes_read(server):
    return sum(use.read_bytes for use in server.status().use)


def nudge(torch, tensors, share=0.01):
    with torch.no_grad():
        for tensor in tensors:
            tensor[torch.rand(tensor.shape) < share] += 1


@pytest.mark.parametrize("source", FLOATS)
def test_a_load_converts_as_torch_does(torch, server, address, source):
    values = samples_of(torch, getattr(torch, source))
    Publisher(server, "model").publish({"values": values})
    with longarm.weights.open(f"{address}/model") as weights:
        for target in FLOATS:
            into = torch.empty(values.shape, dtype=getattr(torch, target))
            weights.load_into({"values": into}, convert=True)
            assert_same_bits(torch, into, values.to(into.dtype))


def test_conversion_is_asked_for_and_is_only_between_floats(torch, server, address):
    Publisher(server, "model").publish({"floats": torch.ones(4), "counts": torch.arange(4)})
    with longarm.weights.open(f"{address}/model") as weights:
        with pytest.raises(ValueError, match="set convert"):
            weights.load_into({"floats": torch.empty(4, dtype=torch.bfloat16)})
        with pytest.raises(ValueError, match="is I64"):
            weights.load_into({"counts": torch.empty(4)}, convert=True)
    with pytest.raises(ValueError, match="float type"):
        Publisher(server, "model", dtype=torch.int8)


def test_large_slices_are_converted_into_views_across_ranks(torch, server, address, transport):
    whole = torch.randn(3000, 4000)
    for rank in range(2):
        columns = (slice(None), slice(2000 * rank, 2000 * (rank + 1)))
        publisher = Publisher(server, "model", rank=rank, world_size=2, run="r")
        publisher.publish({"w": whole[columns]}, slices={"w": columns})
    fused = torch.zeros(3000, 3000, dtype=torch.bfloat16)
    with longarm.weights.open(f"{address}/model", transport=transport) as weights:
        loaded = weights.load_into({"odd": fused[:2000].T, "top": fused[2000:2010, :100]}, convert=True,
                                   sources={"odd": "w", "top": "w"},
                                   slices={"odd": (slice(None), slice(1, None, 2)), "top": (slice(10), slice(100))})
    assert loaded == ["odd", "top"]
    assert torch.equal(fused[:2000].T, whole[:, 1::2].bfloat16())
    assert torch.equal(fused[2000:2010, :100], whole[:10, :100].bfloat16())
    assert not fused[2010:].any()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn"])
def test_a_publisher_casts_floats_as_torch_does(torch, server, address, dtype):
    dtype = getattr(torch, dtype)
    tensors = {"plain": samples_of(torch, torch.float32), "strided": torch.randn(300, 500).double().T,
               "counts": torch.arange(5), "quantised": torch.ones(3).to(torch.float8_e5m2)}
    Publisher(server, "model", dtype=dtype).publish(tensors)
    with longarm.weights.open(f"{address}/model") as weights:
        for name, found in weights.get_tensors().items():
            expected = tensors[name].to(dtype) if name in ("plain", "strided") else tensors[name]
            assert_same_bits(torch, found, expected.contiguous())


def test_tied_tensors_are_stored_and_sent_once(torch, server, address):
    def make():
        model = torch.nn.ModuleDict({"a": torch.nn.Embedding(1024, 1024), "b": torch.nn.Linear(1024, 1024, bias=False)})
        model["b"].weight = model["a"].weight
        return model

    trained, held = make(), make()
    publisher = Publisher(server, "model")
    publisher.publish(trained)
    assert max(region.size for region in server.status().regions) < 1.01 * (4 << 20)
    with Subscriber(f"{address}/model", held, transport="tcp") as updates:
        updates.apply(wait=True)
        assert bytes_read(server) < 1.1 * (4 << 20)
        untied = {"b.weight": torch.empty(1024, 1024)}
        with Subscriber(f"{address}/model", untied) as others:
            others.apply(wait=True)
            nudge(torch, trained.parameters())
            publisher.publish(trained)
            assert updates.apply(wait=True) == others.apply(wait=True) == 2
    assert torch.equal(held["b"].weight, trained["a"].weight)
    assert torch.equal(untied["b.weight"], trained["a"].weight)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_patches_cross_shards_into_fused_views(torch, server, address, dtype):
    masters = {"q": torch.randn(1024, 2048), "k": torch.randn(600, 2048),
               "norm": torch.randn(64), "step": torch.tensor(0)}
    publishers = [Publisher(server, "policy", rank=rank, world_size=3, run="r", dtype=torch.bfloat16)
                  for rank in range(3)]

    def publish():
        for rank, publisher in enumerate(publishers):
            rows = {name: slice(len(masters[name]) * rank // 3, len(masters[name]) * (rank + 1) // 3) for name in "qk"}
            version = publisher.publish({**masters, **{name: masters[name][rows[name]] for name in rows}}, slices=rows)
        return version

    fused = torch.zeros(1024 + 594, 512, dtype=getattr(torch, dtype))
    tensors = {"q": fused[:1024], "keys": fused[1024:],
               "norm": torch.zeros(64, dtype=fused.dtype), "step": torch.tensor(-1)}
    slices = {"q": (slice(None), slice(512, 1024)), "keys": (slice(3, -3), slice(-512, None))}
    with Subscriber(f"{address}/policy", tensors, slices=slices, sources={"keys": "k"}, convert=True,
                    transport="tcp") as updates:
        assert updates.apply() is None
        for step in range(4):
            nudge(torch, [masters["q"], masters["k"]])
            masters["norm"] += 1
            masters["step"] += 1
            before = bytes_read(server)
            assert updates.apply(version=publish()) == updates.version == step + 1
            expected = torch.cat([masters["q"][:, 512:1024], masters["k"][3:-3, -512:]])
            assert torch.equal(fused, expected.bfloat16().to(fused.dtype))
            assert torch.equal(tensors["norm"], masters["norm"].bfloat16().to(fused.dtype))
            assert tensors["step"] == step + 1
            assert step == 0 or bytes_read(server) - before < fused.numel() * 2 / 10


@pytest.mark.parametrize("disturb", ["in place", "data", "moved", "cast", "told", "numpy"])
def test_tensors_that_were_moved_or_written_are_read_again(torch, server, address, disturb):
    trained, held = torch.nn.Linear(300, 300), torch.nn.Linear(300, 300)
    arrays = {name: tensor.numpy() for name, tensor in held.state_dict().items()}
    publisher = Publisher(server, "policy")
    with Subscriber(f"{address}/policy", arrays if disturb == "numpy" else held, convert=True) as updates:
        updates.apply(version=publisher.publish(trained))
        with torch.no_grad():
            if disturb == "in place":
                held.weight[77, 77] = 5
            elif disturb == "data":
                held.weight.data.mul_(2)
            elif disturb == "moved":
                held.weight = torch.nn.Parameter(torch.zeros(300, 300))
            elif disturb == "cast":
                held.double()
            else:
                arrays["weight"][77, 77] = 5
                if disturb == "told":
                    updates.forget()
        nudge(torch, trained.parameters())
        updates.apply(version=publisher.publish(trained))
    assert torch.equal(held.weight.float(), trained.weight)


def test_a_subscriber_follows_a_trainer_that_restarts(server, address):
    held = {"w": numpy.zeros(1000)}
    with Subscriber(f"{address}/policy", held) as updates:
        for run, version in itertools.product("ab", (1, 2)):
            if version == 1:
                publisher = Publisher(server, "policy", run=run)
            values = numpy.full(1000, float(ord(run)))
            values[version] = 0
            publisher.publish({"w": values})
            assert (updates.apply(wait=True), updates.version.run) == (version, run)
            assert (held["w"] == values).all()


@pytest.mark.parametrize("disturb", ["emptied", "overwritten", "restarted"])
def test_a_version_that_was_applied_counts_only_while_it_is_held(torch, server, address, disturb):
    trained, held = torch.nn.Linear(300, 300), torch.nn.Linear(300, 300)
    with Subscriber(f"{address}/policy", held) as updates:
        Publisher(server, "policy").publish(trained, version=500)
        assert updates.apply(version=500) == updates.apply(version=499) == 500
        if disturb == "emptied":
            held.to_empty(device="cpu")
        elif disturb == "overwritten":
            held.weight.data.zero_()
        else:
            trained.reset_parameters()
            Publisher(server, "policy").publish(trained, version=481)
        assert updates.apply(version=481) == (481 if disturb == "restarted" else 500)
    assert torch.equal(held.weight, trained.weight)


def test_a_module_that_gives_copies_may_move(torch, server, address):
    trained, held = torch.nn.Linear(300, 300), torch.nn.Linear(300, 300)
    held.register_state_dict_post_hook(lambda _, state, *rest: state.update(bias=state["bias"].clone()))
    publisher = Publisher(server, "policy")
    with Subscriber(f"{address}/policy", held) as updates:
        for _ in range(3):
            nudge(torch, trained.parameters())
            updates.apply(version=publisher.publish(trained))
            assert torch.equal(held.weight, trained.weight) and torch.equal(held.bias, trained.bias)
            held.share_memory()


def test_a_mistake_can_be_mended(server, address):
    Publisher(server, "policy").publish({"weight": numpy.ones(4)})
    held = {"weight": numpy.zeros(4, int)}
    with Subscriber(f"{address}/policy", held) as updates:
        with pytest.raises(ValueError, match="I64"):
            updates.apply(wait=True)
        held["weight"] = numpy.zeros(4)
        assert updates.apply(wait=True) == 1
    assert held["weight"].all()


def test_mistakes_timeouts_and_closing_are_raised(server, address):
    Publisher(server, "policy").publish({"weight": numpy.ones(4)})
    for slices in (None, {"wieght": slice(0, 4)}):
        with Subscriber(f"{address}/policy", {"wieght": numpy.zeros(4)}, slices=slices) as updates:
            with pytest.raises(FileNotFoundError, match="nearest.*weight"):
                updates.apply(wait=True)
        with Subscriber(f"{address}/absent", {"wieght": numpy.zeros(4)}, slices=slices) as updates:
            with pytest.raises(TimeoutError, match="absent"):
                updates.apply(wait=True, timeout=0.1)
        with pytest.raises(longarm.Error, match="closed"):
            updates.apply()


def test_autograd_notices_an_update(torch, server, address):
    model = torch.nn.Linear(4, 4)
    Publisher(server, "policy").publish(torch.nn.Linear(4, 4))
    loss = model(torch.ones(4, requires_grad=True)).sum()
    with Subscriber(f"{address}/policy", model) as updates:
        updates.apply(wait=True)
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()
