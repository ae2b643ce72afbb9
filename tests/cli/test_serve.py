"""Starting and stopping a server, and what the listings say of it."""
import fcntl
import json
import os
import pathlib
import re
import signal
import socket
import subprocess
import unittest

from harness import HAS_DEVICE, LONGARM, PATIENCE, UNPRIVILEGED, Case, free_address, noise

ANYWHERE = ["--listen", "127.0.0.1:0"]


class Starting(Case):
    def test_it_says_what_it_serves_where_and_how(self):
        self.file("model.bin", noise(1536))
        process = self.start(LONGARM, "serve", "weights=model.bin", "scratch=2M", *ANYWHERE)
        report = b"".join(process.stdout.readline() for _ in range(4)).decode()
        self.assertRegex(report, r"scratch +2 MiB +writable +-\nweights +1.5 KiB +read-only +[0-9a-f]{32}\n")
        self.assertRegex(report, r"listening on 127.0.0.1:[1-9]\d+ by local, tcp\n")

    def test_sizes_are_read_as_people_write_them_and_a_path_can_look_like_one(self):
        self.file("2G", "abc")
        server = self.serve("a=1k", "b=1KB", "c=1.5 MiB", "d=0x10", "e=./2G", "f=0")
        self.assertEqual([region["size"] for region in self.regions(server).values()], [1024, 1000, 3 << 19, 16, 3, 0])

    def test_a_source_that_cannot_be_read_is_named(self):
        self.file("secret", "x").chmod(0)
        (self.folder / "hollow").mkdir()
        self.refused(["serve", "r=absent", *ANYWHERE], "'absent'", "No such file")
        self.refused(["serve", "r=secret", *ANYWHERE], "'secret'", "Permission denied", prefix=UNPRIVILEGED)
        self.refused(["serve", "r=hollow", *ANYWHERE], "'hollow'", "no files")

    def test_more_than_the_memory_available_is_refused_alone_or_in_sum(self):
        self.refused(["serve", "r=1P", *ANYWHERE], "'r'", "1 PiB", "available")
        kibibytes = int(re.search(r"MemTotal: +(\d+)", pathlib.Path("/proc/meminfo").read_text())[1])
        self.refused(["serve", *(f"r{index}={kibibytes // 16}K" for index in range(17)), *ANYWHERE], "before it")

    def test_a_port_in_use_is_refused_and_its_owner_goes_on(self):
        server = self.serve("r=1K", "--metrics", "127.0.0.1:0")
        self.refused(["serve", "--listen", server.address], server.address, "in use", "another port")
        self.refused(["serve", *ANYWHERE, "--metrics", server.report["metrics"]], "metrics", "in use")
        self.assertIn("r", self.regions(server))

    def test_what_would_fail_the_start_is_found_before_the_load_and_the_port_is_held_during_it(self):
        os.mkfifo(self.folder / "slow")
        self.refused(["serve", "r=slow", "--listen", self.serve().address], "in use")
        self.refused(["serve", "r=slow", "--listen", "0.0.0.0:0"], "token", status=2)
        address = free_address()
        loading = self.launch("r=slow", listen=["--listen", address])
        with open(self.folder / "slow", "wb"):
            self.refused(["serve", "--listen", address], address, "in use")
            self.refused(["ls", address, "--no-wait", "--timeout", "1h"], address, "refused")
        self.assertIn("r", self.regions(loading.await_ready()))

    def test_an_output_that_is_full_or_closed_stops_nothing(self):
        self.file("r", "old")
        for closed in (False, True):
            unread, output = os.pipe()
            os.write(output, bytes(fcntl.fcntl(output, fcntl.F_GETPIPE_SZ)))
            os.close(unread) if closed else self.addCleanup(os.close, unread)
            address = free_address()
            server = self.launch("r=r", listen=["--listen", address], stdout=output)
            os.close(output)
            self.longarm("ls", address)
            self.file("r", f"closed: {closed}")
            self.assertEqual(self.reload(server), "1 region changed, 0 sources failed")
            server.process.terminate()
            self.assertEqual(server.process.wait(PATIENCE), 0)

    @unittest.skipIf(HAS_DEVICE, "this host has an RDMA device")
    def test_rdma_with_no_device_never_falls_back(self):
        self.refused(["serve", *ANYWHERE, "--transport", "rdma"], "RDMA", "tcp")
        self.refused(["ls", self.serve().address, "--transport", "RDMA"], "RDMA", "tcp")

    def test_it_takes_the_hard_limit_on_descriptors(self):
        server = self.serve(prefix=["prlimit", "--nofile=64:1000"])
        self.assertRegex(pathlib.Path(f"/proc/{server.process.pid}/limits").read_text(), r"open files +1000 +1000")
        self.assertGreater(server.report["max_clients"], 500)

    def test_it_tells_systemd_when_it_is_ready(self):
        manager = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        manager.bind(str(self.folder / "notify"))
        manager.settimeout(PATIENCE)
        self.serve(env={**self.env, "NOTIFY_SOCKET": str(self.folder / "notify")})
        self.assertEqual(manager.recv(100), b"READY=1")

    def test_a_client_that_comes_first_says_what_it_waits_for_and_gets_in(self):
        address = free_address()
        client = self.start(LONGARM, "read", f"{address}/r", stderr=subprocess.PIPE)
        self.assertRegex(client.stderr.readline().decode(), f"waiting for .*{address}")
        self.serve("r=3", listen=["--listen", address])
        self.assertEqual((client.communicate(timeout=PATIENCE)[0], client.returncode), (bytes(3), 0))


class Stopping(Case):
    def test_a_signal_stops_it_cleanly_and_withdraws_its_name(self):
        for stop in (signal.SIGINT, signal.SIGTERM):
            server = self.serve("r=1K", "--name", "origin")
            self.assertEqual(len(self.json("services")["services"]), 1)
            server.process.send_signal(stop)
            self.assertEqual(server.process.wait(PATIENCE), 0)
            self.assertRegex(server.log(), rf"\d\dT[\d:.]+Z info: stopping on {stop.name}\n")
            self.assertEqual(self.json("services"), {"services": []})

    def test_a_signal_does_not_wait_for_a_load(self):
        os.mkfifo(self.folder / "slow")
        server = self.launch("r=slow")
        with open(self.folder / "slow", "wb"):
            server.process.terminate()
            self.assertEqual(server.process.wait(PATIENCE), 0)


class Listings(Case):
    def test_status_shows_regions_clients_devices_and_totals(self):
        server = self.serve("r=1K", "--max-clients", "9", "--read-depth", "4")
        self.longarm("call", server.address, "echo", input=b"12345")
        status = self.json("status", server.address)
        self.assertEqual((status["max_clients"], status["regions"][0]["name"]), (9, "r"))
        self.assertEqual((status["clients"][-1]["transport"], status["clients"][-1]["read_depth"]), ("tcp", 4))
        self.assertEqual(status["counters"]["call_input_bytes"], 5)
        self.assertEqual(status["held"], [])
        self.longarm("call", server.address, "echo", input=bytes(1 << 20))
        self.assertGreaterEqual(self.json("status", server.address)["buffer_bytes"], 1 << 20)
        self.assertEqual(status["devices"][0]["queue_pairs"]["used"], len(status["clients"]))
        text = self.longarm("status", server.address).decode()
        client = r"\n127.0.0.1:\d+ +tcp +no: this host +tcp +4 "
        for expected in (r"clients +\d of 9", r"\nr +1 KiB", r"\ntcp +up +\d of \d+", client):
            self.assertRegex(text, expected)

    def test_an_address_may_be_written_as_a_location(self):
        server = self.serve("r=1K", "--name", "origin")
        for address in (f"longarm://{server.address}", f"{server.address}/", "longarm://@origin/"):
            self.assertEqual(self.json("status", address)["id"], server.report["id"])
            self.assertEqual(self.longarm("call", address, "echo", input=b"x"), b"x")
        self.assertEqual(len(self.json("services", "longarm://@origin")["services"]), 1)
        for command in (["status"], ["doctor"], ["bench", "call"]):
            self.refused([*command, server / "r"], "with no region", status=2)

    def test_services_lists_by_prefix_and_waits_for_a_count(self):
        waiter = self.start(LONGARM, "services", "work", "--wait-for", "2", "--json")
        servers = [self.serve("--name", name) for name in ("master", "worker-1", "worker-2")]
        found = json.loads(waiter.communicate(timeout=PATIENCE)[0])["services"]
        self.assertEqual(found, [{"name": server.report["name"], "server_id": server.report["id"],
                                  "addresses": [server.address], "labels": {}} for server in servers[1:]])
        self.assertRegex(self.longarm("services", "@mas").decode(), rf"\nmaster +\w+ +{servers[0].address}\n$")
        self.refused(["services", "work", "--wait-for", "3", "--timeout", "200ms"], "work", "3")

    def test_names_stay_text_on_a_terminal_and_in_json(self):
        names = ["esc\x1b[2Jape", "line\nbreak", 'qu"o\\te {} %s', "csi\u009b31m", "flip\u202etxt", "模型/é"]
        server = self.serve(*(f"{name}=1" for name in names))
        listing = self.longarm("ls", server.address, "--json")
        self.assertTrue(listing.isascii())
        self.assertEqual(set(self.regions(server)), set(names))
        for text in (self.longarm("ls", server.address).decode(), self.longarm("status", server.address).decode(),
                     self.refused(["read", server / "\x1b]0;title\x07"])):
            self.assertNotRegex(text, "[\x07\x1b\u009b\u202e]|line\n")
            self.assertIn("line\\x0abreak", text)
        for name in names:
            self.assertEqual(self.longarm("read", server / name), b"\0")
        self.refused(["serve", b"caf\xe9=1K"], "UTF-8", "caf\\xe9", status=2)

    def test_a_listing_that_cannot_be_written_is_a_failure(self):
        with open("/dev/full", "wb") as full:
            self.refused(["ls", self.serve("r=1K").address], "standard output", "No space", stdout=full)


if __name__ == "__main__":
    unittest.main()
