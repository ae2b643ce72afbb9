"""Three hosts, as network namespaces on one bridge, that share nothing but a token."""

import json
import os
import pathlib
import random
import signal
import subprocess
import sys
import time

import pytest
from conftest import wait_until

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples/weights/under_torchrun.py"
LONGARM = os.environ["LONGARM"]
ADDRESSES = {"head": "10.9.0.1", "node1": "10.9.0.2", "node2": "10.9.0.3"}
COUNTER = """
import itertools, longarm, time
store, keys = longarm.Store("@cache/kv"), [f"secret-key{key}" for key in range(16)]
for number in itertools.count(1):
    for key in keys:
        store.put(key, f"secret-value {number}".encode())
    values = [store.get(key) for key in keys]
    assert set(values) <= {f"secret-value {number}".encode(), None}, values
    print(sum(value is not None for value in values), flush=True)
    time.sleep(0.05)
"""
CAPTURE = """
import socket, sys
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3)) as tap:
    tap.bind(("eth0", 0))
    while True:
        sys.stdout.buffer.write(tap.recv(1 << 17))
        sys.stdout.buffer.flush()
"""


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes, self.holders = folder, [], {}
        subprocess.run([LONGARM, "token", "-o", folder / "token"], check=True, capture_output=True)
        (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
                                      + "127.0.0.1 localhost\n")
        self.env = dict(os.environ, LONGARM_TOKEN_FILE=str(folder / "token"), LONGARM_REGISTRY="longarm://head",
                        GLOO_SOCKET_IFNAME="eth0", OMP_NUM_THREADS="1", PATH=os.environ["PATH"] + ":/usr/sbin:/sbin")
        set_up = f"mount --bind {folder}/hosts /etc/hosts; ip link add name br0 up type bridge"
        self.holders["switch"] = self.hold(["unshare", "--map-root-user", "--net", "--mount"], set_up)
        for name, address in ADDRESSES.items():
            holder = self.hold([*self.on("switch"), "unshare", "--net", "--uts"], f"hostname {name}")
            self.holders[name] = holder
            self.run("switch", "sh", "-ec", f"ip link add {name} up master br0 type veth peer name eth0 netns {holder}")
            self.run(name, "sh", "-ec", f"ip link set lo up; ip link set eth0 up; ip address add {address}/24 dev eth0")

    def hold(self, prefix, script):
        holder = subprocess.Popen([*prefix, "sh", "-ec", f"{script}; echo; exec cat"], env=self.env,
                                  stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self.processes.append(holder)
        assert holder.stdout.readline(), "a namespace could not be made"
        return holder.pid

    def on(self, host):
        spaces = ["--user", "--net", "--mount", *([] if host == "switch" else ["--uts"])]
        return ["nsenter", f"--target={self.holders[host]}", "--preserve-credentials", *spaces]

    def run(self, host, *words):
        return subprocess.check_output([*self.on(host), *words], env=self.env, text=True, timeout=60)

    def start(self, name, host, *words):
        with open(self.folder / name, "wb") as output:
            process = subprocess.Popen([*self.on(host), *words], env=self.env, stdout=output, start_new_session=True)
        self.processes.append(process)
        return process

    def lines(self, name):
        return (self.folder / name).read_text().split("\n")[:-1]

    def start_rank(self, rank, host, master):
        return self.start(f"rank{rank}", host, sys.executable, "-m", "torch.distributed.run", "--nnodes=2",
                          f"--node-rank={rank}", f"--master-addr={master}", EXAMPLE)

    def await_more(self, name, count):
        wanted = len(self.lines(name)) + count
        wait_until(lambda: len(self.lines(name)) >= wanted, 150)

    def close(self):
        for process in reversed(self.processes):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)  # torchrun then ends its worker.
        for process in self.processes:
            process.communicate(timeout=60)


@pytest.fixture
def cluster(tmp_path):
    made = Cluster(tmp_path)
    yield made
    made.close()


def assert_follower_had_the_trainers_weights(cluster):
    loaded = set(cluster.lines("follower"))
    cluster.await_more("rank0", 1)
    assert loaded <= set(cluster.lines("rank0"))


@pytest.mark.timeout(400)
def test_a_trainer_and_a_store_start_in_any_order_and_outlast_the_head(torch, cluster):
    def start_head():
        return cluster.start("head", "head", LONGARM, "serve", "--host-registry", "--listen", "0.0.0.0")

    def start_store(host):
        cluster.start(host, host, LONGARM, "serve", "--store", "kv=16M", "--name", "cache", "--listen", "0.0.0.0")

    cluster.start("capture", "head", sys.executable, "-c", CAPTURE)
    steps = [
        lambda: start_store("node1"),
        lambda: start_store("node2"),
        lambda: cluster.start_rank(0, "node1", "node1"),
        lambda: cluster.start_rank(1, "node2", "node1"),
        lambda: cluster.start("follower", "head", sys.executable, EXAMPLE, "follow"),
        lambda: cluster.start("counter", "head", sys.executable, "-c", COUNTER),
    ]
    random.Random(23).shuffle(steps)
    for step in steps:
        step()
    time.sleep(2)  # The hardest order: all wait for the head.
    head = start_head()

    def assert_all_works():
        cluster.await_more("follower", 5)
        cluster.await_more("counter", 5)
        wait_until(lambda: cluster.lines("counter")[-1] == "16")

    assert_all_works()
    for outage in (0, 11):  # The second is longer than a lease.
        head.kill()
        head.wait()
        cluster.await_more("follower", 2)
        time.sleep(outage)
        head = start_head()
        assert_all_works()
    assert_follower_had_the_trainers_weights(cluster)

    servers = json.loads(cluster.run("head", LONGARM, "services", "--json"))["services"]
    assert sorted(server["name"] for server in servers) == ["cache", "cache", "trainer", "trainer"]
    for address in ["head", *(server["addresses"][0] for server in servers)]:
        status = json.loads(cluster.run("node2", LONGARM, "status", address, "--json"))
        remote = [client["encrypted"] for client in status["clients"] if not client["same_host"]]
        assert remote and all(remote), status
        assert all(store["keys"] > 0 for store in status["stores"])
    capture = (cluster.folder / "capture").read_bytes()
    assert len(capture) > 100_000
    # A hello may be there, since a client whose TLS handshake the head's death cut short asks for the reason in clear.
    assert not [text for text in (b"secret-", b"trainer", b"policy", b"cache@", b".weight") if text in capture]


@pytest.mark.timeout(300)
def test_rank_0_can_host_the_registry(torch, cluster):
    cluster.start("follower", "node2", sys.executable, EXAMPLE, "follow")
    del cluster.env["LONGARM_REGISTRY"]
    cluster.start_rank(1, "node1", "head")
    cluster.start_rank(0, "head", "head")
    cluster.await_more("follower", 5)
    assert_follower_had_the_trainers_weights(cluster)
