"""read, write, call and bench."""
import base64
import contextlib
import os
import pty
import signal
import stat
import struct
import subprocess
import time
import unittest

from harness import LONGARM, MIB, PATIENCE, TRANSPORTS, UNPRIVILEGED, Case, free_address, messages, noise

DATA = noise(9 * MIB + 123)


class Reading(Case):
    def setUp(self):
        super().setUp()
        (self.private / "data").write_bytes(DATA)
        self.server = self.serve(f"data={self.private}/data", "empty=0")
        self.data = self.server / "data"

    def test_the_bytes_arrive_by_each_transport(self):
        for transport in TRANSPORTS:
            report = self.json("read", self.data, "-o", transport, "--transport", transport)
            self.assertEqual((report["transport"], report["bytes"]), (transport, len(DATA)))
            self.assertTrue(self.tree()[transport] == DATA)
            part = self.longarm("--transport", transport, "read", self.data, "--offset", "0x11", "--length", "5M")
            self.assertTrue(part == DATA[17:17 + 5 * MIB])

    def test_nothing_is_a_valid_amount(self):
        self.assertEqual(self.longarm("read", self.data, "--offset", len(DATA)), b"")
        self.longarm("read", self.server / "empty", "-o", "out")
        self.assertEqual(self.tree(), {"out": b""})

    def test_bad_input_leaves_the_output_as_it_was(self):
        self.file("out", "old")
        self.refused(["read", self.server / "dtaa", "-o", "out"], "'dtaa'", "data", "empty")
        self.refused(["read", self.data, "--length", len(DATA) + 1, "-o", "out"], "past the end", len(DATA))
        self.refused(["read", self.data, "--offset", "1G", "-o", "out"], "past the end")
        self.refused(["read", self.data, "--offset", 2, "--length", 2 ** 64 - 1, "-o", "out"], "past the end")
        self.refused(["read", self.data, "-o", "absent/out"], "absent/out", "No such file")
        self.refused(["read", self.data, "-o", "."], "Is a directory")
        (self.folder / "out").chmod(0o400)
        self.refused(["read", self.data, "-o", "out"], "Permission denied", prefix=UNPRIVILEGED)
        self.assertEqual(self.tree(), {"out": b"old"})

    def test_a_signal_or_a_stalled_server_leaves_no_partial_file(self):
        self.file("out", "old")
        for stop in (signal.SIGINT, signal.SIGKILL):
            address, stalled = self.stalling_relay(self.server, 5 * MIB)
            reader = self.start(LONGARM, "read", f"{address}/data", "--transport", "tcp", "-o", "out",
                                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
            self.assertTrue(stalled.wait(PATIENCE))
            reader.send_signal(stop)
            self.assertEqual(reader.wait(PATIENCE), -stop)
        address, _ = self.stalling_relay(self.server, MIB)
        self.refused(["read", f"{address}/data", "--transport", "tcp", "-o", "out", "--timeout", "1s",
                      "--log-level", "error"], "timed out")
        self.assertEqual(self.tree(), {"out": b"old"})

    def test_a_full_disk_leaves_no_partial_file(self):
        self.refused(["read", self.data, "-o", "out"], "'out'", "too large", prefix=["prlimit", "--fsize=3000000"])
        self.assertEqual(self.tree(), {})
        self.need_namespaces()
        script = 'mount -t tmpfs -o size=3M small "$PWD" && cd "$PWD" && { "$@"; s=$?; ls -A; exit $s; }'
        small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"]
        self.refused(["read", self.data, "-o", "out"], "No space", prefix=small_disk)

    def test_replacing_a_file_keeps_its_mode_and_a_link_to_it(self):
        self.file("real", "old").chmod(0o640)
        (self.folder / "link").symlink_to("real")
        self.longarm("read", self.data, "--length", 9, "-o", "link")
        self.assertTrue((self.folder / "link").is_symlink())
        self.assertEqual(stat.S_IMODE((self.folder / "real").stat().st_mode), 0o640)
        self.assertEqual(self.tree(), {"real": DATA[:9], "link": DATA[:9]})

    def test_a_fifo_or_a_descriptor_is_written_and_not_replaced(self):
        os.mkfifo(self.folder / "fifo")
        reader = self.start(LONGARM, "read", self.data, "-o", "fifo")
        self.assertTrue((self.folder / "fifo").read_bytes() == DATA)
        self.assertEqual((reader.wait(PATIENCE), (self.folder / "fifo").is_fifo()), (0, True))
        with open(self.file("log", "before"), "a+b") as log:
            self.longarm("read", self.data, "--length", 9, "-o", "/dev/fd/1", stdout=log)
            log.seek(0)
            self.assertEqual(log.read(), b"before" + DATA[:9])

    def test_a_reader_that_leaves_ends_it_quietly(self):
        result = self.execute("sh", "-c", '"$0" read "$1" | head -c 5', LONGARM, self.data)
        self.assertEqual((result.stdout, messages(result.stderr)), (DATA[:5], []))

    def test_an_output_that_blocks_for_longer_than_the_timeout_loses_nothing(self):
        big = self.serve("r=48M") / "r"
        reader = self.start(LONGARM, "read", big, "--transport", "tcp", "--timeout", "2s")
        first = reader.stdout.read(1)
        time.sleep(3)
        self.assertEqual((len(first + reader.stdout.read()), reader.wait(PATIENCE)), (48 * MIB, 0))

    def test_a_closed_output_is_an_error(self):
        self.refused(["read", self.data], "standard output", prefix=["sh", "-c", '"$@" >&-', "-"])

    def test_progress_is_shown_on_a_terminal_alone(self):
        self.assertEqual(messages(self.execute(LONGARM, "read", self.data, "-o", "out").stderr), [])
        screen, terminal = pty.openpty()
        self.longarm("read", self.data, "-o", "out", stderr=terminal)
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as lines:
            while text := lines.read(4096):
                shown += text
        self.assertRegex(shown.decode(), r"\r\[#+ +\] +\d+% of 9 MiB  [\d.]+ \w+/s")
        self.assertRegex(shown.decode(), r"longarm: read 9 MiB in .* \(.*/s\) by local\r\n$")


class Writing(Case):
    def test_files_and_pipes_arrive_by_each_transport(self):
        server = self.serve("r=40M")
        for index, transport in enumerate(TRANSPORTS):
            at = 3 + index * 20 * MIB
            report = self.json("write", server / "r", self.file("data", DATA), "--offset", at, "--transport", transport)
            self.assertEqual((report["transport"], report["bytes"]), (transport, len(DATA)))
            self.longarm("write", server / "r", "--offset", at + len(DATA), "--transport", transport, input=DATA)
        self.assertTrue(self.longarm("read", server / "r") == (bytes(3) + DATA * 2).ljust(20 * MIB, b"\0") * 2)

    def test_bad_input_changes_nothing(self):
        self.file("fixed", "fixed")
        self.file("secret", "x").chmod(0)
        server = self.serve("r=4", "fixed=fixed")
        self.refused(["write", server / "fixed"], "read-only", "--writable", input=b"x")
        self.refused(["write", server / "r", "fixed"], "5 bytes", "4 bytes", "nothing was written")
        self.refused(["write", server / "r", "--offset", 2], "past the end", "nothing was written", input=b"abc")
        self.refused(["write", server / "r", "--offset", 5], "past the end")
        self.refused(["write", server / "r", "/dev/zero"], "nothing was written")
        self.refused(["write", server / "r", "secret"], "'secret'", "Permission denied", prefix=UNPRIVILEGED)
        self.refused(["write", server / "r", "."], "no folder 'r'")
        self.assertEqual([self.longarm("read", server / name) for name in ("r", "fixed")], [bytes(4), b"fixed"])

    def test_a_long_pipe_may_fill_the_region_but_says_how_far_it_got_if_it_overruns(self):
        server = self.serve(f"r={2 * len(DATA)}")
        self.longarm("write", server / "r", input=DATA * 2)
        self.refused(["write", server / "r"], f"the first {2 * len(DATA)} were written", input=DATA * 2 + b"!")

    def test_what_a_slow_pipe_has_given_lands_while_it_waits(self):
        server = self.serve("r=32M")
        writer = self.start(LONGARM, "write", server / "r", "--transport", "tcp", stdin=subprocess.PIPE, bufsize=0)
        writer.stdin.write(b"early")
        self.eventually(lambda: self.longarm("read", server / "r", "--length", 5) == b"early")
        writer.communicate(b" late", timeout=PATIENCE)
        self.assertEqual((writer.returncode, self.longarm("read", server / "r", "--length", 10)), (0, b"early late"))

    def test_a_writable_file_is_changed_in_memory_alone(self):
        server = self.serve(f"r={self.file('file', 'abcd')}", "--writable", "r")
        self.longarm("write", server / "r", "--offset", 1, input=b"XY")
        self.assertEqual((self.longarm("read", server / "r"), self.tree()), (b"aXYd", {"file": b"abcd"}))

    def test_streams_take_at_most_64_mib_of_memory(self):
        server = self.serve("r=256M", "--name", "origin")
        os.truncate(self.file("sparse", ""), 256 * MIB)
        for words in (["write", server / "r", "sparse"], ["read", server / "r"], ["read", "@origin/r"]):
            self.longarm(*words, "--transport", "tcp", prefix=["time", "-f", "%M", "-o", "kibibytes"],
                         stdout=subprocess.DEVNULL)
            self.assertLess(int((self.folder / "kibibytes").read_text()), 64 * 1024, words)


class Calling(Case):
    def test_echo_returns_a_payload_of_any_size(self):
        server = self.serve()
        for payload in (b"", b"hello\0\xff", DATA):
            self.assertTrue(self.longarm("call", server.address, "echo", input=payload) == payload)
        self.longarm("call", server.address, "echo", self.file("in", DATA), "-o", "out")
        self.assertTrue(self.tree()["out"] == DATA)

    def test_json_carries_any_bytes(self):
        reply = self.json("call", self.serve().address, "echo", "--args", "key", input=b"\xff\0")
        self.assertEqual([base64.b64decode(reply[key]) for key in ("result_base64", "output_base64")],
                         [b"key", b"\xff\0"])

    def test_each_failure_has_its_own_line(self):
        address = self.serve("--max-payload", "64K").address
        self.refused(["call", address, "ehco", "-o", "out"], "'ehco'")
        self.refused(["call", address, "echo"], "64 KiB", "--max-payload", input=bytes(65537))
        self.refused(["call", address, "echo", "/dev/zero"], "64 KiB")
        self.refused(["call", address, "echo", "--max-output", 2], "output", input=b"abc")
        self.assertEqual(self.tree(), {})


class Measuring(Case):
    def bench(self, *words):
        report = self.json("bench", *words, "--seconds", "0.1")
        self.assertAlmostEqual(report["ops_per_second"] * report["seconds"] / report["operations"], 1)
        self.assertAlmostEqual(report["bytes_per_second"] / report["ops_per_second"], report["size"])
        self.assertTrue(0 < report["p50_us"] <= report["p99_us"] and report["seconds"] >= 0.1, report)
        return report

    def test_reads_run_alone_in_batches_and_on_many_connections(self):
        server = self.serve("r=1K")
        for transport in TRANSPORTS:
            for batch, clients, memory in ((1, 1, []), (8, 1, ["--plain"]), (1, 20, []), (8, 3, [])):
                report = self.bench("read", server / "r", "--transport", transport, "--batch", batch,
                                    "--clients", clients, *memory)
                self.assertEqual([report[key] for key in ("transport", "batch", "clients")],
                                 [transport, batch, clients])

    def test_writes_land_two_sizes_apart(self):
        server = self.serve("r=96")
        self.bench("write", server / "r", "--size", 16, "--batch", 3, "--transport", "tcp")
        self.assertEqual(self.longarm("read", server / "r"), (b"\xa5" * 16 + bytes(16)) * 3)

    def test_every_operation_that_is_counted_was_done(self):
        for transport in TRANSPORTS:
            for shape in ([], ["--batch", 2, "--clients", 3]):
                server = self.serve("r=32")
                report = self.bench("atomic", server / "r", "--transport", transport, *shape)
                self.assertGreater(sum(struct.unpack("4Q", self.longarm("read", server / "r"))), report["operations"])

    def test_calls_carry_their_payload_both_ways_or_one(self):
        for options, ways in (([], 1), (["--one-way", "--batch", 4], 0)):
            server = self.serve()
            report = self.bench("call", server.address, "--size", "64K", *options)
            total = self.json("status", server.address)["counters"]
            self.assertGreater(total["call_input_bytes"], report["operations"] * 65536)
            self.assertEqual(total["call_output_bytes"], total["call_input_bytes"] * ways)

    def test_people_get_the_rate_and_the_latency(self):
        text = self.longarm("bench", "read", self.serve("r=1K") / "r", "--seconds", "50ms").decode()
        self.assertRegex(text, r"^read 64 B, batch 1, 1 client, by local\n\d+ operations/s, .*/s, p50 .* p99 .* us\n$")

    def test_what_cannot_be_measured_is_refused(self):
        server = self.serve("r=1K", f"fixed={self.file('fixed', bytes(64))}", "--max-clients", 5)
        self.refused(["bench", "read", server / "r", "--batch", 9], "1024 bytes", "--batch")
        self.refused(["bench", "write", server / "fixed"], "read-only")
        self.refused(["bench", "read", server / "r", "--clients", 6], "full")

    def test_many_clients_say_once_what_they_wait_for(self):
        result = self.execute(LONGARM, "bench", "read", f"{free_address()}/r", "--clients", 30, "--timeout", "2s")
        self.assertEqual((result.returncode, result.stderr.count(b"longarm: waiting for")), (1, 1), result.stderr)

    def test_a_server_that_dies_ends_it_with_status_1(self):
        for shape in (["--transport", "local"], ["--transport", "tcp", "--clients", 4]):
            server = self.serve("r=64")
            bench = self.start(LONGARM, "bench", "write", server / "r", "--seconds", 600, "--timeout", 2, *shape,
                               stderr=subprocess.PIPE)
            self.eventually(lambda: any(self.longarm("read", server / "r")))
            server.process.kill()
            server.process.wait()
            self.assertEqual((bench.communicate(timeout=PATIENCE)[0], bench.returncode), (b"", 1))


if __name__ == "__main__":
    unittest.main()
