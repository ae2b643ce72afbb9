"""Other users of the host, other servers of a service, and other releases."""
import os
import shutil
import socket
import unittest

from harness import LONGARM, TRANSPORTS, Case


@unittest.skipUnless(os.geteuid() == 0, "only root can act as another user")
class OtherUsers(Case):
    def setUp(self):
        super().setUp()
        self.folder.chmod(0o755)
        self.program = shutil.copy(LONGARM, self.folder)

    def as_user(self, user, *words):
        return self.execute(self.program, *words, user=user, group=user, extra_groups=[], input=b"changed")

    def test_with_no_token_only_the_servers_own_user_and_root_get_in(self):
        command = [self.program, "serve", "notes=7", "--listen", "127.0.0.1:0"]
        owner = self.start(*command, "--json", user=1001, group=1001, extra_groups=[])
        address = owner.stdout.readline().decode().split('"addresses"')[1].split('"')[1]
        self.longarm("write", f"{address}/notes", input=b"private")
        for transport in TRANSPORTS:
            for verb in ("read", "write"):
                stranger = self.as_user(1002, verb, f"{address}/notes", "--transport", transport)
                self.assertEqual((stranger.returncode, stranger.stdout), (1, b""))
                self.assertIn(b"only its own user (1001) and root", stranger.stderr)
            own = self.as_user(1001, "read", f"{address}/notes", "--transport", transport)
            self.assertEqual(own.stdout, b"private")

    def test_allow_anyone_lets_them_in(self):
        server = self.serve("notes=7", "--allow-anyone")
        self.assertEqual(self.as_user(1002, "write", server / "notes").returncode, 0)
        self.assertEqual(self.longarm("read", server / "notes"), b"changed")


class Services(Case):
    def test_status_shows_every_server(self):
        servers = [self.serve("s=1K", "--name", "cache") for _ in range(3)]
        text = self.longarm("status", "@cache").decode()
        for mention in ("3 of 3 servers", *(server.address for server in servers)):
            self.assertIn(mention, text)
        self.assertEqual(len(self.json("status", "@cache")["others"]), 2)

    def test_a_registry_address_with_no_scheme_makes_no_folder(self):
        self.refused(["serve", "s=1K", "--name", "hub", "--listen", "127.0.0.1:0", "--registry", "127.0.0.1:2379"],
                     "etcd://127.0.0.1:2379", status=2)
        self.assertEqual(os.listdir(self.folder), [])


class OtherReleases(Case):
    def test_both_ends_name_both_wire_versions(self):
        server = self.serve("s=1K")

        def pass_on_as_version_one(client):
            host, port = server.address.split(":")
            with socket.create_connection((host, int(port))) as upstream:
                for source, sink in ((client, upstream), (upstream, client)):
                    sink.sendall(source.recv(4096).replace(b"LARM\2", b"LARM\1"))

        line = self.refused(["ls", self.impostor(pass_on_as_version_one), "--transport", "tcp"])
        self.eventually(lambda: "version" in server.log())
        for text in (line, server.log()):
            self.assertRegex(text, r"wire version 1, but this \w+ speaks 2")

    def test_a_configuration_with_old_clients_port_is_told_to_delete_it(self):
        self.file("old.toml", "old_clients_port = 7000\n")
        self.refused(["serve", "--config", "old.toml"], "old_clients_port", "delete this line", status=2)


if __name__ == "__main__":
    unittest.main()
