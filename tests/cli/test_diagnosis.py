"""doctor, and the faults that can be staged with no device. The rest are in tests/lab/checks/command."""
import json
import struct
import unittest

from harness import HAS_DEVICE, LONGARM, Case, free_address


class Doctor(Case):
    def doctor(self, *words, status=0, prefix=()):
        result = self.execute(*prefix, LONGARM, "doctor", *words, "--json")
        report = json.loads(result.stdout)
        self.assertEqual((result.returncode, report["ok"]), (status, status == 0), report)
        return {finding["subject"]: finding for finding in report["findings"]}

    def both_name(self, address, *mentions, options=()):
        """The failing command and doctor each give the cause and the remedy."""
        self.refused(["ls", address, *options], *mentions)
        finding = self.doctor(address, "--transport", "tcp", *options, status=1)[f"tcp to {address}"]
        self.assertEqual(finding["level"], "problem")
        for mention in ("stopped at connect", *mentions):
            self.assertIn(mention, finding["text"])

    @unittest.skipIf(HAS_DEVICE, "this host has an RDMA device")
    def test_having_no_device_is_a_finding_and_not_a_failure(self):
        findings = self.doctor()
        self.assertEqual(findings["devices"]["level"], "note")
        self.assertRegex(findings["devices"]["text"], "no RDMA device.*rdma link add")
        self.assertLessEqual({"locked memory", "descriptors", "providers", "huge pages"}, set(findings))
        for transport in ("tcp", "local"):
            self.assertRegex(findings[f"{transport} loopback"]["text"], "64 B write.*KiB read.*KiB call")
        self.assertRegex(self.longarm("doctor").decode(), r"\nok +tcp loopback +connected")

    def with_a_device(self, node_type, *steps):
        """A prefix that shows the command a host with one device, and runs `steps` first."""
        self.need_namespaces()
        script = ["mount -t tmpfs none /sys/class", "mkdir -p /sys/class/infiniband/card0",
                  f"echo '{node_type}' >/sys/class/infiniband/card0/node_type", *steps, 'exec "$@"']
        return ["unshare", "--map-root-user", "--mount", "sh", "-ec", "\n".join(script), "-"]

    def test_without_rdma_core_the_command_runs_and_names_the_packages(self):
        server = self.serve("r=1M")
        for library in ("libibverbs", "librdmacm"):
            hide = f"for file in /usr/lib/*/{library}.so.1; do mount --bind /dev/null $file; done"
            prefix = self.with_a_device("1: CA", hide)
            self.assertEqual(len(self.longarm("read", server / "r", prefix=prefix)), 1 << 20)
            self.refused(["ls", server.address, "--transport", "rdma"], f"{library}.so.1", "install libibverbs1",
                         prefix=prefix)
            self.assertIn("install libibverbs1", self.doctor(status=1, prefix=prefix)["devices"]["text"])

    def test_a_device_with_no_connections_is_explained_and_is_no_problem(self):
        finding = self.doctor(prefix=self.with_a_device("7: unspecified"))["devices"]
        self.assertEqual(finding["level"], "note")
        self.assertRegex(finding["text"], "card0 has no connection manager.*EFA.*tcp")

    def test_low_limits_come_with_their_remedies(self):
        self.need_namespaces()
        findings = self.doctor("--transport", "tcp", status=int(HAS_DEVICE),
                               prefix=["unshare", "--user", "prlimit", "--memlock=65536", "--nofile=256"])
        self.assertRegex(findings["locked memory"]["text"], "limit is 64 KiB.*ulimit -l")
        self.assertRegex(findings["descriptors"]["text"], "limit is 256.*ulimit -n")

    def test_each_transport_to_a_server_is_tried_and_nothing_is_changed(self):
        server = self.serve("r=2M", "--read-depth", 8)
        findings = self.doctor(server.address)
        self.assertRegex(findings[f"tcp to {server.address}"]["text"], "depth 8.*64 B read.*1 MiB read.*1 MiB call")
        self.assertEqual(findings[f"local to {server.address}"]["level"], "ok")
        self.assertIn("stopped at connect", findings[f"rdma to {server.address}"]["text"])
        self.assertFalse(any(self.longarm("read", server / "r")))

    def test_a_path_that_passes_only_small_transfers_points_to_the_mtu(self):
        address, _ = self.stalling_relay(self.serve("r=2M"), 20000)
        finding = self.doctor(address, "--transport", "tcp", "--timeout", "3s", status=1)[f"tcp to {address}"]
        self.assertRegex(finding["text"], "stopped at 1 MiB read.*MTU")

    def test_a_wrong_missing_or_unproved_token(self):
        self.longarm("token", "-o", "right")
        self.longarm("token", "-o", "wrong")
        guarded = self.serve("--token-file", "right").address
        self.both_name(guarded, "token", "same", options=["--token-file", "wrong"])
        self.both_name(guarded, "token", "--token-file")
        self.both_name(self.serve().address, "no token", options=["--token-file", "right"])

    def test_nobody_listening(self):
        self.both_name(free_address(), "refused", options=["--timeout", "1s"])

    def test_a_peer_that_is_not_longarm(self):
        def web_server(peer):
            peer.recv(4096)
            peer.sendall(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")

        self.both_name(self.impostor(web_server), "Longarm server", options=["--timeout", "1s"])

    def test_a_peer_of_a_newer_wire_version(self):
        def newer_server(peer):
            peer.recv(4096)
            private_data = bytes(4) + b"LARM" + bytes([9, 6])  # The read depths, then version 9 and its length.
            peer.sendall(b"MPA ID Rep Frame" + struct.pack(">BBH", 0x30, 2, len(private_data)) + private_data)

        self.both_name(self.impostor(newer_server), "version 9", "pgrade")


if __name__ == "__main__":
    unittest.main()
