"""fork, pickle, multiprocessing, and the interpreter's exit."""

import asyncio
import concurrent.futures
import copy
import multiprocessing
import operator
import pickle

import pytest

import longarm

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


def in_forked_child(body):
    child = multiprocessing.get_context("fork").Process(target=body)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_inherited_handles_connect_again_with_their_token(transport):
    with longarm.Server(listen="127.0.0.1:0", token="secret") as server:
        server.publish_folder("f", {"a": longarm.Region.create(8)})
        client = longarm.Client(token="secret", transport=transport)
        node = client.connect(server.addresses[0])
        folder, region = node.open_folder("f"), node.open("f/a")
        replicas = longarm.Replicas(client, f"{server.addresses[0]}/f")
        pending = node.async_open("later", wait=True)

        def child():
            assert region.fetch_add(0, 1) == 0 and region.transport == transport
            assert asyncio.run(folder.open("a").async_fetch_add(0, 1)) == 1
            assert replicas.read("f/a", 0, 1) == b"\2" and node.call("echo", b"x").result == b"x"
            for misuse in (pending.wait, server.status):
                with pytest.raises(longarm.Error, match="fork"):
                    misuse()
            server.stop()
            client.close()
            with longarm.Server(listen="127.0.0.1:0") as own:
                own.handle("hello", lambda call: b"child")
                assert longarm.connect(own.addresses[0]).call("hello").output == b"child"

        in_forked_child(child)
        server.publish("later", longarm.Region.create(1))
        assert pending.wait().size == 1 and region.fetch_add(0, 0) == 2


def test_handles_pickle_as_their_address_and_never_with_the_token(transport, tmp_path, monkeypatch):
    with longarm.Server(listen="127.0.0.1:0", token="very-secret") as server:
        server.publish_folder("f", {"a": longarm.Region.create(8)})
        client = longarm.Client(token="very-secret", transport=transport)
        node = client.connect(server.addresses[0])
        handles = client, node, node.open_folder("f"), node.open("f/a"), longarm.Replicas(client, f"{node.info.peer}/f")
        pickled = pickle.dumps(handles)
        assert b"very-secret" not in pickled and "very-secret" not in repr(handles)
        assert copy.deepcopy(node).list()
        with pytest.raises(PermissionError):
            pickle.loads(pickled)[3].read()
        (tmp_path / "token").write_text("very-secret")
        monkeypatch.setenv("LONGARM_TOKEN_FILE", str(tmp_path / "token"))
        client, node, folder, region, replicas = pickle.loads(pickled)
        assert region.read() == folder.open("a").read() == replicas.read("f/a") == bytes(8)
        assert region.transport == transport and node.info in client.status().connections


def test_a_handle_never_reaches_other_memory_in_another_process(server, address):
    server.publish_folder("f", {"a": b"old"})
    client = longarm.Client()
    node = client.connect(address)
    pickled = pickle.dumps((node.open("f/a"), node.open_folder("f"), longarm.Replicas(client, f"{address}/f")))
    for contents in ({"a": b"new"}, {}):
        server.publish_folder("f", contents)
        region, folder, replicas = pickle.loads(pickled)
        for use in (region.read, lambda folder=folder: folder.open("a"), lambda found=replicas: found.read("f/a")):
            with pytest.raises(longarm.Error) as raised:
                use()
            assert raised.value.code == "stale"


def test_a_region_of_a_service_is_found_again_on_the_same_server():
    with longarm.Server("127.0.0.1:0", name="twins") as one, longarm.Server("127.0.0.1:0", name="twins") as two:
        one.publish("who", b"one")
        two.publish("who", b"two")
        region = longarm.open("@twins/who")
        assert {pickle.loads(pickle.dumps(region)).read() for _ in range(10)} == {region.read()}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_takes_handles_and_gives_back_errors(remote, method):
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        assert sorted(pool.map(operator.methodcaller("fetch_add", 0, 1), [remote] * 6)) == list(range(6))
        raised = pool.submit(remote.read, remote.size, 1).exception()
    assert isinstance(raised, ValueError) and raised.code == "out_of_range"


class Rows:
    def __init__(self, region):
        self.region = region

    def __len__(self):
        return 32

    def __getitem__(self, index):
        import torch

        row = torch.empty(4, dtype=torch.uint8)
        self.region.read_into(4 * index, row)
        return row


def test_a_data_loaders_workers_read_through_an_inherited_handle(torch, remote, memory):
    memory[:128] = bytes(range(128))
    loader = torch.utils.data.DataLoader(Rows(remote), batch_size=4, num_workers=2, multiprocessing_context="fork")
    for _ in range(2):
        assert torch.cat(list(loader)).flatten().tolist() == list(range(128))


def test_a_spawned_data_loader_does_too(torch, run_program, address, memory):
    memory[:8] = b"abcdefgh"
    program = """
        import sys, threading, torch, longarm

        class Rows:
            def __init__(self, region): self.region = region
            def __len__(self): return 2
            def __getitem__(self, index): return self.region.read(4 * index, 4)

        if __name__ == "__main__":
            rows = Rows(longarm.open(sys.argv[1]))
            print(*torch.utils.data.DataLoader(rows, batch_size=None, num_workers=1, multiprocessing_context="spawn"))
            # torch doesn't join this thread. If the exit cuts it off as it frees a semaphore, Python warns of a leak.
            for thread in threading.enumerate():
                if thread.name == "QueueFeederThread": thread.join()
    """
    assert run_program(program, f"{address}/scratch") == "b'abcd' b'efgh'\n"


BUSY_PROGRAM = """
    import asyncio, contextlib, os, signal, sys, threading, time, warnings
    import longarm

    server = longarm.Server(listen="127.0.0.1:0", name="busy")
    server.publish("table", bytearray(1 << 20), writable=True)
    server.publish("shared", longarm.Region.create(8 << 20))
    server.handle("quick", lambda call: call.input)
    server.handle("stuck", lambda call: time.sleep(1000))
    server.handle("stuck_async", lambda call: asyncio.sleep(1000))
    server.start()
    node = longarm.connect(server.addresses[0])
    table, shared = node.open("table"), node.open("shared")
    frozen = longarm.open(sys.argv[1], transport="tcp")
    os.kill(int(sys.argv[2]), signal.SIGSTOP)
    in_flight = [node.async_call("stuck"), node.async_call("stuck_async"), frozen.async_read(), shared.async_read()]

    def repeat(action, started):
        while True:
            started.set()
            with contextlib.suppress(longarm.Error):
                action()

    for action in [table.read, shared.read, frozen.read, node.server_status, lambda: node.open("missing"),
                   lambda: node.call("quick", input=b"x"), lambda: asyncio.run(table.async_read())]:
        started = threading.Event()
        threading.Thread(target=repeat, args=(action, started), daemon=True).start()
        started.wait()
    warnings.simplefilter("ignore", DeprecationWarning)
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        print(len(table.read()))
"""


@pytest.mark.parametrize("attempt", range(3))
def test_the_interpreter_exits_cleanly_with_everything_running(serve, run_program, attempt):
    served = serve("scratch=1M")
    assert run_program(BUSY_PROGRAM, f"{served.address}/scratch", served.process.pid) == "1048576\n"
    assert longarm.Client().services() == []
