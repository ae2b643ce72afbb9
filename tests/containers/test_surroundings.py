"""The command behaves in a container, and under a launcher that neglects its output, as it does in a shell."""
import contextlib
import json
import os
import pathlib
import select
import signal
import unittest

from harness import LONGARM, PATIENCE, Case, free_address, noise

DATA = noise(300_000)


class FullPipes(Case):
    def full_pipe(self):
        """Returns both ends. It holds only newlines, and a write to it blocks."""
        reading, writing = os.pipe()
        self.addCleanup(os.close, reading)
        self.addCleanup(os.close, writing)
        os.set_blocking(writing, False)
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(writing, b"\n" * 4096)
        os.set_blocking(writing, True)
        return reading, writing

    def serve_and_warn(self, **streams):
        """Starts a server, makes it log a warning, and shows that it still answers."""
        address = free_address()
        self.longarm("token", "-o", "token")
        server = self.start(LONGARM, "serve", "s=1M", "--listen", address, "--token-file", "token", **streams)
        self.longarm("ls", address, "--token-file", "token")
        self.refused(["ls", address], "token")
        self.assertEqual(self.longarm("call", address, "echo", "--token-file", "token", input=b"alive"), b"alive")
        return server

    def test_a_server_whose_log_is_not_read_answers_and_stops(self):
        server = self.serve_and_warn(stderr=self.full_pipe()[1])
        server.terminate()
        self.assertEqual(server.wait(PATIENCE), 0)

    def test_the_same_holds_if_its_output_is_not_read_either(self):
        pipe = self.full_pipe()[1]
        server = self.serve_and_warn(stdout=pipe, stderr=pipe)
        server.terminate()
        self.assertEqual(server.wait(PATIENCE), 0)

    def test_lines_that_waited_arrive_in_order_once_the_log_is_read(self):
        reading, writing = self.full_pipe()
        server = self.serve_and_warn(stderr=writing)
        log = b""
        for wanted, then in ((b"token", server.terminate), (b"stopping on SIGTERM", server.wait)):
            while wanted not in log:
                self.assertTrue(select.select([reading], [], [], PATIENCE)[0], log.strip())
                log += os.read(reading, 1 << 16)
            then()
        self.assertEqual(server.returncode, 0)

    def test_a_server_that_cannot_say_why_it_failed_can_still_be_stopped(self):
        server = self.start(LONGARM, "serve", "s=absent", "--listen", "127.0.0.1:0", stderr=self.full_pipe()[1])
        self.eventually(lambda: "pipe_write" in pathlib.Path(f"/proc/{server.pid}/wchan").read_text()
                        or pathlib.Path(f"/proc/{server.pid}/syscall").read_text().split()[1:2] == ["0x2"])
        server.terminate()
        self.assertEqual(server.wait(PATIENCE), -signal.SIGTERM)


class Containers(Case):
    def setUp(self):
        super().setUp()
        self.need_namespaces()
        self.file("data.bin", DATA)

    @staticmethod
    def after(setup):
        """A prefix that runs a command once `setup` has changed the mounts, which nobody else sees."""
        return ["unshare", "--map-root-user", "--mount", "sh", "-ec", setup + '; exec "$@"', "-"]

    def in_groups(self, membership, files):
        self.file("membership", membership + "\n")
        self.file("mounts", "")
        for name, text in files.items():
            self.file(f"groups/{name}", text + "\n")
        return self.after("mount --bind groups /sys/fs/cgroup; mount --bind membership /proc/$$/cgroup; "
                          "mount --bind mounts /proc/$$/mountinfo")

    def test_a_region_beyond_the_memory_limit_is_refused(self):
        for membership, file in (("0::/pod/own", "pod/memory.max"),
                                 ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")):
            prefix = self.in_groups(membership, {file: str(100 << 20)})
            self.refused(["serve", "s=300M", "--listen", "127.0.0.1:0"], "300 MiB", "100 MiB", prefix=prefix)

    def test_a_processor_quota_lowers_the_thread_count(self):
        many_cores = ["strace", "-Do", "/dev/null", "-e", "inject=sched_getaffinity:poke_exit=@arg3=ffff"]
        for quota, threads in (("max", 4), ("450000", 2), ("150000", 1)):
            server = self.serve("s=1M", prefix=[*self.in_groups("0::/", {"cpu.max": f"{quota} 100000"}), *many_cores])
            self.assertEqual(server.report["threads"], threads)

    def start_as_first_process(self, *words):
        """Returns `unshare`, which ends with the command's status, and the command's ID as it is seen from outside."""
        outer = self.start("unshare", "--map-root-user", "--pid", "--kill-child", LONGARM, *words)
        self.assertTrue(select.select([outer.stdout], [], [], PATIENCE)[0])
        return outer, int(self.succeeds("pgrep", "--parent", outer.pid))

    def test_signals_end_a_containers_first_process(self):
        server = self.serve("data=data.bin")
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
            reader, pid = self.start_as_first_process("read", server / "data")  # It stays, since its pipe fills.
            os.kill(pid, number)
            self.assertEqual(reader.wait(PATIENCE), 128 + number)
            inner, pid = self.start_as_first_process("serve", "s=1M", "--listen", "127.0.0.1:0")
            os.kill(pid, number)
            self.assertEqual(inner.wait(PATIENCE), 0)

    def test_nothing_needs_a_user_name_a_home_or_a_writable_tmp(self):
        self.file("empty", "")
        self.env = {"PATH": self.env["PATH"]}
        # The command may itself lie under /tmp, so it is opened first.
        bare = self.after('mount --bind empty /etc/passwd; exec 8<"$1"; shift; set -- /proc/self/fd/8 "$@"; '
                          "mount -t tmpfs -o ro none /tmp; mount -t tmpfs -o ro none /dev/shm")
        server = self.serve("data=data.bin", "scratch=1M", prefix=bare)
        for transport in ("local", "tcp"):
            by = ("--transport", transport)
            self.longarm("write", server / "scratch", *by, input=DATA, prefix=bare)
            self.assertTrue(self.longarm("read", server / "scratch", "--length", len(DATA), *by, prefix=bare) == DATA)
            self.assertEqual(self.longarm("call", server.address, "echo", *by, input=b"in", prefix=bare), b"in")
        self.longarm("read", server / "data", "-o", "copy", prefix=bare)
        self.assertTrue((self.folder / "copy").read_bytes() == DATA)
        self.assertEqual(len(self.json("status", server.address, prefix=bare)["regions"]), 2)
        self.assertEqual(self.json("services", prefix=bare)["services"], [])
        self.assertIn("findings", json.loads(self.execute(*bare, LONGARM, "doctor", "--json").stdout))
        self.refused(["serve", "s=1M", "--listen", "127.0.0.1:0", "--name", "n"], "/tmp/longarm-0", "LONGARM_REGISTRY",
                     prefix=bare)


if __name__ == "__main__":
    unittest.main()
