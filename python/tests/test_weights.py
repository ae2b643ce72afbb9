"""longarm.weights with small tensors, against what safetensors and the frameworks' own indexing give."""

import asyncio
import itertools
import json
import os
import pickle
import signal
import subprocess
import threading

import numpy
import pytest
import safetensors
import safetensors.numpy

import longarm
from longarm import weights
from longarm.weights._frameworks import TYPE_NAMES

MATRIX = numpy.arange(6 * 8, dtype=numpy.float32).reshape(6, 8)


def serve(server, contents, name="model"):
    region = longarm.Region.create(len(contents), writable=False)
    memoryview(region)[:] = contents
    server.publish(name, region)
    return f"{server.addresses[0]}/{name}"


def command(*words):
    return subprocess.run([os.environ["LONGARM"], *words], check=True, capture_output=True, text=True).stdout


def bytes_of(torch, tensor):
    return tensor.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


def test_every_type_survives_publishing_copying_and_serving(torch, server, address, transport, tmp_path):
    generator = torch.Generator().manual_seed(1)
    tensors = {}
    for dtype, type_name in {**TYPE_NAMES, "F4": "float4_e2m1fn_x2"}.items():
        noise = torch.randint(2 if dtype == "BOOL" else 256, (3, 16), dtype=torch.uint8, generator=generator)
        tensors[dtype] = noise.view(getattr(torch, type_name))
    tensors.update(scalar=torch.tensor(7), empty=torch.ones(2, 0), tied=tensors["F32"], transposed=tensors["I16"].T)
    tensors.update(parameter=torch.nn.Parameter(torch.ones(3)), expanded=torch.arange(3).expand(2, 3))
    weights.Publisher(server, "policy").publish(tensors, metadata={"step": "1"})

    command("read", f"{address}/policy", "-o", str(tmp_path / "copy"), "--transport", transport)
    (file,) = (tmp_path / "copy").glob("*.safetensors")
    copy = serve(server, file.read_bytes())
    with safetensors.safe_open(file, "pt") as on_disk, weights.open(f"{address}/policy", transport=transport) as served:
        assert (served.keys(), served.version, served.transport) == (sorted(tensors), 1, transport)
        assert served.metadata() == {"format": "pt", "step": "1"}
        together, arrays = served.get_tensors(), weights.open(copy, "np", transport=transport).get_tensors()
        for name, tensor in tensors.items():
            stored = json.loads(on_disk.metadata()["longarm.ties"]).get(name, name)
            assert served.get_slice(name).get_dtype() == on_disk.get_slice(stored).get_dtype()
            assert served.get_slice(name).get_shape() == on_disk.get_slice(stored).get_shape()
            for loaded in (on_disk.get_tensor(stored), served.get_tensor(name), together[name]):
                assert (loaded.dtype, loaded.shape) == (tensor.dtype, tensor.shape), name
                assert bytes_of(torch, loaded) == bytes_of(torch, tensor.detach()), name
            assert arrays[name].tobytes() == bytes_of(torch, tensor.detach()), name
            assert arrays[name].dtype.name == ("uint8" if name == "F4" else str(tensor.dtype).removeprefix("torch."))
        assert bytes_of(torch, served.get_slice("F4")[1:, 4:10]) == bytes_of(torch, tensors["F4"][1:, 2:5])


def test_types_that_no_framework_has_come_packed(server):
    header = json.dumps({"t": {"dtype": "F6_E2M3", "shape": [2, 8], "data_offsets": [0, 12]}}).encode()
    served = weights.open(serve(server, len(header).to_bytes(8, "little") + header + bytes(range(12))), "np")
    assert served.get_tensor("t").tolist() == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]]
    assert served.get_slice("t")[1, 4:].tolist() == [9, 10, 11]
    with pytest.raises(ValueError, match="'t'.*whole bytes"):
        served.get_slice("t")[:, 1:5]


def test_indexing_is_as_in_numpy(server, transport):
    cube = numpy.arange(4 * 5 * 6, dtype=numpy.int16).reshape(4, 5, 6)
    served = weights.open(serve(server, safetensors.numpy.save({"cube": cube})), "np", transport=transport)
    items = [slice(None), slice(1, 99), slice(-3, -1), slice(3, 1), slice(1, None, 2), -1, 2, None]
    for index in [(), ..., 3, (..., 1), (0, ..., None), *itertools.product(items, repeat=3)]:
        numpy.testing.assert_array_equal(served.get_slice("cube")[index], cube[index], strict=True)
        transposed = numpy.zeros(cube[index].shape[::-1], numpy.int16).T
        served.load_into({"cube": transposed}, slices={"cube": index})
        numpy.testing.assert_array_equal(transposed, cube[index])
    for index in [4, (0, 0, 0, 0), slice(None, None, -1), (..., ...), [0, 1], True, 1.5]:
        with pytest.raises((ValueError, TypeError), match="'cube'"):
            served.get_slice("cube")[index]


def test_a_wrong_tensor_is_named_before_any_is_loaded(torch, server):
    served = weights.open(serve(server, safetensors.numpy.save({"a": MATRIX, "b": MATRIX})))
    freed = torch.zeros(6, 8)
    freed.untyped_storage().resize_(0)
    cases = [
        ({"c": torch.zeros(1)}, None, FileNotFoundError, "'c'"),
        ({"b": torch.zeros(8, 6)}, None, ValueError, r"'b'.*\[6, 8\].*\[8, 6\]"),
        ({"b": torch.zeros(6, 8, dtype=torch.bfloat16)}, None, ValueError, "'b'.*F32.*BF16"),
        ({"b": torch.zeros(6, 3)}, {"b": (..., slice(4))}, ValueError, r"'b'.*\[6, 4\]"),
        ({}, {"b": 0}, ValueError, "'b'"),
        ({"b": torch.zeros(8).expand(6, 8)}, None, ValueError, "'b'.*overlap"),
        ({"b": torch.zeros(6, 8, device="meta")}, None, NotImplementedError, "'b'.*meta"),
        ({"b": freed}, None, ValueError, "'b'.*no memory"),
        ({"b": numpy.broadcast_to(MATRIX, (6, 8))}, None, ValueError, "'b'.*read-only"),
        ({"b": MATRIX.copy()[::-1]}, None, ValueError, "'b'.*reversed"),
        ({"b": "text"}, None, TypeError, "'b'"),
    ]
    for tensors, slices, kind, message in cases:
        first = torch.zeros(6, 8)
        with pytest.raises(kind, match=message):
            served.load_into({"a": first, **tensors}, slices=slices)
        assert not first.any()


def test_a_view_is_private_and_outlives_its_weights(torch, server):
    location = serve(server, safetensors.numpy.save({"a": MATRIX, "none": MATRIX[:0]}))
    with weights.open(location, transport="local") as served:
        view = served.get_tensor("a", copy=False)
        assert served.get_tensor("a", copy=False).data_ptr() == view.data_ptr()
        assert served.get_tensor("none", copy=False).shape == (0, 8)
        view += 1
        assert served.get_tensor("a").tolist() == MATRIX.tolist()
    assert view.tolist() == (MATRIX + 1).tolist()
    with pytest.raises(NotImplementedError):
        weights.open(location, transport="tcp").get_tensor("a", copy=False)


def test_a_follower_skips_what_is_unchanged_but_not_across_a_restart(server, address, transport):
    held = {"a": numpy.zeros_like(MATRIX), "b": numpy.zeros((), numpy.int64)}
    publisher = weights.Publisher(server, "policy")
    with weights.follow(f"{address}/policy", transport=transport) as versions:
        assert publisher.publish({"a": MATRIX[::-1], "b": numpy.int64(1)}) == 1
        assert next(versions).load_into(held) == ["a", "b"]
        publisher.publish({"a": MATRIX[::-1].astype(">f4"), "b": numpy.int64(2)})
        second = next(versions)
        assert second.load_into(held, changed_since=1) == ["b"]
        assert (held["a"].tolist(), held["b"]) == (MATRIX[::-1].tolist(), 2)

        publisher = weights.Publisher(server, "policy")
        publisher.publish({"a": MATRIX, "b": numpy.int64(2)}, version=2)
        restarted = next(versions)
        assert restarted.version == second.version and restarted.version.run != second.version.run
        assert restarted.load_into(held, changed_since=second.version) == ["a"]
        assert restarted.load_into(held, changed_since=2) == ["a", "b"]  # Two runs have had that number.
        with pytest.raises(longarm.Error) as raised:
            second.load_into(held)
        assert raised.value.code == "stale"
    assert list(versions) == []


def test_ranks_with_plain_slices_are_put_together(server, address):
    for rank, columns in enumerate([slice(0, 3), slice(3, None)]):
        publisher = weights.Publisher(server, "policy", rank=rank, world_size=2)
        publisher.publish({"a": MATRIX[:, columns]}, slices={"a": (slice(None), columns)})
    served = weights.open(f"{address}/policy", "np")
    assert served.get_tensor("a").tolist() == MATRIX.tolist()
    with pytest.raises(ValueError, match="'a'"):
        publisher.publish({"a": MATRIX}, slices={"a": slice(0, 5)})

    report = json.loads(command("tensors", f"{address}/policy", "--json"))
    listed = [{"name": "a", "dtype": "F32", "shape": [6, 8], "size": 192}]
    assert report == {"version": 1, "run": served.version.run, "metadata": {}, "tensors": listed}
    assert command("tensors", f"{address}/policy").endswith(f"1 tensor, 192 B, version 1 of run {report['run']}\n")


def test_dtensors_need_no_slices_on_either_side(torch, server, address):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.placement_types import _StridedShard
    from torch.testing._internal.distributed.fake_pg import FakeStore

    layouts = [(Shard(0), Shard(1)), (Replicate(), Shard(1)), (Shard(1), Shard(1)), (Replicate(), Replicate())]
    layouts.append((_StridedShard(0, split_factor=2), Shard(0)))
    whole = {f"{i} {shape}": torch.rand(shape) for i in range(len(layouts)) for shape in [(8, 8), (7, 5), (1, 3)]}

    def as_each_rank(turn):
        """One process plays the four ranks in turn, which needs no collective."""
        for rank in range(4):
            torch.distributed.init_process_group("fake", rank=rank, world_size=4, store=FakeStore())
            try:
                mesh = init_device_mesh("cpu", (2, 2))
                placed = {name: layouts[(int(name[0]) + turn) % len(layouts)] for name in whole}
                yield rank, mesh, {n: distribute_tensor(whole[n], mesh, placed[n], src_data_rank=None) for n in whole}
            finally:
                torch.distributed.destroy_process_group()

    publishers = [weights.Publisher(server, "policy", rank=rank, world_size=4) for rank in range(4)]
    for rank, mesh, tensors in as_each_rank(0):
        with pytest.raises(ValueError, match="'sum'.*redistribute"):
            publishers[rank].publish({"sum": DTensor.from_local(torch.ones(2), mesh, [Partial(), Replicate()])})
        publishers[rank].publish(tensors)
    served = weights.open(f"{address}/policy")
    torch.testing.assert_close(served.get_tensors(), whole, rtol=0, atol=0)
    for _, _, tensors in as_each_rank(1):
        expected = {name: tensor.to_local().clone() for name, tensor in tensors.items()}
        for tensor in tensors.values():
            tensor.to_local().zero_()  # `zeros_like` would give the mesh that torch has cached for an earlier rank.
        served.load_into(tensors)
        for name in whole:
            assert torch.equal(tensors[name].to_local(), expected[name]), name


def test_a_pickled_version_is_the_same_one_or_stale(server, address):
    publisher = weights.Publisher(server, "policy")
    publisher.publish({"a": MATRIX})
    pickled = pickle.dumps(weights.open(f"{address}/policy", "np"))
    publisher.publish({"a": MATRIX + 1})
    assert pickle.loads(pickled).get_tensor("a").tolist() == MATRIX.tolist()
    publisher.publish({"a": MATRIX + 2})
    with pytest.raises(longarm.Error, match="no longer"):
        pickle.loads(pickled).get_tensor("a")


def test_a_wait_for_a_version_ends_by_timeout_ctrl_c_or_close(address):
    with pytest.raises(TimeoutError, match="no complete version of 'policy'"):
        next(weights.follow(f"{address}/policy", timeout=0.2))
    versions = weights.follow(f"{address}/policy")
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        next(versions)
    threading.Timer(0.2, versions.close).start()
    assert list(versions) == []


def test_asyncio_opens_loads_and_follows(server, address, transport):
    publisher = longarm.weights.Publisher(server, "policy")
    into = {"w": numpy.zeros(1 << 18, numpy.float32)}

    async def publish_later(value):
        await asyncio.sleep(0.05)
        publisher.publish({"w": numpy.full(1 << 18, value, numpy.float32)})

    async def main():
        location = f"{address}/policy"
        opening = longarm.weights.async_open(location, "np", wait=True, transport=transport)
        weights, _ = await asyncio.gather(opening, publish_later(1))
        assert await weights.async_load_into(into) == ["w"] and (into["w"] == 1).all()
        with pytest.raises(FileNotFoundError, match="nearest"):
            await weights.async_load_into({"x": into["w"]})

        with longarm.weights.follow(location, "np", transport=transport) as versions:
            async for weights in versions:
                await weights.async_load_into(into)
                assert (into["w"] == weights.version).all()
                if weights.version == 1:
                    with pytest.raises(asyncio.TimeoutError):
                        await asyncio.wait_for(anext(versions), 0.05)
                    publishing = asyncio.create_task(publish_later(2))
                else:
                    versions.close()
        await publishing

    asyncio.run(main())
    assert (into["w"] == 2).all()
