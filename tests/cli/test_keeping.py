"""Saved regions, mapped files, `sync`, and `write` of a folder."""
import json
import os
import random
import shutil
import signal
import subprocess
import time
import unittest

from harness import LONGARM, MIB, PATIENCE, TRANSPORTS, Case, noise
from test_metrics import samples_of

FILES = {"a.bin": noise(3 * MIB + 1, 2), "empty": b"", "sub/deep/b.bin": noise(70_000, 3), "z.bin": noise(9 * MIB, 4)}


class Saving(Case):
    def configure(self, every, more="", name="state", file="state.bin"):
        entry = f'{name} = {{ file = "{file}", writable = true, save_every = "{every}"{more} }}'
        return "--config", self.file("longarm.toml", f"[regions]\n{entry}\n")

    def saved(self):
        return (self.folder / "state.bin").read_bytes()

    def stop(self, server):
        server.process.terminate()
        return server.process.wait(PATIENCE)

    def test_what_was_written_is_there_after_a_restart(self):
        config = self.configure("1h", ', size = "8"')
        server = self.serve(*config)
        self.longarm("write", server / "state", input=b"kept")
        self.assertEqual((self.stop(server), self.saved()), (0, b"kept\0\0\0\0"))
        self.assertEqual(self.longarm("read", self.serve(*config) / "state"), b"kept\0\0\0\0")

    def test_it_is_saved_only_when_it_has_changed_and_through_a_link(self):
        self.file("real/state", "before").chmod(0o640)
        (self.folder / "state.bin").symlink_to("real/state")
        server = self.serve(*self.configure("10ms"), "--metrics", "127.0.0.1:0")
        self.longarm("write", server / "state", input=b"after!")
        self.eventually(lambda: self.saved() == b"after!")
        now = time.time()
        self.eventually(lambda: samples_of(self, server)['longarm_saved_timestamp_seconds{region="state"}'] > now + 0.1)
        self.assertIn(samples_of(self, server)['longarm_saves_total{region="state"}'], (1, 2))
        self.assertEqual((self.folder / "real/state").stat().st_mode & 0o777, 0o640)
        self.assertEqual(os.listdir(self.folder / "real"), ["state"])

    def test_no_reload_loses_a_write(self):
        self.file("state.bin", "0")
        self.file("longarm.toml", '[regions]\nstate = { file = "state.bin", writable = true }')
        server = self.serve("--config", "longarm.toml")
        self.longarm("write", server / "state", input=b"1")
        self.configure("10ms")
        self.reload(server)
        self.eventually(lambda: self.saved() == b"1")
        self.configure("1h")
        self.assertEqual(self.reload(server), "0 regions changed, 0 sources failed")
        self.longarm("write", server / "state", input=b"2")
        self.configure("1h", name="renamed")
        self.reload(server)
        self.assertEqual(self.longarm("read", server / "renamed"), b"2")
        self.longarm("write", server / "renamed", input=b"3")
        self.file("longarm.toml", '[regions]\nrenamed = "state.bin"')
        self.reload(server)
        self.assertEqual((self.saved(), self.longarm("read", server / "renamed")), (b"3", b"3"))

    def test_a_file_that_something_else_changes_is_saved_again(self):
        server = self.serve(*self.configure("10ms", ", size = 4"))
        self.longarm("write", server / "state", input=b"kept")
        self.eventually(lambda: (self.folder / "state.bin").exists() and self.saved() == b"kept")
        for other in [b"", b"lost"] * 20:  # Each change comes the moment that a save has shown.
            self.file("state.bin", other)
            deadline = time.monotonic() + PATIENCE
            while self.saved() != b"kept":
                self.assertLess(time.monotonic(), deadline, "the file was not saved again")
        self.file("state.bin", "")
        self.assertEqual((self.stop(server), self.saved()), (0, b"kept"))

    def test_two_servers_never_save_to_one_file(self):
        config = self.configure("1h", ", size = 4")
        first = self.serve(*config)
        self.refused(["serve", *config, "--listen", "127.0.0.1:0"], "another server saves to it")
        self.longarm("serve", *config, "--check")
        self.stop(first)
        self.serve(*config)

    def test_a_region_that_leaves_the_configuration_is_kept_until_it_is_saved(self):
        (self.folder / "disk").mkdir()
        server = self.serve(*self.configure("1h", ", size = 4", file="disk/state"))
        self.longarm("write", server / "state", input=b"kept")
        (self.folder / "disk").rmdir()
        self.file("longarm.toml", "")
        self.reload(server)
        self.assertIn("did not save 'state'", server.log())
        (self.folder / "disk").mkdir()
        self.assertEqual((self.stop(server), self.tree("disk")), (0, {"state": b"kept"}))

    def test_an_edited_file_or_size_is_applied_or_refused(self):
        server = self.serve(*self.configure("1h", ", size = 4"))
        self.configure("1h", ", size = 8")
        self.assertIn("keeps its size", self.reload(server))
        self.configure("1h", ", size = 8", file="other.bin")
        self.assertEqual(self.reload(server), "1 region changed, 0 sources failed")
        self.assertEqual((self.longarm("read", server / "state"), self.saved()), (bytes(8), bytes(4)))

    def test_saving_does_not_begin_by_overwriting_a_newer_file(self):
        self.file("state.bin", "old")
        config = self.file("longarm.toml", '[regions]\nstate = { file = "state.bin", writable = true }')
        server = self.serve("--config", config)
        self.file("state.bin", "restored")
        self.configure("1h")
        self.reload(server)
        self.assertEqual((self.stop(server), self.saved()), (0, b"restored"))

    def test_the_file_is_whole_whenever_the_server_is_killed(self):
        config = self.configure("1ms")
        body = noise(8 * MIB)
        self.file("state.bin", bytes(64) + body)
        delays = random.Random(7)
        for _ in range(10):
            server = self.serve(*config)
            before = self.saved()[:8]
            load = self.start(LONGARM, "bench", "atomic", server / "state", "--seconds", 100, stderr=subprocess.DEVNULL)
            self.eventually(lambda before=before: self.saved()[:8] != before)
            time.sleep(delays.uniform(0, 0.05))
            for process in (server.process, load):
                process.kill()
                process.wait()
            self.assertTrue(self.saved()[64:] == body)
        self.assertLessEqual(len(list(self.folder.glob(".longarm-*"))), 1)

    def test_on_a_full_disk_the_file_stays_whole_and_is_saved_once_there_is_room(self):
        self.need_namespaces()
        (self.folder / "disk").mkdir()
        self.file("old", noise(MIB))
        script = 'mount -t tmpfs -o size=2560k tmpfs disk && cp old disk/state && cp old disk/ballast && exec "$@"'
        server = self.serve(*self.configure("10ms", file="disk/state"),
                            prefix=["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"])
        disk = self.folder / f"/proc/{server.process.pid}/cwd/disk"
        self.longarm("write", server / "state", input=b"new")
        self.eventually(lambda: "did not save 'state'" in server.log())
        self.assertIn("No space left", server.log())
        self.assertTrue((disk / "state").read_bytes() == noise(MIB))
        (disk / "ballast").unlink()
        self.eventually(lambda: (disk / "state").read_bytes() == b"new" + noise(MIB)[3:])
        self.eventually(lambda: os.statvfs(disk).f_bavail * os.statvfs(disk).f_bsize > MIB)
        (disk / "ballast").write_bytes(bytes(MIB))
        self.longarm("write", server / "state", input=b"lost")
        self.assertEqual(self.stop(server), 1)
        self.assertIn("the latest writes to 1 saved region are lost", server.log())


class WithFolder(Case):
    def setUp(self):
        super().setUp()
        for name, contents in FILES.items():
            self.file(f"source/{name}", contents)


class Mapping(WithFolder):
    def test_mapped_files_take_no_copy_and_get_the_digests_of_loaded_ones(self):
        loaded = {name: region["digest"] for name, region in self.regions(self.serve("w=source")).items()}
        config = self.file("longarm.toml", '[regions]\nw = { file = "source/", map = true }')
        for words in (["w=source", "--map", "w"], ["--config", config]):
            server = self.serve(*words)
            with open(f"/proc/{server.process.pid}/maps") as maps:
                self.assertIn("source/z.bin", maps.read())
            self.eventually(lambda at=server: {name: r["digest"] for name, r in self.regions(at).items()} == loaded)
            for transport in TRANSPORTS:
                self.assertTrue(self.longarm("read", server / "w/z.bin", "--transport", transport) == FILES["z.bin"])

    def test_a_reload_maps_a_file_that_was_replaced(self):
        server = self.serve("w=source", "--map", "w")
        self.file("new", "new").rename(self.folder / "source/a.bin")
        self.assertEqual(self.reload(server), "1 region changed, 0 sources failed")
        self.assertEqual(self.longarm("read", server / "w/a.bin"), b"new")
        self.eventually(lambda: self.regions(server)["w/a.bin"]["digest"])


class Syncing(WithFolder):
    def sync(self, address, *words):
        report = self.json("sync", f"{address}/w/", "mirror", *words)
        return tuple(report[field] for field in ("regions", "bytes", "unchanged", "deleted"))

    def sent_by(self, server):
        return sum(use["read_bytes"] for use in self.json("status", server.address)["use"])

    def kill_half_way(self, server):
        """Returns how much it had fetched."""
        relay, stalled = self.stalling_relay(server, 8 * MIB)
        process = self.start(LONGARM, "sync", f"{relay}/w/", "mirror", "--transport", "tcp", "--streams", 1)
        self.assertTrue(stalled.wait(PATIENCE))
        drafts = self.folder / "mirror/.longarm-sync"
        self.eventually(lambda: sum(draft.stat().st_size for draft in drafts.iterdir()) > 5 * MIB)
        self.refused(["sync", server / "w/", "mirror"], "another sync")
        process.kill()
        process.wait()
        return sum(draft.stat().st_size for draft in drafts.iterdir())

    def test_only_what_differs_moves(self):
        server = self.serve("w=source")
        self.assertEqual(self.sync(server.address), (4, sum(map(len, FILES.values())), 0, 0))
        self.assertTrue(self.tree("mirror") == FILES)
        self.assertEqual(self.sync(server.address, "--transport", "tcp"), (0, 0, 4, 0))
        self.assertEqual(self.sent_by(server), 0)
        self.file("mirror/sub/deep/b.bin", bytes(70_000)).chmod(0o600)
        self.file("mirror/own", "stays")
        self.assertEqual(self.sync(server.address, "--transport", "tcp"), (1, 70_000, 3, 0))
        self.assertEqual(self.sent_by(server), 70_000)
        self.assertTrue(self.tree("mirror") == {**FILES, "own": b"stays"})
        self.assertEqual((self.folder / "mirror/sub/deep/b.bin").stat().st_mode & 0o777, 0o600)

    def test_one_that_is_killed_leaves_the_old_version_and_the_next_fetches_only_the_rest(self):
        server = self.serve("w=source")
        self.file("mirror/a.bin", "old")
        fetched = self.kill_half_way(server)
        self.assertEqual(sorted(os.listdir(self.folder / "mirror")), [".longarm-sync", "a.bin"])
        self.assertEqual((self.folder / "mirror/a.bin").read_bytes(), b"old")
        self.assertEqual(self.sync(server.address)[1], sum(map(len, FILES.values())) - fetched)
        self.assertTrue(self.tree("mirror") == FILES)
        self.assertFalse((self.folder / "mirror/.longarm-sync").exists())

    def test_drafts_that_are_damaged_or_of_another_version_are_fetched_again(self):
        server = self.serve("w=source")
        self.kill_half_way(server)
        for draft in (self.folder / "mirror/.longarm-sync").iterdir():
            draft.write_bytes(bytes(draft.stat().st_size))
        self.file("source/a.bin", "another")
        self.reload(server)
        self.sync(server.address)
        self.assertTrue(self.tree("mirror") == {**FILES, "a.bin": b"another"})

    def test_obstacles_go_only_with_delete_and_no_link_is_followed(self):
        server = self.serve("w=source")
        self.file("outside/deep/b.bin", "untouched")
        self.file("mirror/a.bin/inner", "in the way")
        (self.folder / "mirror/sub").symlink_to("../outside")
        (self.folder / "mirror/z.bin").symlink_to("../outside/deep/b.bin")
        self.refused(["sync", server / "w", "mirror"], "'mirror/a.bin' is in the way", "--delete")
        self.assertEqual(self.sync(server.address, "--delete")[3], 2)
        self.assertTrue(self.tree("mirror") == FILES)
        self.assertEqual(self.tree("outside"), {"deep/b.bin": b"untouched"})

    def test_names_that_cannot_be_files_are_refused_before_anything_is_deleted(self):
        self.file("mirror/own", "stays")
        for sources in (["w/../x=1"], ["w/a=1", "w/a/b=1"], ["w/.longarm-sync/x=1"], ["w=1"]):
            self.refused(["sync", self.serve(*sources) / "w/", "mirror", "--delete"])
            self.assertEqual(self.tree("mirror"), {"own": b"stays"})

    def test_a_region_with_no_digest_is_always_fetched(self):
        server = self.serve("w/live=4")
        for contents in (b"abcd", b"efgh"):
            self.longarm("write", server / "w/live", input=contents)
            self.assertEqual((self.sync(server.address), self.tree("mirror")), ((1, 4, 0, 0), {"live": contents}))

    def test_watching_follows_each_version_and_a_restart(self):
        server = self.serve("w=source")
        watch = self.start(LONGARM, "sync", server / "w/", "mirror", "--watch", "--delete", "--json", "--timeout", 2,
                           stderr=subprocess.DEVNULL)
        reports = map(json.loads, iter(watch.stdout.readline, b""))
        self.assertEqual(next(reports)["regions"], 4)
        (self.folder / "source/z.bin").rename(self.folder / "source/y.bin")
        self.reload(server)
        self.assertEqual(next(reports)["deleted"], 1)
        self.assertTrue(self.tree("mirror") == self.tree("source"))
        server.process.send_signal(signal.SIGTERM)
        server.process.wait(PATIENCE)
        self.file("source/a.bin", "later")
        server = self.serve("w=source", listen=("--listen", server.address))
        self.assertEqual(next(reports)["bytes"], 5)
        shutil.rmtree(self.folder / "mirror")
        self.file("source/a.bin", "latest")
        self.reload(server)
        self.assertEqual(next(reports)["regions"], 4)
        self.assertTrue(self.tree("mirror") == self.tree("source"))
        self.refused(["sync", server / "w/", "mirror"], "another sync")


class WritingFolders(WithFolder):
    def test_each_file_goes_into_its_region(self):
        for transport in TRANSPORTS:
            server = self.serve(*(f"w/{name}={len(contents)}" for name, contents in FILES.items()), "w/other=1")
            report = self.json("write", server / "w/", "source", "--transport", transport)
            self.assertEqual((report["regions"], report["bytes"]), (4, sum(map(len, FILES.values()))))
            self.longarm("read", server / "w/", "-o", transport)
            self.assertTrue(self.tree(transport) == {**FILES, "other": b"\0"})

    def test_nothing_is_written_unless_every_file_has_room_in_a_writable_region(self):
        self.file("two/a", "aa")
        self.file("two/b", "bb")
        for source, mention in {"w/c=2": "no region 'w/b'", "w/b=1": "has 2 bytes", "w/b=two/b": "read-only"}.items():
            server = self.serve("w/a=2", source)
            self.refused(["write", server / "w", "two"], mention)
            self.assertEqual(self.longarm("read", server / "w/a"), b"\0\0")


if __name__ == "__main__":
    unittest.main()
