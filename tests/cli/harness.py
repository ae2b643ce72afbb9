"""Runs the longarm command as a user would. BUILD_DIR names the build; the default is build/dev."""
import json
import os
import pathlib
import random
import select
import signal
import socket
import subprocess
import tempfile
import threading
import time
import unittest

SOURCE = pathlib.Path(__file__).resolve().parents[2]
BUILD = pathlib.Path(os.environ.get("BUILD_DIR", SOURCE / "build/dev")).resolve()
LONGARM = str(BUILD / "bin/longarm")
MIB = 1 << 20
PATIENCE = 60
TRANSPORTS = ("local", "tcp")
# Root without its capabilities obeys the modes of files, as any other user does.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
HAS_DEVICE = any(pathlib.Path("/sys/class/infiniband").glob("*"))


def noise(size, seed=1):
    return random.Random(seed).randbytes(size)


def free_address():
    """On a loopback address that no other process uses, so it stays free."""
    pid = os.getpid()
    with socket.create_server((f"127.{64 + (pid >> 16)}.{pid >> 8 & 255}.{pid & 255}", 0)) as probe:
        return "{}:{}".format(*probe.getsockname())


def messages(stderr):
    """The lines, but for those that come whenever the machine is slow."""
    return [line for line in stderr.decode().splitlines() if not line.startswith("longarm: waiting for")]


class Server:
    def __init__(self, process, log):
        self.process = process
        self.log_path = log

    def await_ready(self):
        ready = select.select([self.process.stdout], [], [], PATIENCE)[0]
        line = self.process.stdout.readline() if ready else b""
        if not line or line.startswith(b'{"error"'):
            raise AssertionError("the server did not start: " + self.log())
        self.report = json.loads(line)
        self.address = self.report["addresses"][0]
        return self

    def log(self):
        return self.log_path.read_text()

    def __truediv__(self, region):
        return f"{self.address}/{region}"


class Case(unittest.TestCase):
    """Each test has a folder and a registry of its own, and whatever it starts is ended."""

    maxDiff = None

    def setUp(self):
        self.folder = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.private = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("LONGARM_")}
        self.env["LONGARM_REGISTRY"] = str(self.private / "registry")

    def file(self, name, contents):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    def tree(self, name="."):
        root = self.folder / name
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}

    def execute(self, *command, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": PATIENCE, "cwd": self.folder,
                   "env": self.env, **({} if "input" in options else {"stdin": subprocess.DEVNULL}), **options}
        return subprocess.run([word if isinstance(word, bytes) else str(word) for word in command], **options)

    def succeeds(self, *command, **options):
        result = self.execute(*command, **options)
        self.assertEqual(result.returncode, 0, (command, (result.stdout or b"")[-3000:], result.stderr))
        return result.stdout

    def longarm(self, *words, prefix=(), **options):
        return self.succeeds(*prefix, LONGARM, *words, **options)

    def json(self, *words, **options):
        return json.loads(self.longarm(*words, "--json", **options))

    def refused(self, words, *mentions, status=1, prefix=(), **options):
        """The command fails with one line that has each of `mentions`, and with no data but that line as JSON."""
        result = self.execute(*prefix, LONGARM, *words, **options)
        lines = messages(result.stderr)
        if "--json" in words:
            self.assertEqual(["longarm: " + json.loads(result.stdout)["error"]["message"]], lines)
            result.stdout = b""
        self.assertEqual((result.returncode, len(lines), result.stdout or b""), (status, 1, b""), result.stderr)
        self.assertTrue(lines[0].startswith("longarm: "), lines[0])
        for mention in mentions:
            self.assertIn(str(mention), lines[0])
        return lines[0]

    def start(self, *command, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "cwd": self.folder, "env": self.env,
                   **options}
        process = self.enterContext(subprocess.Popen([str(word) for word in command], **options))
        self.addCleanup(process.kill)
        return process

    def launch(self, *words, listen=("--listen", "127.0.0.1:0"), prefix=(), **options):
        """Starts a server, which must still be running or have stopped cleanly when the test ends."""
        with tempfile.NamedTemporaryFile(dir=self.private, delete=False) as log:
            process = self.start(*prefix, LONGARM, "serve", *words, *listen, "--json", stderr=log, **options)
        server = Server(process, pathlib.Path(log.name))

        def stop():
            if process.returncode is None:
                process.terminate()
                self.assertEqual(process.wait(PATIENCE), 0, server.log())

        self.addCleanup(stop)
        return server

    def serve(self, *words, **options):
        return self.launch(*words, **options).await_ready()

    def regions(self, server):
        return {region["name"]: region for region in self.json("ls", server.address)["regions"]}

    def reload(self, server):
        """Returns what the server says of it."""
        before = server.log().count("reloaded:")
        server.process.send_signal(signal.SIGHUP)
        self.eventually(lambda: server.log().count("reloaded:") > before)
        return server.log().split("reloaded: ")[-1].splitlines()[0]

    def eventually(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            self.assertLess(time.monotonic(), deadline, "it never happened")
            time.sleep(0.02)
        return result

    def impostor(self, talk):
        """Listens on loopback and gives each connection to `talk`. Returns the address."""
        listener = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        self.addCleanup(listener.shutdown, socket.SHUT_RDWR)

        def converse(peer):
            with peer:
                try:
                    talk(peer)
                except OSError:
                    pass

        def accept():
            try:
                while True:
                    threading.Thread(target=converse, args=[listener.accept()[0]], daemon=True).start()
            except OSError:
                pass

        threading.Thread(target=accept, daemon=True).start()
        return f"127.0.0.1:{listener.getsockname()[1]}"

    def stalling_relay(self, server, allowance):
        """Returns an address that leads to the server for so many bytes, and an event for when they have passed."""
        stalled = threading.Event()

        def talk(client):
            host, port = server.address.split(":")
            left = allowance
            with socket.create_connection((host, int(port))) as upstream:
                while True:
                    source = select.select([client, upstream] if left > 0 else [client], [], [])[0][0]
                    if not (data := source.recv(1 << 16)):
                        return
                    (upstream if source is client else client).sendall(data)
                    left -= len(data)
                    if left <= 0:
                        stalled.set()

        return self.impostor(talk), stalled

    def need_namespaces(self):
        if self.execute("unshare", "--map-root-user", "--mount", "--net", "true").returncode != 0:
            self.assertNotEqual(os.environ.get("CI"), "true", "CI needs user namespaces")
            self.skipTest("this host doesn't allow user namespaces")
