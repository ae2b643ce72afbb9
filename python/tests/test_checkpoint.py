"""longarm.checkpoint, under torch.distributed.checkpoint."""

import collections
import contextlib
import json
import os
import pathlib
import pickle
import re
import signal
import subprocess
import sys
import types

import pytest

import longarm

torch = pytest.importorskip("torch")
dcp = pytest.importorskip("torch.distributed.checkpoint")
checkpoint = pytest.importorskip("longarm.checkpoint")
Reader, Writer = checkpoint.Reader, checkpoint.Writer

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:torch.distributed is ")
HERE = pathlib.Path(__file__).parent
RUN = "@keepers/ckpt/run"
MIB = 1 << 20


@pytest.fixture
def keepers():
    """Starts servers of the service in this process."""
    with contextlib.ExitStack() as stack:

        def start(count, capacity=64 * MIB, name="keepers", dir=None, **options):
            servers = [longarm.Server(listen="127.0.0.1:0", name=name, **options) for _ in range(count)]
            for server in servers:
                longarm.BucketHost(server, "ckpt", capacity, dir=dir)
                stack.enter_context(server)
            return servers

        yield start


@pytest.fixture
def keeper_processes(serve):
    return [serve("--bucket", "ckpt=64M", "--name", "keepers") for _ in range(3)]


def filled(value, count=4, size=100):
    return {f"t{at}": torch.full((size,), float(value)) for at in range(count)}


def large(value):
    """It takes four files."""
    return filled(value, size=MIB)


def save(state, step, location=RUN, planner=None, **options):
    dcp.save(state, storage_writer=Writer(location, step=step, **options), planner=planner)


def loaded(state=None, reader=None, **options):
    """The step, and the one value that all its tensors have."""
    state, reader = state or filled(-1), reader or Reader(RUN, **options)
    dcp.load(state, storage_reader=reader)
    (value,) = {extreme.item() for tensor in state.values() for extreme in tensor.aminmax()}
    return reader.step, value


def begin_save(state, step, **options):
    """Writes the data, and returns what would complete the step."""
    writer, planner = Writer(RUN, step=step, **options), dcp.DefaultSavePlanner()
    planner.set_up_planner(state, is_coordinator=True)
    writer.set_up_storage_writer(True)
    plans, metadata = planner.create_global_plan([writer.prepare_local_plan(planner.create_local_plan())])
    results = writer.write_data(writer.prepare_global_plan(plans)[0], planner).wait()
    return lambda: writer.finish(metadata, [results])


def begin_load(state, reader):
    planner = dcp.DefaultLoadPlanner()
    metadata = reader.read_metadata()
    planner.set_up_planner(state, metadata)
    reader.set_up_storage_reader(metadata, True)
    return reader.prepare_local_plan(planner.create_local_plan()), planner


def files(*servers, kind=""):
    return [region.name for server in servers for region in server.status().regions if region.name.endswith(kind)]


def steps(*servers):
    return sorted({int(re.search(r"step-(\d+)", name)[1]) for name in files(*servers)})


def bucket_of(server):
    return longarm.Bucket(f"{server.addresses[0]}/ckpt")


def test_everything_that_torch_saves_comes_back(keepers, transport):
    keepers(2)

    def make(seed):
        torch.manual_seed(seed)
        model = torch.nn.Sequential(torch.nn.Linear(5, 3), torch.nn.BatchNorm1d(3))
        optimizer = torch.optim.Adam(model.parameters(), lr=seed / 10)
        model(torch.randn(4, 5)).square().sum().backward()
        optimizer.step()
        return {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "rng": torch.get_rng_state(),
            "odd": {
                "transposed": torch.randn(4, 6).t(),
                "with gaps": torch.randn(8, 9)[::2, 1::3],
                "channels last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
                "conjugated": torch.randn(3, dtype=torch.complex64).conj(),
                "empty": torch.empty(0, 3),
                "scalar": torch.tensor(seed),
                "parameter": torch.nn.Parameter(torch.randn(2)),
                "list": [torch.randn(2), {"deep": torch.randn(1)}],
            },
        }

    saved, state = make(1) | {"values": {"text": "é", "set": {1}}}, make(2) | {"values": {"text": "", "set": None}}
    save(saved, 0, copies=2, transport=transport)
    dcp.load(state, storage_reader=Reader(RUN, transport=transport))
    assert state.pop("values") == saved.pop("values")
    assert state["optimizer"].pop("param_groups") == saved["optimizer"].pop("param_groups")
    torch.testing.assert_close(state, saved, rtol=0, atol=0)


def test_every_type_keeps_its_bits(keepers):
    keepers(1)
    plain = set()
    for kind in vars(torch).values():
        if isinstance(kind, torch.dtype) and not re.match(r"torch\.qu?int", str(kind)):
            with contextlib.suppress(TypeError, RuntimeError):  # Torch's planner refuses those that it can't size.
                torch._utils._element_size(kind)
                plain.add(kind)
    assert {torch.bool, torch.bfloat16, torch.float8_e4m3fn, torch.complex128, torch.uint64} < plain

    def make():
        return {str(kind): torch.randint(2 if kind is torch.bool else 256, (3, 32)).byte().view(kind) for kind in plain}

    saved, state = make(), make()
    save(saved, 1)
    dcp.load(state, storage_reader=Reader(RUN))
    assert [name for name in saved if not state[name].view(torch.uint8).equal(saved[name].view(torch.uint8))] == []


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tensor_that_is_more_than_its_elements_comes_back(keepers):
    keepers(1)
    saved, state = ({"q": torch.quantize_per_tensor(torch.randn(9), scale, 3, torch.qint8)} for scale in (0.1, 0.5))
    save(saved, 1)
    dcp.load(state, storage_reader=Reader(RUN))
    assert torch.equal(state["q"].dequantize(), saved["q"].dequantize())


def test_a_target_may_have_another_type_and_stays_resizable(keepers):
    keepers(1)
    saved, state = filled(7), filled(0) | {"t0": torch.zeros(100, dtype=torch.bfloat16)}
    save(saved, 1)
    assert loaded(state) == (1, 7)
    assert saved["t1"].untyped_storage().resizable() and state["t1"].untyped_storage().resizable()


def test_a_state_is_rebuilt_from_the_checkpoint_alone(keepers):
    keepers(1)
    save({"a": {"b.c": [torch.ones(2)], "n": 5}}, 1)
    state = dcp.state_dict_loader._load_state_dict_from_keys(storage_reader=Reader(RUN))
    torch.testing.assert_close(state, {"a": {"b.c": [torch.ones(2)], "n": 5}})


@pytest.mark.parametrize("start, shape", [((8, 0, 0), (4, 32, 64)), ((0, 5, 0), (64, 3, 64)), ((3, 2, 9), (40, 1, 7)),
                                          ((1, 2, 3), (20, 10, 5))])
def test_a_reader_fetches_only_its_slice(keepers, start, shape):
    (server,) = keepers(1)
    whole, part = torch.randn(64, 32, 64), torch.empty(shape)
    save({"w": whole}, 1)

    class OnePart(dcp.DefaultLoadPlanner):
        def create_local_plan(self):
            chunk = dcp.ChunkStorageMetadata(torch.Size(start), torch.Size(shape))
            stored = self.metadata.state_dict_metadata["w"]
            return dcp.LoadPlan(dcp.planner_helpers.create_read_items_for_chunk_list("w", stored, [chunk]))

        def lookup_tensor(self, index):
            return part

    dcp.load({}, storage_reader=Reader(RUN, transport="tcp"), planner=OnePart())
    assert torch.equal(part, whole[tuple(slice(at, at + length) for at, length in zip(start, shape))])
    assert part.nbytes < sum(use.read_bytes for use in server.status().use) < part.nbytes + 8192


def test_a_planner_that_caches_its_plan_saves_each_step_apart(keepers):
    keepers(1)

    class Caching(dcp.DefaultSavePlanner):
        pass

    for step in (1, 2, 3):
        save(filled(step), step, planner=Caching(enable_plan_caching=True))
    assert [loaded(step=step) for step in (1, 2, 3)] == [(1, 1), (2, 2), (3, 3)]


def test_a_writer_reaches_another_process_with_its_token_and_needs_only_rights_to_its_run(keepers):
    rights = {"secrets": "of the job", "read": "ckpt/run/*", "write": "ckpt/run/*"}
    (server,) = keepers(1, token="of the server", tokens={"job": rights})
    location = f"{server.addresses[0]}/ckpt/run"
    for step in (1, 2):
        writer = pickle.loads(pickle.dumps(Writer(location, step=step, keep=1, token="of the job")))
        dcp.save(filled(step), storage_writer=writer)
    assert loaded(reader=Reader(location, token="of the job")) == (2, 2)
    assert steps(server) == [2]


def test_copies_are_spread_evenly_over_the_service_alone(keepers):
    servers, (stranger,) = keepers(4), keepers(1, name="keepers2")
    save(large(1), 1, copies=2)
    assert [len(files(server, kind=".data")) for server in servers] == [2, 2, 2, 2]
    assert set(collections.Counter(files(*servers, kind=".data")).values()) == {2}
    assert files(stranger) == []


def test_copies_go_to_other_hosts_and_to_different_ones():
    servers = [types.SimpleNamespace(id=at, host=host, same_host=host == "here")
               for at, host in enumerate(["here", "a", "a", "b"])]
    firsts = []
    for turn in range(3):
        taken = []
        while server := checkpoint._servers.choose(servers, turn, taken):
            taken.append(server)
        assert {server.host for server in taken[:2]} == {"a", "b"}
        assert [server.host for server in taken[3:]] == ["here"]
        firsts.append(taken[0].id)
    assert firsts == [1, 2, 3]


@pytest.mark.parametrize("lost", range(3))
def test_a_step_survives_any_one_server(keepers, lost):
    servers = keepers(3)
    save(large(1), 1, copies=2)
    servers[lost].stop()
    assert loaded(large(0)) == (1, 1)


def test_a_server_is_found_again_after_a_restart(keepers, tmp_path):
    (server,) = keepers(1, dir=tmp_path / "first")
    save(filled(1), 1)
    server.stop()
    subprocess.run(["cp", "-a", tmp_path / "first", tmp_path / "second"], check=True)
    keepers(1, dir=tmp_path / "second")
    assert loaded() == (1, 1)


def test_a_reader_passes_over_a_step_that_has_lost_a_file_but_never_says_there_is_none(keepers):
    keepers(1)
    assert Reader(RUN).step is None
    save(filled(1), 9)
    (second,) = keepers(1)
    save(large(2), 10)
    assert (Reader(RUN).step, Reader(RUN, 9).step, Reader(RUN, 8).step) == (10, 9, None)
    second.stop()
    with pytest.warns(RuntimeWarning, match="step 10 .* no live server holds"):
        assert loaded() == (9, 1)
    with pytest.raises(ConnectionError, match="step 10 .* start its servers again"):
        Reader(RUN, 10).step


def test_dead_and_frozen_servers_in_the_registry_are_left_out(keeper_processes, keepers):
    keepers(1)
    save(large(1), 1, copies=3)
    keeper_processes[0].kill()
    keeper_processes[1].freeze()
    assert loaded(large(0), timeout=1000) == (1, 1)
    save(large(2), 2, copies=2, keep=1, timeout=1000)
    keeper_processes[1].thaw()
    assert loaded(large(0)) == (2, 2)


@pytest.mark.parametrize("failure", ["kill", "freeze"])
def test_a_load_goes_on_from_another_copy(keeper_processes, failure):
    save(large(1), 1, copies=3)
    state, reader = large(0), Reader(RUN, transport="tcp", timeout=1000)
    plan, planner = begin_load(state, reader)
    getattr(keeper_processes[0], failure)()
    reader.read_data(plan, planner)
    torch.testing.assert_close(state, large(1))


def test_a_full_server_is_passed_over_and_too_few_are_an_error(keepers):
    (small,), _ = keepers(1, capacity=MIB), keepers(2)
    save(large(1), 1, copies=2, keep=1)
    assert files(small, kind=".data") == []
    with pytest.raises(dcp.CheckpointException, match="too few servers .* copies=3 .* add servers or room"):
        save(large(2), 2, copies=3, keep=1)
    assert loaded(large(0)) == (1, 1)


def test_a_server_that_dies_before_the_manifest_is_reported(keepers):
    servers = keepers(3)
    finish = begin_save(large(1), 1, copies=2)
    servers[0].stop()
    with pytest.warns(RuntimeWarning, match="only 1 of 2 copies"):
        finish()
    finish = begin_save(large(2), 2, keep=1)
    bucket_of(servers[1]).remove("run/step-2", recursive=True)
    with pytest.raises(longarm.Error, match="step 2 .* lost .* save it again"):
        finish()
    assert loaded(large(0)) == (1, 1)


def test_two_saves_of_a_step_never_mix(keepers):
    servers = keepers(2)
    first, second = begin_save(large(1), 5), begin_save(large(2), 5)
    assert Reader(RUN).step is None
    second()
    assert loaded(large(0)) == (5, 2)
    first()
    assert loaded(large(0)) == (5, 1)
    save(filled(3), 5, keep=1)
    assert loaded() == (5, 3)
    assert len(files(*servers, kind=".data")) == 1


def test_a_later_save_wins_although_its_clock_is_behind(keepers, monkeypatch):
    keepers(1)
    save(filled(1), 5)
    monkeypatch.setattr(checkpoint._writer, "time", types.SimpleNamespace(time_ns=lambda: 0))
    save(filled(2), 5)
    assert loaded() == (5, 2)


def test_ranks_that_found_different_steps_load_the_same(keepers):
    keepers(1)
    states, readers, begun = [filled(0), filled(0)], [Reader(RUN), Reader(RUN)], []
    for rank in (0, 1):
        save(filled(rank + 1), rank + 1)
        begun.append(begin_load(states[rank], readers[rank]))
    plans = readers[0].prepare_global_plan([plan for plan, _ in begun])
    readers[0].read_data(plans[0], begun[0][1])
    with pytest.warns(RuntimeWarning, match="in place of step 2"):
        readers[1].read_data(plans[1], begun[1][1])
    torch.testing.assert_close(states, [filled(1), filled(1)])
    assert loaded(reader=readers[1]) == (1, 1)


def test_keep_deletes_earlier_steps_alone(keepers):
    servers = keepers(2)
    bucket_of(servers[0]).put("run/step-9/notes", b"of the user")
    for step in (9, 10, 11, 20, 30):
        save(filled(step), step, keep=3)
    assert steps(*servers) == [9, 11, 20, 30]
    assert [name for name in files(*servers) if "step-9" in name and "notes" not in name] == []
    save(filled(12), 12, keep=1)
    assert steps(*servers) == [9, 12, 20, 30]


def test_keep_doesnt_count_a_step_that_cant_be_read(keepers):
    (server,) = keepers(1)
    save(filled(1), 1)
    save(filled(2), 2)
    bucket_of(server).remove(files(server, kind=".data")[-1].removeprefix("ckpt/"))
    save(filled(3), 3, keep=2)
    assert loaded(step=1) == (1, 1)


def test_keep_spares_a_save_that_is_running_and_clears_a_dead_one(keepers, monkeypatch):
    servers = keepers(2)
    finish = begin_save(filled(1), 1)
    begin_save(filled(2), 2)
    begin_save(filled(9), 9)
    save(filled(3), 3, keep=1)
    finish()
    assert loaded(step=1) == (1, 1)
    assert steps(*servers) == [1, 2, 3, 9]
    monkeypatch.setattr(checkpoint._pruning, "ABANDONED_AFTER", -1)
    begin_save(filled(4), 4, keep=1)
    assert steps(*servers) == [1, 3, 4]


def test_a_retry_gets_the_room_of_the_save_that_died(keepers):
    keepers(1, capacity=20 * MIB)
    begin_save(large(1), 1, keep=1)
    save(large(2), 1, keep=1)
    assert loaded(large(0)) == (1, 2)


def test_a_load_keeps_its_step_while_keep_deletes_it(keepers):
    (server,) = keepers(1)
    save(filled(1), 1)
    state, reader = filled(0), Reader(RUN)
    plan, planner = begin_load(state, reader)
    save(filled(2), 2, keep=1)
    assert steps(server) == [2]
    reader.read_data(plan, planner)
    torch.testing.assert_close(state, filled(1))


@pytest.mark.parametrize("text, code", [(json.dumps({"version": 2}), "not_supported"), ("[", "corrupt")])
def test_a_manifest_that_isnt_understood_is_refused_and_kept(keepers, text, code):
    (server,) = keepers(1)
    save(filled(1), 1)
    bucket_of(server).put(files(server, kind=".manifest")[0].removeprefix("ckpt/"), text)
    with pytest.raises(longarm.Error) as raised:
        Reader(RUN).step
    assert raised.value.code == code
    before = files(server)
    save(filled(2), 2, keep=1)
    assert set(before) < set(files(server))


def test_a_planners_data_is_not_unpickled(keepers):
    keepers(1)

    class Odd(dcp.DefaultSavePlanner):
        def create_global_plan(self, plans):
            plans, metadata = super().create_global_plan(plans)
            metadata.planner_data = types.SimpleNamespace()
            return plans, metadata

    save(filled(1), 1, planner=Odd())
    with pytest.raises(longarm.Error, match="add_safe_globals"):
        Reader(RUN).read_metadata()


def test_mistakes_name_their_remedy(keepers):
    for location, options, message in [("@keepers/ckpt", {}, "ADDRESS/BUCKET/RUN"), (RUN, {"keep": 0}, "1 or more"),
                                       (RUN, {"copies": 0}, "1 or more"), (RUN, {"step": -1}, "0 or more")]:
        with pytest.raises(ValueError, match=message):
            Writer(location, **{"step": 1, **options})
    with pytest.raises(ConnectionError, match="has 0; start them"):
        Reader(RUN, timeout=0.1).step
    keepers(1)
    with pytest.raises(dcp.CheckpointException, match="needs 2 of its servers, and has 1; start more, or lower copies"):
        save(filled(1), 1, copies=2, timeout=1)
    with pytest.raises(dcp.CheckpointException, match="typo"):
        save(filled(1), 1, "@keepers/typo/run")
    with pytest.raises(dcp.CheckpointException, match="no complete step; check the name"):
        loaded()
    with pytest.raises(NotImplementedError, match="use_collectives"):
        dcp.save(filled(1), storage_writer=Writer(RUN, step=1), use_collectives=False)


def test_training_resumes_on_three_ranks_after_it_and_a_server_die_in_a_save(keeper_processes):
    command = [sys.executable, HERE / "train_in_ranks.py", HERE.parents[1] / "examples/checkpoints/train.py"]
    pipe = subprocess.PIPE
    trainer = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True)

    def order(line, until):
        print(line, file=trainer.stdin, flush=True)
        printed = ""
        while not re.search("stuck|ended with", printed):
            printed += trainer.stdout.readline() or "ended with no word"
        assert until in printed
        return {int(step): float(loss) for step, loss in re.findall(r"step (\d+) has a loss of ([\d.]+)", printed)}

    def is_in_the_save(served):
        with longarm.connect(served.address) as connection:
            return any(region.name.startswith("ckpt/run/step-15/") for region in connection.list())

    try:
        unbroken = order("2 @keepers/ckpt/unbroken 0", until="ended with 0 0")
        order(f"2 {RUN} 15", until="stuck")
        next(filter(is_in_the_save, keeper_processes)).kill()
        order("kill", until="ended with -9 -9")
        resumed = order(f"3 {RUN} 0", until="ended with 0 0 0")
    finally:
        os.killpg(trainer.pid, signal.SIGKILL)
        trainer.communicate()
    assert resumed == pytest.approx({step: unbroken[step] for step in range(11, 21)}, abs=1e-5)
    assert unbroken[20] < unbroken[1] / 2
    assert Reader(RUN).step == 20
