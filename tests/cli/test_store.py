"""serve --store, put, get, and what status and the metrics say of a store."""
import base64
import signal
import unittest
import urllib.request

from harness import MIB, TRANSPORTS, Case, noise


class Stores(Case):
    def test_values_go_in_and_come_out_on_every_transport(self):
        server = self.serve("--store", "kv=16M")
        for seed, transport in enumerate(TRANSPORTS):
            value, by = noise(5 * MIB, seed), ("--transport", transport)
            self.assertEqual(self.json("put", server / "kv", "ä b", self.file("in", value), *by), {"bytes": 5 * MIB})
            self.assertEqual(self.longarm("get", server / "kv", "ä b", *by), value)
            self.assertEqual(self.json("get", server / "kv/", "ä b", "-o", "out", *by), {"bytes": 5 * MIB})
            self.assertEqual(self.tree()["out"], value)
        self.longarm("put", server / "kv", "empty", input=b"")
        self.assertEqual(self.longarm("get", server / "kv", "empty"), b"")
        self.longarm("put", server / "kv", "small", input=b"\xff")
        self.assertEqual(base64.b64decode(self.json("get", server / "kv", "small")["value_base64"]), b"\xff")

    def test_what_goes_wrong_is_named(self):
        server = self.serve("--store", "kv=1M")
        self.refused(["get", server / "kv", "a\x1b", "-o", "out"], "no key 'a\\x1b'")
        self.assertEqual(self.tree(), {})
        self.refused(["get", server / "other", "key"], "no store 'other'")
        self.refused(["get", server.address, "key"], "ADDRESS/STORE", status=2)
        self.refused(["get", server / "kv", "k" * 251], "250", status=2)
        self.refused(["put", server / "kv", "key"], "1 MiB", "capacity", input=bytes(MIB + 1))
        with self.file("sparse", b"").open("wb") as sparse:
            sparse.truncate(257 * MIB)
        self.refused(["put", server / "kv", "key", "sparse"], "256 MiB")
        self.refused(["bench", "get", server / "kv", "--size", "64K", "--keys", 100], "missed")
        for words, mention in [(["kv"], "NAME=SIZE"), (["kv=much"], "not a size"), (["kv=1M,k=2"], "keys=N"),
                               (["kv=1K"], "64 KiB"), (["kv=1M", "kv=1M"], "each other's way")]:
            self.refused(["serve", "--listen", "127.0.0.1:0", "--store", *words], mention, status=2)

    def test_status_and_metrics_follow_it_and_a_reload_leaves_it(self):
        # A region may have this option's name, as it could before there was one.
        config = self.file("a.toml", '[regions]\r\nstore = "1K"\r\n[stores]\r\nkv = " 64k , Keys = 2 "\r\nb = 1\r\n')
        server = self.serve("--config", config, "--store", "b=1M", "--metrics", "127.0.0.1:0")
        for key in "abc":
            self.longarm("put", server / "kv", key, input=b"value")
        self.reload(server)
        self.assertEqual(self.longarm("get", server / "kv", "c"), b"value")
        expected = {"name": "kv", "capacity": 65536, "used": 10, "keys": 2, "max_keys": 2, "puts": 3, "evictions": 1,
                    "hits": 1, "immutable": False, "misses": 0, "received": 0, "copies": 1, "disk_capacity": 0,
                    "disk_used": 0, "disk_keys": 0, "disk_hits": 0}
        self.assertEqual(self.json("status", server.address)["stores"][1], expected)
        self.assertRegex(self.longarm("status", server.address).decode(),
                         r"kv +10 B of 64 KiB +2 of 2 +3 +1 +1 +0 +100.0%\n")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{server.report['metrics']}/metrics") as page:
            metrics = page.read().decode()
        for name, field in [("capacity_bytes", "capacity"), ("used_bytes", "used"), ("keys", "keys"),
                            ("keys_limit", "max_keys"), ("puts_total", "puts"), ("evictions_total", "evictions"),
                            ("hits_total", "hits")]:
            self.assertIn(f'longarm_store_{name}{{store="kv"}} {expected[field]}\n', metrics)

    def test_a_miss_says_that_a_server_is_left_out(self):
        servers = [self.serve("--store", "kv=1M", "--name", "cache") for _ in range(2)]
        servers[0].process.send_signal(signal.SIGSTOP)
        self.addCleanup(servers[0].process.send_signal, signal.SIGCONT)
        self.refused(["get", "@cache/kv", "key", "--timeout", "1s", "--log-level", "error"], "left out")

    def test_benchmarks_count_what_they_do(self):
        server = self.serve("--store", "kv=16M")
        load = ("--batch", 4, "--clients", 2, "--keys", 10, "--seconds", "50ms", "--transport", "tcp")
        puts = self.json("bench", "put", server / "kv", *load)["operations"]
        gets = self.json("bench", "get", server / "kv", *load)["operations"]
        store = self.json("status", server.address)["stores"][0]
        self.assertEqual((store["keys"], store["used"]), (10, 640))
        self.assertTrue(0 < puts <= store["puts"] and gets > 0 and store["hits"] > 0, (puts, gets, store))


if __name__ == "__main__":
    unittest.main()
