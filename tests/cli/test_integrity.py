"""Wrong bytes never come with status 0: versions that change, damage on the way, and long links."""
import fcntl
import os
import select
import signal
import socket
import subprocess
import threading
import time
import unittest

from harness import LONGARM, MIB, PATIENCE, Case, noise

TCP = ["--transport", "tcp"]


class Link:
    """Passes connections on to a server. Positions count the bytes of both directions together.

    It stands still at `pause_at` until `resume` is set, and damages the byte at `flip_at`. With a `round_trip`, it
    holds what comes and passes it all on once in each.
    """

    def __init__(self, case, server, pause_at=None, flip_at=None, round_trip=0):
        self.paused, self.resume = threading.Event(), threading.Event()
        self.round_trips = self.largest_burst = 0
        self._target = server.address.split(":")
        self._pause_at, self._flip_at, self._round_trip = pause_at, flip_at, round_trip
        self._passed = 0
        case.addCleanup(self.resume.set)
        self.address = case.impostor(self._talk)

    def __truediv__(self, region):
        return f"{self.address}/{region}"

    def _talk(self, client):
        with socket.create_connection((self._target[0], int(self._target[1]))) as server:
            while held := self._gather(client, server):
                self.round_trips += bool(held[server])
                for source, sink in ((client, server), (server, client)):
                    self.largest_burst = max(self.largest_burst, len(held[source]))
                    self._send(sink, held[source])

    def _gather(self, *ends):
        held = {end: bytearray() for end in ends}
        ready = select.select(ends, [], [])[0]
        until = time.monotonic() + self._round_trip / 2
        while ready:
            for end in ready:
                if not (data := end.recv(MIB)):
                    return None
                held[end] += data
            left = until - time.monotonic()
            ready = select.select(ends, [], [], left)[0] if left > 0 else []
        return held

    def _send(self, sink, data):
        start, self._passed = self._passed, self._passed + len(data)
        if self._flip_at is not None and start <= self._flip_at < self._passed:
            # In the middle of a run of zeros, so that it hits a payload and not a header.
            at = data.find(bytes(64))
            if at >= 0:
                data[at + 32] = 1
            else:
                self._flip_at = self._passed
        if self._pause_at is not None and self._passed >= self._pause_at:
            self.paused.set()
            self.resume.wait()
        sink.sendall(data)


class Versions(Case):
    def version(self, number, count=40, size=200_000):
        """Makes `current` a link to a new folder, and returns its files."""
        files = {f"sub{index % 3}/{index}": bytes([number]) * size for index in range(count)}
        for name, contents in files.items():
            self.file(f"v{number}/{name}", contents)
        (self.folder / "next").symlink_to(f"v{number}")
        (self.folder / "next").rename(self.folder / "current")
        return files

    def test_a_folder_read_that_a_reload_overtakes_gets_the_version_that_it_began_with(self):
        old = self.version(1)
        server = self.serve("w=current/")
        link = Link(self, server, pause_at=MIB)
        reader = self.start(LONGARM, "read", link / "w/", "-o", "out", *TCP)
        self.assertTrue(link.paused.wait(PATIENCE))
        self.version(2)
        self.reload(server)
        held = self.json("status", server.address)["held"]
        self.assertEqual((len(held), held[0]["size"], len(held[0]["holders"])), (len(old), 200_000, 1))
        self.assertRegex(self.longarm("status", server.address).decode(), r"\nUNPUBLISHED .*\nw/sub.* 127.0.0.1:\d+\n")
        link.resume.set()
        self.assertEqual(reader.wait(PATIENCE), 0)
        self.assertTrue(self.tree("out") == old)

    def test_reads_in_a_rolling_update_all_succeed_with_one_version(self):
        versions = [self.version(0, 100, 1)]
        servers = [self.serve("w=current/", "--name", "origin") for _ in range(2)]
        for number in range(1, 4):
            versions.append(self.version(number, 100, 1))
            for server in servers:
                readers = [self.start(LONGARM, "read", "@origin/w/", "-o", f"out{index}") for index in range(4)]
                self.reload(server)
                for index, reader in enumerate(readers):
                    self.assertEqual(reader.wait(PATIENCE), 0)
                    self.assertIn(self.tree(f"out{index}"), versions[-2:])

    def test_a_folder_that_changes_during_the_load_is_served_as_it_ends_up(self):
        for name in "abc":
            self.file(f"in/{name}", "old")
        self.addCleanup(signal.signal, signal.SIGIO, signal.signal(signal.SIGIO, signal.SIG_IGN))
        with open(self.folder / "in/b", "r+b") as leased:  # Whoever opens it waits until this is closed.
            fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            server = self.launch("w=in")
            self.eventually(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
            self.file("in/a", "newer")
            self.file("in/d", "newer")
            (self.folder / "in/c").unlink()
            leased.write(b"newer")
        self.longarm("read", server.await_ready() / "w/", "-o", "out")
        self.assertEqual(self.tree("out"), dict.fromkeys("abd", b"newer"))

    def test_a_file_that_changes_while_it_is_written_to_a_region_is_an_error(self):
        os.truncate(self.file("data", ""), 64 * MIB)
        link = Link(self, self.serve("r=64M"), pause_at=MIB)
        writer = self.start(LONGARM, "write", link / "r", "data", *TCP, stderr=subprocess.PIPE)
        self.assertTrue(link.paused.wait(PATIENCE))
        with open(self.folder / "data", "r+b") as data:
            data.write(b"new")
        link.resume.set()
        self.assertRegex(writer.communicate(timeout=PATIENCE)[1].decode(), "'data' changed while .* written in part")
        self.assertEqual(writer.returncode, 1)


class FailedReads(Case):
    def setUp(self):
        super().setUp()
        # At first 4 MiB are in flight, in any order. So once 5 MiB have passed, every small file has arrived.
        self.new = {**{f"a/{index}": b"new" for index in range(80)}, "b/c/d": b"new", "z": bytes(6 * MIB)}
        self.old = {"a/0": b"old", "a/79": b"old", "mine": b"mine", "z": b"old"}
        for folder, files in (("in", self.new), ("out", self.old)):
            for name, contents in files.items():
                self.file(f"{folder}/{name}", contents)
        self.server = self.serve("w=in")

    def assert_nothing_changed(self):
        self.assertTrue(self.tree("out") == self.old, list(self.tree("out")))
        self.assertEqual(sorted(os.listdir(self.folder / "out")), ["a", "mine", "z"])

    def test_damage_on_the_way_fails_a_whole_read_wherever_it_goes(self):
        digest = self.regions(self.server)["w/z"]["digest"]
        for name, output in (("w/z", "out/z"), ("w/", "out"), ("w/", "fresh/er")):
            self.refused(["read", Link(self, self.server, flip_at=MIB) / name, "-o", output, *TCP], "'w/z'", digest)
        self.assert_nothing_changed()
        self.assertFalse((self.folder / "fresh").exists())
        piped = self.execute(LONGARM, "read", Link(self, self.server, flip_at=MIB) / "w/z", *TCP)
        self.assertEqual((piped.returncode, digest in piped.stderr.decode()), (1, True))
        self.assertLess(len(piped.stdout), 6 * MIB)

    def test_a_crc_finds_damage_in_a_part_that_no_digest_covers(self):
        part = ["--length", "5M", *TCP]
        self.assertEqual(self.longarm("read", Link(self, self.server, flip_at=MIB) / "w/z", *part).count(1), 1)
        checked = self.execute(LONGARM, "read", Link(self, self.server, flip_at=MIB) / "w/z", *part, "--crc")
        self.assertEqual((checked.returncode, checked.stdout.count(1)), (1, 0), checked.stderr)

    def start_and_pause(self, **options):
        link = Link(self, self.server, pause_at=5 * MIB)
        reader = self.start("prlimit", "--nofile=64", LONGARM, "read", link / "w/", "-o", "out", *TCP, **options)
        self.assertTrue(link.paused.wait(PATIENCE))
        self.eventually(lambda: len(self.tree("out/.longarm-sync")) >= len(self.new) - 1)
        return reader, link

    def test_a_signal_leaves_the_folder_as_it_was(self):
        reader, _ = self.start_and_pause()
        reader.terminate()
        self.assertEqual(reader.wait(PATIENCE), -signal.SIGTERM)
        self.assert_nothing_changed()

    def test_the_next_read_clears_up_after_one_that_was_killed(self):
        reader, _ = self.start_and_pause()
        reader.kill()
        reader.wait()
        self.assertTrue({name: data for name, data in self.tree("out").items() if name[0] != "."} == self.old)
        self.longarm("read", self.server / "w/", "-o", "out")
        self.assertTrue(self.tree("out") == {**self.old, **self.new})

    def test_a_full_disk_leaves_the_folder_as_it_was(self):
        self.refused(["read", self.server / "w/", "-o", "out"], "'out/z'", prefix=["prlimit", "--fsize=3000000"])
        self.assert_nothing_changed()

    def test_an_obstacle_that_appears_meanwhile_leaves_the_old_files(self):
        reader, link = self.start_and_pause(stderr=subprocess.PIPE)
        self.file("out/b/c/d/precious", "kept")
        link.resume.set()
        self.assertIn("'out/b/c/d'", reader.communicate(timeout=PATIENCE)[1].decode())
        self.assertTrue(self.tree("out") == {**self.old, "b/c/d/precious": b"kept"})


class LongLinks(Case):
    def test_the_bytes_in_flight_grow_to_fill_it(self):
        data = noise(40 * MIB)
        server = self.serve("r=40M", f"fixed={self.file('data', data)}")
        for use in (lambda link: self.longarm("write", link / "r", "data", *TCP),
                    lambda link: self.assertTrue(self.longarm("read", link / "r", *TCP) == data),
                    lambda link: self.serve(f"r=longarm://{link / 'fixed'}", *TCP)):
            use(link := Link(self, server, round_trip=0.3))
            self.assertGreater(link.largest_burst, 5 * MIB)

    def test_small_files_share_their_round_trips(self):
        files = {str(index): noise(index, index) for index in range(200)}
        for name, contents in files.items():
            self.file(f"in/{name}", contents)
        server = self.serve("w=in")
        for use in (lambda link: self.longarm("read", link / "w/", "-o", "out", *TCP),
                    lambda link: self.serve(f"w=longarm://{link / 'w/'}", *TCP)):
            use(link := Link(self, server, round_trip=0.06))
            self.assertLess(link.round_trips, len(files) / 2)
        self.assertEqual(self.tree("out"), files)


if __name__ == "__main__":
    unittest.main()
