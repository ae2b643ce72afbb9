import json
import os
import pathlib
import signal
import subprocess
import sys
import textwrap
import time

import pytest

import longarm

# A shell starts its background jobs with SIGINT ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def private_settings(monkeypatch, tmp_path):
    monkeypatch.delenv("LONGARM_TRANSPORT", raising=False)
    monkeypatch.delenv("LONGARM_TOKEN_FILE", raising=False)
    monkeypatch.setenv("LONGARM_REGISTRY", str(tmp_path / "registry"))


@pytest.fixture(params=["local", "tcp"])
def transport(request):
    return request.param


@pytest.fixture
def server():
    with longarm.Server(listen="127.0.0.1:0") as started:
        yield started


@pytest.fixture
def address(server):
    return server.addresses[0]


@pytest.fixture
def memory(server):
    """The region `scratch`, as its server sees it."""
    return memoryview(server.publish("scratch", longarm.Region.create(1 << 20)))


@pytest.fixture
def remote(memory, address, transport):
    """The region `scratch`, as a client sees it."""
    with longarm.open(f"{address}/scratch", transport=transport) as region:
        yield region


@pytest.fixture(scope="session")
def torch():
    try:
        import torch
    except ImportError:
        why = "torch isn't installed; scripts/python takes it from conda-forge where micromamba is installed"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(why)
    return torch


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


@pytest.fixture(name="wait_until")
def wait_until_fixture():
    return wait_until


class Served:
    """`longarm serve` in a process of its own, which can be frozen."""

    def __init__(self, *arguments):
        command = os.environ.get("LONGARM") or pathlib.Path(sys.executable).with_name("longarm")
        self.process = subprocess.Popen(
            [command, "serve", *arguments, "--listen", "127.0.0.1:0", "--json"], stdout=subprocess.PIPE
        )
        self.address = json.loads(self.process.stdout.readline())["addresses"][0]

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def serve():
    started = []
    yield lambda *arguments: started.append(Served(*arguments)) or started[-1]
    for served in started:
        if served.process.returncode is None:
            served.kill()


@pytest.fixture
def run_program(tmp_path):
    """Runs a program in a new interpreter, which must exit with 0 and complain of nothing. Returns its output."""

    def run(text, *arguments):
        program = tmp_path / "program.py"
        program.write_text(textwrap.dedent(text))
        command = [sys.executable, "-X", "faulthandler", program, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run
