"""Ctrl-C, and the GIL."""

import asyncio
import contextlib
import os
import signal
import socket
import statistics
import sys
import threading
import time

import pytest

import longarm


def seconds_to_interrupt(wait):
    """Presses Ctrl-C during `wait()`, from a thread that can only run if the wait has released the GIL."""
    pressed = []
    timer = threading.Timer(0.05, lambda: (pressed.append(time.monotonic()), os.kill(os.getpid(), signal.SIGINT)))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            wait()
            for _ in range(5000):  # A destructor can't raise, so its Ctrl-C comes out at Python's next check.
                time.sleep(0.001)
        return time.monotonic() - pressed[0]
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, before)


def assert_prompt(attempt):
    """Every attempt must be interrupted. Without the hurry, each would wait out the 1 s that a cancel is given."""
    times = [attempt() for _ in range(3)]
    assert statistics.median(times) < 0.9, times


async def awaiting(start):
    await start()


WAITS = {
    "read_into": lambda node, region, replicas, into: region.read_into(0, into),
    "write": lambda node, region, replicas, into: region.write(0, bytes(8 << 20)),
    "atomic": lambda node, region, replicas, into: region.fetch_add(0, 0),
    "call": lambda node, region, replicas, into: node.call("echo", input=bytes(len(into)), output=into),
    "open": lambda node, region, replicas, into: node.open("scratch"),
    "replicas": lambda node, region, replicas, into: replicas.read_into("scratch", 0, into),
    "wait_all": lambda node, region, replicas, into: longarm.wait_all(
        [node.async_list(), region.async_read_into(0, into)]
    ),
    "wait_any": lambda node, region, replicas, into: longarm.wait_any([region.async_read_into(0, into)]),
    "dropping": lambda node, region, replicas, into: region.async_read_into(0, into) and None,
    "asyncio": lambda node, region, replicas, into: asyncio.run(awaiting(lambda: region.async_read_into(0, into))),
}


@pytest.mark.parametrize("kind", WAITS)
def test_ctrl_c_ends_a_wait_on_a_frozen_server_and_leaves_the_buffer_safe(serve, kind):
    served = serve("scratch=8M")
    client = longarm.Client(transport="tcp")
    node = client.connect(served.address)
    region, replicas = node.open("scratch"), longarm.Replicas(client, f"{served.address}/scratch")

    def attempt():
        into = bytearray(b"x" * 100_000)
        served.freeze()
        seconds = seconds_to_interrupt(lambda: WAITS[kind](node, region, replicas, into))
        served.thaw()
        assert region.read(0, 8) == replicas.read("scratch", 0, 8) == bytes(8)
        assert into == b"x" * 100_000
        into.clear()
        return seconds

    assert_prompt(attempt)


def test_ctrl_c_ends_waits_for_what_never_comes(address, tmp_path):
    client = longarm.Client()
    os.mkfifo(tmp_path / "pipe")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for wait in [
            lambda: client.connect(f"127.0.0.1:{silent.getsockname()[1]}"),
            lambda: client.services(wait_for=1),
            lambda: longarm.open(f"{address}/never", wait=True),
            lambda: longarm.copy_regions(client, f"{address}/never", wait=True),
            lambda: longarm.Region.load(tmp_path / "pipe"),
        ]:
            assert_prompt(lambda wait=wait: seconds_to_interrupt(wait))
    os.close(os.open(tmp_path / "pipe", os.O_WRONLY | os.O_NONBLOCK))
    client.close()


def test_a_signal_whose_handler_returns_does_not_end_a_wait(server, address):
    before = signal.signal(signal.SIGUSR1, lambda *_: server.publish("later", b"abc"))
    try:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        assert longarm.open(f"{address}/later", wait=True).read() == b"abc"
    finally:
        signal.signal(signal.SIGUSR1, before)


@contextlib.contextmanager
def no_forced_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


def test_a_bulk_copy_lets_other_threads_run(remote):
    into, go, ran = bytearray(remote.size), threading.Event(), []
    other = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    with no_forced_switches():
        other.start()
        go.set()
        deadline = time.monotonic() + 30
        while not ran and time.monotonic() < deadline:
            remote.read_into(0, into)
        assert ran
    other.join()
