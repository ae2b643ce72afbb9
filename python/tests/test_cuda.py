"""torch's tensors on a real GPU. scripts/gpu runs these."""

import asyncio
import os
import pathlib
import re

import pytest

import longarm

MANUAL = pathlib.Path(__file__).parents[2] / "docs/guides/gpu.md"


@pytest.fixture(autouse=True)
def need_a_gpu(torch):
    if not torch.cuda.is_available():
        (pytest.fail if os.environ.get("LONGARM_NEED_GPU") else pytest.skip)("torch has no GPU")


def keep_busy(torch):
    torch.cuda._sleep(200_000_000)  # About 0.1 s, on the current stream.


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "int64"])
def test_a_transfer_follows_the_current_stream(torch, remote, dtype):
    expected = torch.arange(100_000).remainder(16).to(getattr(torch, dtype))
    later = expected.cuda()
    source, target = torch.zeros_like(later), torch.zeros_like(later)
    torch.cuda.synchronize()
    for stream in (torch.cuda.Stream(), torch.cuda.default_stream()):
        with torch.cuda.stream(stream):
            keep_busy(torch)
            source.copy_(later)
            remote.write(0, source)
            source.zero_()
            keep_busy(torch)
            target.zero_()
            asyncio.run(remote.async_read_into(0, target))
        torch.cuda.synchronize()
        assert torch.equal(target.view(torch.uint8).cpu(), expected.view(torch.uint8))


def test_a_buffer_follows_the_stream_that_is_current_when_it_is_used(torch, remote):
    tensor = torch.zeros(4096, dtype=torch.uint8, device="cuda")
    for value, buffer in enumerate([longarm.Region.wrap(tensor), longarm.Client().pin(tensor)], start=1):
        with torch.cuda.stream(torch.cuda.Stream()):
            keep_busy(torch)
            tensor.fill_(value)
            remote.write(0, buffer)
        assert remote.read(0, 4096) == bytes([value]) * 4096


def test_a_region_is_served_while_a_graph_is_captured(torch, server, address, transport):
    served, counter = torch.ones(1 << 20, dtype=torch.uint8, device="cuda"), torch.zeros(1, device="cuda")
    server.publish("ones", served)
    ones, graph = longarm.open(f"{address}/ones", transport=transport), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter += 1
        assert ones.read() == b"\1" * (1 << 20)
    graph.replay()
    assert counter.item() == 1


def test_the_manuals_example_runs(run_program):
    (example,) = re.findall(r"^```python\n(.*?)^```", MANUAL.read_text(), re.M | re.S)
    run_program(example + "assert block.is_cuda")


def test_calls_take_and_give_tensors(torch, server, address, transport):
    server.handle("double", lambda call: torch.frombuffer(call.input, dtype=torch.float32).cuda() * 2)
    given, taken = torch.rand(500, 700, device="cuda").t(), torch.empty(700, 500, device="cuda")
    reply = longarm.connect(address, transport=transport).call("double", input=given, output=taken)
    assert len(reply.output) == taken.nbytes and torch.equal(taken, given * 2)


@pytest.mark.parametrize("expandable, way", [(False, "local"), (True, "tcp")])
def test_a_tensor_is_served_to_another_process(run_program, monkeypatch, expandable, way):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", f"expandable_segments:{expandable}")
    program = """
        import subprocess, sys, torch, longarm
        values = torch.arange(40 << 20, dtype=torch.int32, device="cuda")  # It spans several expandable segments.
        if len(sys.argv) == 1:
            with longarm.Server(listen="127.0.0.1:0") as server:
                server.publish("part", values[1000:], writable=True)
                subprocess.run([sys.executable, __file__, server.addresses[0]], check=True)
            assert values[999:1003].tolist() == [999, -1, -1, 1002]
        else:
            part, mine = longarm.open(sys.argv[1] + "/part"), torch.zeros_like(values[1000:])
            part.read_into(0, mine)
            assert torch.equal(mine, values[1000:]) and part.read(4, 4) == (1001).to_bytes(4, "little")
            rows = torch.zeros(30_000, 256, dtype=torch.int32, device="cuda")
            part.read_strided(0, [(30_000, 4096)], rows)
            assert torch.equal(rows, mine[: 30_000 * 1024].view(-1, 1024)[:, :256])
            part.write(0, torch.full((2,), -1, dtype=torch.int32, device="cuda"))
            print(part.transport, part.fallback_reason)
    """
    printed = run_program(program)
    assert printed.split()[0] == way and ("expandable_segments" in printed) == expandable, printed


def test_weights_go_from_a_gpu_to_a_gpu(torch, server, address, transport):
    whole = {"wide": torch.rand(300, 1024, device="cuda").bfloat16(), "turned": torch.rand(64, 48, device="cuda").t()}
    halves = [{"wide": (slice(None), slice(512 * rank, 512 * rank + 512))} for rank in range(2)]
    ranks = [longarm.weights.Publisher(server, "policy", rank=rank, world_size=2, run="run") for rank in range(2)]
    for publisher, half in zip(ranks, halves, strict=True):
        keep_busy(torch)
        publisher.publish({"wide": whole["wide"][half["wide"]] * 1, "turned": whole["turned"]}, slices=half)

    with longarm.weights.open(f"{address}/policy", device="cuda", transport=transport) as served:
        torch.testing.assert_close(served.get_tensors(), whole, rtol=0, atol=0, check_device=True)
        assert torch.equal(served.get_slice("wide")[3:200:2, 500:520], whole["wide"][3:200:2, 500:520])
        loaded = {name: torch.zeros_like(tensor) for name, tensor in whole.items()}
        served.load_into(loaded)
        torch.testing.assert_close(loaded, whole, rtol=0, atol=0)
        with pytest.raises(longarm.Error, match="no view"):
            served.get_tensor("wide", copy=False)


@pytest.mark.parametrize("size", [1000, 9_000_000])
def test_a_store_takes_and_fills_tensors(torch, server, address, transport, size):
    longarm.StoreHost(server, "kv", 32 << 20)
    value = torch.randint(256, (size,), dtype=torch.uint8, device="cuda")
    into = torch.zeros_like(value)
    with longarm.Store(f"{address}/kv", transport=transport) as kv:
        keep_busy(torch)
        kv.put("key", value.add_(1))
        assert kv.get_into("key", into) == size
    assert torch.equal(into, value)
