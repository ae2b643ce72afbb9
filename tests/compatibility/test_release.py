"""The last release and today's code work together, and programs written for the release still build and run."""
import base64
import json
import os
import pathlib
import signal
import subprocess
import unittest

from harness import BUILD, LONGARM, MIB, SOURCE, TRANSPORTS, Case, Server, free_address, noise

DATA = noise(3 * MIB + 5)
FOLDER = {"a.bin": noise(70_000, 2), "empty": b"", "sub/b.bin": noise(MIB, 3)}
RELEASE = {}


def setUpModule():
    built = subprocess.run([SOURCE / "tests/compatibility/build-release"], stdout=subprocess.PIPE, text=True)
    if built.returncode == 77 and os.environ.get("CI") != "true":
        reason = "the release is not in this checkout's history"
        print("skipped:", reason)
        raise unittest.SkipTest(reason)
    built.check_returncode()
    folder = pathlib.Path(built.stdout.strip())
    RELEASE.update(command=folder / "longarm", source=folder / "source")


def fields(value, path=""):
    """The path and type of everything in a JSON value."""
    if isinstance(value, dict):
        return set().union(*(fields(inner, f"{path}.{name}") for name, inner in value.items()))
    if isinstance(value, list):
        return set().union(*(fields(inner, path + "[]") for inner in value))
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


class Versions(Case):
    def setUp(self):
        super().setUp()
        self.file("data.bin", DATA)
        for name, contents in FOLDER.items():
            self.file(f"source/{name}", contents)

    def serve_with(self, command, *words):
        log = self.private / f"log{len(list(self.private.iterdir()))}"
        with log.open("wb") as stream:
            process = self.start(command, "serve", *words, "--listen", "127.0.0.1:0", "--json", stderr=stream)
        return Server(process, log).await_ready()


class Together:
    """`client` and `server` are the commands of different versions."""

    def ask(self, *words, **options):
        return self.succeeds(self.client, *words, **options)

    def ask_json(self, *words, **options):
        return json.loads(self.ask(*words, "--json", **options))

    def is_refused(self, *words, mention):
        result = self.execute(self.client, *words)
        self.assertEqual((result.returncode, result.stdout), (1, b""), result.stderr)
        self.assertIn(mention, result.stderr.decode())

    def test_reads_writes_atomics_and_calls(self):
        for transport in TRANSPORTS:
            with self.subTest(transport):
                server = self.serve_with(self.server, "data=data.bin", "scratch=4M")
                by = ("--transport", transport)
                self.assertEqual(self.ask_json("read", server / "data", "-o", "copy", *by)["transport"], transport)
                self.assertTrue((self.folder / "copy").read_bytes() == DATA)
                self.assertEqual(self.ask("read", server / "data", "--offset", 9, "--length", 50, *by), DATA[9:59])

                self.ask("write", server / "scratch", "data.bin", "--offset", 8, *by)
                stored = self.succeeds(self.server, "read", server / "scratch")
                self.assertTrue(stored == (bytes(8) + DATA).ljust(4 * MIB, b"\0"))
                added = self.ask_json("bench", "atomic", server / "scratch", "--seconds", 0.05, *by)["operations"]
                self.assertGreaterEqual(int.from_bytes(self.ask("read", server / "scratch", "--length", 8), "little"),
                                        max(added, 1))

                self.assertTrue(self.ask("call", server.address, "echo", "data.bin", *by) == DATA)
                reply = self.ask_json("call", server.address, "echo", "--args", "hello", *by, input=b"small")
                self.assertEqual([base64.b64decode(reply[part]) for part in ("result_base64", "output_base64")],
                                 [b"hello", b"small"])

                self.is_refused("read", server / "absent", *by, mention="'data'")
                self.is_refused("write", server / "data", "data.bin", *by, mention="read-only")
                self.is_refused("call", server.address, "absent", *by, mention="absent")

    def test_listings_and_status(self):
        server = self.serve_with(self.server, "data=data.bin", "scratch=1M", "w=source", "--max-clients", 17)
        for transport in TRANSPORTS:
            listed = self.ask_json("ls", server.address, "--transport", transport)["regions"]
            own = json.loads(self.succeeds(self.server, "ls", server.address, "--json"))["regions"]
            self.assertEqual(*([[region[field] for field in ("name", "size", "access", "id", "digest")]
                                for region in regions] for regions in (listed, own)))
            self.assertEqual([region["name"] for region in listed], ["data", "scratch", *(f"w/{n}" for n in FOLDER)])
            status = self.ask_json("status", server.address, "--transport", transport)
            self.assertEqual((status["id"], status["max_clients"]), (server.report["id"], 17))
            self.assertEqual(len(status["regions"]), 5)
            self.assertTrue(status["clients"])

    def test_folders_before_and_after_a_reload(self):
        server = self.serve_with(self.server, "w=source")
        for transport in TRANSPORTS:
            self.ask("read", server / "w/", "-o", transport, "--transport", transport)
            self.assertTrue(self.tree(transport) == FOLDER)
        self.file("source/sub/c.bin", b"new")
        server.process.send_signal(signal.SIGHUP)
        self.eventually(lambda: b"w/sub/c.bin" in self.ask("ls", server.address))
        self.ask("read", server / "w/", "-o", "later")
        self.assertTrue(self.tree("later") == {**FOLDER, "sub/c.bin": b"new"})

    def test_tokens(self):
        for name in ("right", "wrong"):
            self.ask("token", "-o", name)
        server = self.serve_with(self.server, "data=data.bin", "--token-file", "right")
        for transport in TRANSPORTS:
            by = ("--transport", transport)
            self.assertTrue(self.ask("read", server / "data", "--token-file", "right", *by) == DATA)
            self.is_refused("read", server / "data", "--token-file", "wrong", *by, mention="token")
            self.is_refused("read", server / "data", *by, mention="token")

    def test_the_registry_and_copies(self):
        origin = self.serve_with(self.server, "w=source", "data=data.bin", "--name", "fleet")
        self.assertEqual([(entry["name"], entry["server_id"], entry["addresses"])
                          for entry in self.ask_json("services")["services"]],
                         [("fleet", origin.report["id"], [origin.address])])
        self.serve_with(self.client, "w=@fleet/w/", "data=@fleet/data", "--name", "fleet")
        self.ask("read", "@fleet/w/", "-o", "from-both", "--transport", "tcp")
        self.assertTrue(self.tree("from-both") == FOLDER)

        origin.process.terminate()
        self.assertEqual(origin.process.wait(60), 0, origin.log())
        self.assertEqual(len(self.ask_json("services")["services"]), 1)
        self.succeeds(self.server, "read", "@fleet/w/", "-o", "from-the-copy")
        self.assertTrue(self.tree("from-the-copy") == FOLDER)
        self.assertTrue(self.succeeds(self.server, "read", "@fleet/data") == DATA)


class OldClientNewServer(Together, Versions):
    client = property(lambda _: RELEASE["command"])
    server = LONGARM

    def test_a_named_token_is_known_by_its_port_or_by_being_the_only_one(self):
        for name in ("admin", "team"):
            self.ask("token", "-o", name)
        team = '[regions]\ndata = "data.bin"\nprivate = 1\n[tokens.team]\nfiles = "team"\nread = "data"\n'
        own_port = free_address()
        for config, words in {team: [], f"{team}old_clients_port = {own_port.split(':')[1]}":
                              ["--token-file", "admin", "--listen", own_port]}.items():
            server = self.serve_with(self.server, "--config", self.file("longarm.toml", config), *words)
            address = own_port if words else server.address
            for transport in TRANSPORTS:
                by = ("--token-file", "team", "--transport", transport)
                self.assertTrue(self.ask("read", f"{address}/data", *by) == DATA)
                self.is_refused("read", f"{address}/private", *by, mention="'private'")
                regions = self.ask_json("status", address, *by)["regions"]
                self.assertEqual([region["name"] for region in regions], ["data"])
        usual = next(address for address in server.report["addresses"] if address != own_port)
        self.assertEqual(self.ask("read", f"{usual}/private", "--token-file", "admin"), b"\0")

    def test_the_releases_own_configuration_opens(self):
        self.ask("token", "-o", "token")
        config = RELEASE["source"] / "packaging/longarm.toml"
        server = self.serve_with(self.server, "--config", config, "--token-file", "token")
        self.assertEqual([region["name"] for region in server.report["regions"]], ["scratch"])


class NewClientOldServer(Together, Versions):
    client = LONGARM
    server = property(lambda _: RELEASE["command"])


class Programs(Versions):
    def test_every_json_field_is_still_there(self):
        found = []
        for command in (RELEASE["command"], LONGARM):
            server = self.serve_with(command, "data=data.bin", "scratch=1M", "--name", f"version{len(found)}")
            outputs = {"serve": server.report}
            for words in (["ls", server.address], ["status", server.address], ["services"], ["token"],
                          ["read", server / "data", "-o", "copy"], ["write", server / "scratch", "source/a.bin"],
                          ["call", server.address, "echo"], ["bench", "read", server / "data", "--seconds", 0.05]):
                outputs[words[0]] = json.loads(self.succeeds(command, *words, "--json"))
            found.append(fields(outputs))
        self.assertIn((".status.clients[].transport", "str"), found[0])
        self.assertEqual(found[0] - found[1], set())

    def test_the_releases_examples_build_and_run_unchanged(self):
        old = RELEASE["source"] / "examples"

        def is_unchanged(path):
            today = SOURCE / "examples" / path.name
            return today.exists() and today.read_bytes() == path.read_bytes()

        sources = sorted(old.glob("*.cpp"))
        self.assertEqual(len(sources), 7)
        programs = self.folder / "bin"
        programs.mkdir()
        for source in sources:
            headers = [header for header in old.glob("*.hpp") if header.name in source.read_text()]
            built = BUILD / "bin" / source.stem
            if built.exists() and all(map(is_unchanged, [source, *headers])):  # The build has compiled this very text.
                (programs / source.stem).symlink_to(built)
                continue
            self.succeeds(os.environ.get("CXX", "c++"), "-std=c++20", f"-I{SOURCE}/include", source, "-o",
                          programs / source.stem, f"-L{BUILD}/src", "-llongarm", f"-Wl,-rpath,{BUILD}/src", timeout=300)
        self.need_namespaces()
        printed = self.succeeds(RELEASE["source"] / "tests/fleet/examples.sh", programs, timeout=300,
                                env={**self.env, "LONGARM_TRANSPORT": "tcp"})
        self.assertIn(b"ok: 07_replicas", printed)


if __name__ == "__main__":
    unittest.main()
