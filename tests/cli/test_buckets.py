"""serve --bucket, push and rm."""
import itertools
import os
import pathlib
import re
import shutil
import signal
import unittest
import urllib.request

from harness import LONGARM, MIB, TRANSPORTS, Case, free_address, noise

OLD = {"a": b"old a", "same": b"same", "sub/gone": b"gone"}
NEW = {"a": b"new a", "same": b"same", "sub/deep/big": noise(2 * MIB)}


class BucketCase(Case):
    def setUp(self):
        super().setUp()
        for version, files in (("old", OLD), ("new", NEW)):
            for name, contents in files.items():
                self.file(f"{version}/{name}", contents)

    def fetched(self, server, name):
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        self.longarm("sync", server / name, "out")
        return self.tree("out")

    def bucket(self, server):
        return self.json("status", server.address)["buckets"][0]


class Pushing(BucketCase):
    def test_only_the_files_that_differ_are_sent(self):
        for transport, where in zip(TRANSPORTS, ("", ",dir=kept"), strict=True):
            server = self.serve("--bucket", "b=64M" + where)
            self.assertEqual(self.longarm("push", "old", server / "b/m"),
                             b"b/m: sent 3 files (13 B), 0 unchanged, 0 deleted\n")
            report = self.json("push", "new/", server / "b/m/", "--transport", transport)
            self.assertEqual([report[key] for key in ("name", "sent", "unchanged", "deleted", "bytes")],
                             ["b/m", 2, 1, 1, 2 * MIB + 5])
            self.assertEqual(self.fetched(server, "b/m"), NEW)
            self.assertEqual(self.json("push", "new", server / "b/m")["sent"], 0)
        self.assertEqual(self.tree("kept/m"), NEW)
        (self.folder / "new/same").chmod(0o755)
        self.assertEqual(self.json("push", "new", server / "b/m")["sent"], 1)
        self.assertTrue(os.stat(self.folder / "kept/m/same").st_mode & 0o100)

    def test_a_source_keeps_its_name_where_none_is_given(self):
        server = self.serve("--bucket", "b=1M")
        for path, location, name in (("old/a", "b", "b/a"), ("old/a", "b/x/", "b/x/a"), ("old/a", "b/y", "b/y"),
                                     ("old/sub/../", "b/", "b/old")):
            self.assertEqual(self.json("push", path, server / location)["name"], name)
        self.longarm("push", "/dev/stdin", server / "b/piped", input=noise(300_000))
        self.assertEqual(self.longarm("read", server / "b/piped"), noise(300_000))

    def test_mistakes_are_named_and_change_nothing(self):
        server = self.serve("--bucket", "b=1M", "--store", "kv=1M", "--name", "two")
        self.longarm("push", "old", server / "b/m")
        (self.folder / "empty").mkdir()
        self.refused(["push", "new", server / "b/m", "--json"], "bucket 'b' is full")
        self.refused(["push", "missing", server / "b/m"], "'missing'")
        self.refused(["push", "old", server / "c/m"], "no bucket 'c'")
        self.refused(["rm", server / "b/none"], "'b/none'")
        self.refused(["rm", server / "kv", "none"], "no key 'none'")
        for words, mention in ((["push", "empty", server / "b/m"], "no files"),
                               (["push", "old", server / "b/../m"], ".."),
                               (["rm", server / "b/m"], "rm -r"), (["rm", "-r", server / "b/"], "whole bucket"),
                               (["serve", "--bucket", "b=1M,disk=x"], "dir=PATH"),
                               (["serve", "--bucket", "a/b=1M"], "slash"),
                               (["serve", "--bucket", "b=1M", "b/x=1K"], "each other's way"),
                               (["serve", "--bucket", "b=1M,dir=old", "--listen", "127.0.0.1:0"], "has files")):
            self.refused(words, mention, status=2)
        self.serve("--bucket", "b=1M", "--name", "two")
        self.refused(["rm", "-r", "@two/b/m"], "2 servers", status=2)
        self.assertEqual(self.fetched(server, "b/m"), OLD)

    def test_rm_deletes_files_folders_and_keys(self):
        server = self.serve("--bucket", "b=1M", "--store", "kv=1M")
        self.longarm("push", "old", server / "b/m")
        self.assertEqual(self.longarm("rm", server / "b/m/a"), b"deleted 1 file\n")
        self.assertEqual(self.json("rm", "-r", server / "b/m/"), {"deleted": 2})
        self.longarm("put", server / "kv", "key", input=b"value")
        self.assertEqual(self.longarm("rm", server / "kv", "key"), b"deleted 1 key\n")
        self.refused(["get", server / "kv", "key"], "no key")
        self.assertEqual(self.bucket(server)["files"], 0)

    def test_a_configured_bucket_survives_a_reload_and_shows_its_use(self):
        metrics = free_address()
        config = self.file("etc/a.toml", '[buckets]\r\nb = "1 MiB, DIR = kept"\r\n')
        server = self.serve("--config", config, "--metrics", metrics)
        self.longarm("push", "old", server / "b/m")
        self.file("etc/a.toml", '[buckets]\nb = "1 MiB, DIR = kept"\n[regions]\nb = "../new"\n')
        self.assertIn("each other's way", self.reload(server))
        self.file("etc/a.toml", '[buckets]\nb = "1 MiB, DIR = kept"\n[regions]\nc = "../new"\n')
        self.assertIn("3 regions changed", self.reload(server))
        self.assertEqual((self.fetched(server, "b/m"), self.tree("etc/kept/m")), (OLD, OLD))
        self.assertRegex(self.longarm("status", server.address).decode(),
                         r"\nb +on disk +12 KiB of 1 MiB +0 B +3 +0 +1\n")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{metrics}/metrics") as page:
            self.assertIn('longarm_bucket_used_bytes{bucket="b"} 12288\n', page.read().decode())


class Crashes(BucketCase):
    STEPS = ("write", "rename", "mkdir", "link", "fsync", "renameat", "renameat2", "unlink", "unlinkat", "rmdir")

    def leftovers(self):
        """What the bucket's own folder has beyond a link to each of its files."""
        own = self.folder / "kept/.longarm-bucket"
        named = {path.stat().st_ino for path in (self.folder / "kept").glob("[!.]*/**/*")}
        return os.listdir(own / "staging") + [at for at in os.scandir(own / "contents") if at.inode() not in named]

    def traced(self, *options):
        """A server with the old version, whose calls are traced from now on."""
        server = self.serve("--bucket", "b=64M,dir=kept")
        self.longarm("push", "old", server / "b/top/m")
        self.eventually(lambda: not self.leftovers())
        tracer = self.start("strace", "-f", "-y", "-o", self.private / "calls", *options, "-p", server.process.pid,
                            stderr=-2)
        if b"attached" not in tracer.stdout.readline():
            self.assertNotEqual(os.environ.get("CI"), "true", "CI needs ptrace")
            self.skipTest("this host doesn't let strace attach")
        return server

    def test_a_server_that_is_killed_at_each_step_has_one_whole_version(self):
        kills = 0
        for words, new in ((["push", "new"], NEW), (["rm", "-r"], {})):
            for call in self.STEPS:
                for step in itertools.count(1):
                    server = self.traced("-e", f"trace=?{call}", "-e", f"inject=?{call}:signal=KILL:when={step}")
                    reported = self.execute(LONGARM, *words, server / "b/top/m", "--no-wait").returncode == 0
                    server.process.kill()
                    server.process.wait()
                    again = self.serve("--bucket", "b=64M,dir=kept")
                    found = self.fetched(again, "b/top/m") if self.regions(again) else {}
                    self.assertIn(found, [new] if reported else [OLD, new], (call, step))
                    self.assertEqual((self.tree("kept/top/m"), len(self.regions(again))), (found, len(found)))
                    self.assertEqual((self.leftovers(), self.bucket(again)["reserved"]), ([], 0))
                    again.process.terminate()
                    self.assertEqual(again.process.wait(), 0)
                    if reported:
                        break
                    kills += 1
        self.assertGreater(kills, 20)

    def test_all_is_flushed_before_the_name_moves_and_that_before_the_answer(self):
        server = self.traced("-e", "trace=fsync,renameat2")
        self.longarm("push", "new", server / "b/top/m")
        calls = re.findall(r"(\w+)\(\w+<(.*?)>", (self.private / "calls").read_text())
        swap = [name for name, _ in calls].index("renameat2")
        self.assertEqual([pathlib.Path(path).parent.name for _, path in calls[:swap]].count("contents"), len(NEW))
        self.assertEqual(len([path for _, path in calls[:swap] if "/staging/" in path]), 3)
        self.assertEqual(calls[swap + 1:], [("fsync", str((self.folder / "kept/top").resolve()))])

    def test_a_client_that_is_killed_at_each_step_leaves_one_whole_version(self):
        server = self.serve("--bucket", "b=64M,dir=kept")
        for step in itertools.count(1):
            self.longarm("push", "old", server / "b/m")
            status = self.execute("strace", "-o", "/dev/null", "-e", f"inject=sendmsg:signal=KILL:when={step}",
                                  LONGARM, "push", "new", server / "b/m", "--transport", "tcp").returncode
            self.eventually(lambda: self.bucket(server)["reserved"] == self.bucket(server)["uploads"] == 0)
            self.assertIn(self.fetched(server, "b/m"), [NEW] if status == 0 else [OLD, NEW])
            self.eventually(lambda: not self.leftovers())
            if status == 0:
                break
            self.assertEqual(status, -signal.SIGKILL)
        self.assertGreater(step, 5)

    def test_on_a_full_disk_the_old_version_stays_and_the_space_comes_back(self):
        self.need_namespaces()
        (self.folder / "disk").mkdir()
        script = 'mount -t tmpfs -o size=3M tmpfs disk && exec "$@"'
        server = self.serve("--bucket", "b=64M,dir=disk/kept",
                            prefix=["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"])
        disk = pathlib.Path(f"/proc/{server.process.pid}/cwd/disk")
        self.longarm("push", "old", server / "b/m")
        self.file("huge", noise(4 * MIB))
        self.refused(["push", "huge", server / "b"], "disk of bucket 'b' has only")
        # The disk fills once the room has been reserved.
        pushing = self.start(LONGARM, "push", "/dev/stdin", server / "b/m/a", stdin=-1, stderr=-1)
        self.eventually(lambda: self.bucket(server)["uploads"])
        (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free))
        self.assertIn(b"No space left", pushing.communicate(b"late")[1])
        self.assertEqual(self.fetched(server, "b/m"), OLD)
        self.longarm("rm", server / "b/m/same")
        (disk / "ballast").unlink()
        self.longarm("push", "new", server / "b/m")
        self.assertEqual(self.fetched(server, "b/m"), NEW)


class Sizes(BucketCase):
    def test_files_on_disk_take_no_memory_or_descriptors_until_they_are_open(self):
        for index in range(600):
            self.file(f"many/{index % 7}/{index}", noise(128 << 10, index % 3))
        server = self.serve("--bucket", "b=1G,dir=kept", prefix=["prlimit", "--nofile=512"])
        self.longarm("push", "many", server / "b")
        for transport in TRANSPORTS:
            self.longarm("sync", server / "b/many", transport, "--transport", transport)
            self.assertEqual(self.tree(transport), self.tree("many"))
        process = pathlib.Path(f"/proc/{server.process.pid}")
        self.eventually(lambda: "/kept/" not in (process / "maps").read_text())
        taken = sum(int(kib) for kib in re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", (process / "status").read_text()))
        self.assertLess(taken, 600 * 128 / 2)

    def test_a_directory_of_the_first_format_opens_without_hashing(self):
        stored = self.file("kept/m/a", "stored")
        self.file("kept/.longarm-bucket/format", "longarm bucket 1\n")
        os.utime(stored, ns=(0, 1_700_000_000_000_000_042))
        (self.folder / "kept/.longarm-bucket/contents").mkdir()
        os.link(stored, self.folder / f"kept/.longarm-bucket/contents/{'5a' * 16}-6-1700000000.42-0123456789abcdef")
        self.assertEqual(self.regions(self.serve("--bucket", "b=1M,dir=kept"))["b/m/a"]["digest"], "5a" * 16)


if __name__ == "__main__":
    unittest.main()
