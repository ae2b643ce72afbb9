"""A store's copies, disk and times to live, through the command."""
import shutil
import unittest
import urllib.request

from harness import MIB, Case, free_address, noise

ON_DISK = "kv=1M, Immutable, dir=kept, DISK=64M"


class Tiers(Case):
    def store(self, server):
        return self.json("status", server.address)["stores"][0]

    def test_after_a_kill_a_restart_finds_what_the_disk_has(self):
        server = self.serve("--store", ON_DISK)
        for key in range(4):
            self.longarm("put", server / "kv", key, input=noise(600_000, key))
            self.eventually(lambda key=key: self.store(server)["disk_keys"] > key)
        server.process.kill()
        server.process.wait()
        self.assertEqual((self.folder / "kept").stat().st_mode & 0o77, 0)
        again = self.serve("--store", ON_DISK)
        for key in range(4):
            self.assertEqual(self.longarm("get", again / "kv", key), noise(600_000, key))
        self.assertRegex(self.longarm("status", again.address).decode(), r" 100.0% +[\d.]+ MiB of 64 MiB +4 +4\n")

    def test_files_of_the_first_format_open(self):
        self.file("kept/format", "longarm store 1 kv\n")
        self.file("kept/0000000000000001.values", b"blue".ljust(4096, b"\0"))
        self.file("kept/0000000000000001.keys", bytes.fromhex(
            "0600636f6c6f7572" "0000000000000000" "0400000000000000" "6c208bdc99e93f7c" "0000000000000000"
            "c95e7889eaf92f86"))
        self.assertEqual(self.longarm("get", self.serve("--store", ON_DISK) / "kv", "colour"), b"blue")

    def test_a_full_disk_holds_up_no_put_and_is_used_again(self):
        self.need_namespaces()
        (self.folder / "kept").mkdir()
        script = 'mount -t tmpfs -o size=2M tmpfs kept && exec "$@"'
        server = self.serve("--store", ON_DISK,
                            prefix=["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"])
        key = 0
        while "No space left" not in server.log():
            self.assertLess(key := key + 1, 500)
            self.longarm("put", server / "kv", key, input=noise(MIB // 2, key))
            self.assertEqual(self.longarm("get", server / "kv", key), noise(MIB // 2, key))
        self.eventually(lambda: shutil.disk_usage(f"/proc/{server.process.pid}/cwd/kept").free > MIB // 2)
        before = self.store(server)["disk_used"]
        self.longarm("put", server / "kv", "after", input=b"x")
        self.eventually(lambda: self.store(server)["disk_used"] != before)

    def test_status_sums_the_servers_and_the_metrics_give_a_hit_rate(self):
        metrics = free_address()
        words = ("--store", "kv=1M,immutable,copies=2", "--name", "cache")
        self.serve(*words, "--metrics", metrics)
        other = self.serve(*words)
        self.longarm("put", "@cache/kv", "key", input=b"value")
        self.longarm("put", "@cache/kv", "brief", "--ttl", "50ms", input=b"value")
        self.longarm("get", "@cache/kv", "key")
        self.eventually(lambda: self.json("status", "@cache")["store_totals"][0]["keys"] == 2)
        self.refused(["get", "@cache/kv", "brief"], "no key")
        self.assertRegex(self.longarm("status", "@cache").decode(),
                         r"== all 2 that answer\n.*\nkv +10 B of 2 MiB .* 50.0%\n$")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{metrics}/metrics") as page:
            misses = 1 - self.store(other)["misses"]
            self.assertIn(f'longarm_store_misses_total{{store="kv"}} {misses}\n', page.read().decode())

    def test_options_that_do_not_go_together_are_named(self):
        for options, mention in (("copies=2", "immutable"), ("immutable,dir=x", "needs disk"), ("ssd=x", "dir=PATH"),
                                 ("immutable,dir=~/x,disk=1G", "$HOME")):
            self.refused(["serve", "--check", "--store", f"kv=1M,{options}"], mention, status=2)


if __name__ == "__main__":
    unittest.main()
