"""The HTTP endpoint of `serve --metrics`."""
import http.client
import json
import os
import socket
import unittest

from harness import LONGARM, MIB, PATIENCE, Case, free_address


def fetch(address, path, method="GET"):
    """The status and the body; 0 if nobody listens."""
    connection = http.client.HTTPConnection(address, timeout=PATIENCE)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()
    except ConnectionRefusedError:
        return 0, ""
    finally:
        connection.close()


def samples_of(case, server):
    """By name and labels, once promtool has accepted them."""
    status, text = fetch(server.report["metrics"], "/metrics")
    case.assertEqual(status, 200)
    case.succeeds("promtool", "check", "metrics", input=text.encode())
    return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")}


class Metrics(Case):
    def test_they_count_what_happened_and_promtool_accepts_them(self):
        server = self.serve("a=1K", "b=2K", "--metrics", "127.0.0.1:0", "--name", "origin")
        self.longarm("call", server.address, "echo", input=b"12345")
        samples = samples_of(self, server)
        self.assertEqual([name for name in samples if not name.startswith("longarm_")], [])
        for name, value in {"ready": 1, "regions": 2, "region_bytes": 3072, "calls_total": 1,
                            "call_input_bytes_total": 5, "connections_accepted_total": 1,
                            "held_regions": 0, "held_region_bytes": 0,
                            'device_up{device="tcp"}': 1}.items():
            self.assertEqual(samples["longarm_" + name], value, name)

    def test_they_show_what_a_reader_holds_and_what_calls_took(self):
        self.file("r", bytes(20 * MIB))
        server = self.serve("r=r", "--metrics", "127.0.0.1:0")
        self.start(LONGARM, "read", server / "r").stdout.read(1)
        self.file("r", "new")
        self.reload(server)
        self.longarm("call", server.address, "echo", input=bytes(MIB))
        samples = samples_of(self, server)
        self.assertEqual((samples["longarm_held_regions"], samples["longarm_held_region_bytes"]), (1, 20 * MIB))
        self.assertGreaterEqual(samples["longarm_buffer_bytes"], MIB)

    def test_any_name_can_be_a_label(self):
        name = json.dumps('a"b\\c\nd')  # TOML and Prometheus escape these three as JSON does.
        region = f'{name} = {{ file = "saved", size = "8", writable = true, save_every = "1h" }}'
        server = self.serve("--config", self.file("a.toml", f"[regions]\n{region}\n"), "--metrics", "127.0.0.1:0")
        self.assertIn(f"longarm_saves_total{{region={name}}}", samples_of(self, server))

    def test_it_is_not_ready_until_the_regions_are_loaded(self):
        address = free_address()
        os.mkfifo(self.folder / "slow")
        server = self.launch("r=slow", "--metrics", address)
        with open(self.folder / "slow", "wb"):
            self.assertEqual(fetch(address, "/ready")[0], 503)
            self.assertIn("\nlongarm_ready 0", fetch(address, "/metrics")[1])
        server.await_ready()
        self.assertEqual(fetch(address, "/ready")[0], 200)

    def test_other_requests_do_no_harm(self):
        address = self.serve("--metrics", "127.0.0.1:0").report["metrics"]
        host, port = address.split(":")
        with socket.create_connection((host, int(port))), socket.create_connection((host, int(port))) as babbler:
            babbler.sendall(b"\xff\0 nonsense\r\n\r\n")
            self.assertEqual([fetch(address, "/other")[0], fetch(address, "/metrics", "POST")[0],
                              fetch(address, "/ready")[0]], [404, 405, 200])

    def test_prometheus_scrapes_a_server(self):
        target = self.serve("a=1K", "--metrics", "127.0.0.1:0").report["metrics"]
        job = {"job_name": "longarm", "scrape_interval": "500ms", "static_configs": [{"targets": [target]}]}
        self.file("prometheus.yml", json.dumps({"scrape_configs": [job]}))
        address = free_address()
        self.start("prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error",
                   f"--web.listen-address={address}")

        def scraped():
            status, body = fetch(address, "/api/v1/query?query=longarm_region_bytes")
            return status == 200 and json.loads(body)["data"]["result"]

        self.assertEqual(self.eventually(scraped)[0]["value"][1], "1024")


if __name__ == "__main__":
    unittest.main()
