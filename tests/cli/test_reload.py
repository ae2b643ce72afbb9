"""Named tokens in the configuration, reloading it, and `serve --check`."""
import re
import signal
import subprocess
import unittest

from harness import LONGARM, TRANSPORTS, Case
from test_metrics import samples_of

CONFIG = """token_file = "admin"

[regions]
model = "model.bin"
scratch = "1KiB"
private = "2KiB"

[tokens.team]
files = ["team", "team.next"]
read = ["model"]
write = ["scratch"]
call = ["echo"]
"""


class Teams(Case):
    def setUp(self):
        super().setUp()
        for name in ("admin", "team", "guest"):
            self.file(name, f"the secret of {name}\n")
        self.file("model.bin", "weights")
        self.file("longarm.toml", CONFIG)
        self.env["LONGARM_TOKEN_FILE"] = "admin"

    def serve_config(self, *words):
        return self.serve("--config", "longarm.toml", *words)

    def edit(self, old, new):
        text = (self.folder / "longarm.toml").read_text()
        self.assertIn(old, text)
        self.file("longarm.toml", text.replace(old, new))

    def seen_by(self, server, token):
        return {r["name"]: r["access"] for r in self.json("ls", server.address, "--token-file", token)["regions"]}

    def start_load(self, server, operation, region, token, transport="tcp"):
        opens = sum(use["opens"] for use in self.json("status", server.address)["use"])
        load = self.start(LONGARM, "bench", operation, server / region, "--seconds", 100, "--token-file", token,
                          "--transport", transport, stderr=subprocess.DEVNULL)
        self.eventually(lambda: sum(use["opens"] for use in self.json("status", server.address)["use"]) > opens)
        return load


class Rights(Teams):
    def test_a_token_sees_and_does_only_what_it_may(self):
        server = self.serve_config()
        self.assertEqual(self.seen_by(server, "team"), {"model": "read", "scratch": "read_write"})
        for transport in TRANSPORTS:
            as_team = ["--token-file", "team", "--transport", transport]
            self.assertEqual(self.longarm("read", server / "model", *as_team), b"weights")
            self.assertNotIn("private", self.refused(["read", server / "absent", *as_team], "'model'"))
            self.assertNotIn(b"private", self.longarm("status", server.address, *as_team))
            self.refused(["call", server.address, "other", *as_team], "'team'")
        self.refused(["read", server / "private", "--token-file", "team"], "'private'")
        self.eventually(lambda: "'private'" in server.log())
        self.assertRegex(server.log(), r"warning: .*127\.0\.0\.1:\d+.*'team'.*'private'")

    def test_status_and_metrics_count_by_token_and_region(self):
        server = self.serve_config("--metrics", "127.0.0.1:0")
        as_team = ["--token-file", "team", "--transport", "tcp"]
        self.longarm("read", server / "model", *as_team)
        self.longarm("write", server / "scratch", *as_team, input=b"123")
        self.longarm("call", server.address, "echo", *as_team, input=b"12345")
        self.refused(["call", server.address, "other", *as_team])
        samples = samples_of(self, server)
        for name, value in {'region_read_bytes_total{token="team",region="model"}': 7,
                            'region_written_bytes_total{token="team",region="scratch"}': 3,
                            'region_operations_total{token="team",region="model",operation="open"}': 1,
                            'token_call_input_bytes_total{token="team"}': 5,
                            'token_requests_refused_total{token="team"}': 1,
                            'token_calls_total{token=""}': 0}.items():
            self.assertEqual(samples["longarm_" + name], value, name)
        self.assertRegex(self.longarm("status", server.address).decode(), r"\nmodel +team +1 +0 +7 B +0 B\n")

    def test_a_flood_of_refusals_is_not_a_flood_in_the_log(self):
        server = self.serve_config()
        for _ in range(40):
            self.refused(["call", server.address, "other", "--token-file", "team"])
        self.assertIn(server.log().count("'other'"), range(1, 40))


class Reloading(Teams):
    def test_tokens_rights_regions_and_the_log_level_change_together(self):
        server = self.serve_config()
        self.longarm("write", server / "scratch", input=b"kept")
        self.file("longarm.toml", 'log_level = "debug"\n' + CONFIG.replace('private = "2KiB"', 'added = "3KiB"')
                  + '[tokens.guest]\nfiles = "guest"\nread = "added"\n')
        self.edit('write = ["scratch"]', "")
        self.assertEqual(self.reload(server), "2 regions changed, 0 sources failed")
        self.assertEqual(list(self.seen_by(server, "admin")), ["added", "model", "scratch"])
        self.assertEqual(self.seen_by(server, "team"), {"model": "read"})
        self.assertEqual(self.seen_by(server, "guest"), {"added": "read"})
        self.assertEqual(self.longarm("read", server / "scratch", "--length", 4), b"kept")
        self.eventually(lambda: " debug: " in server.log())

    def test_a_withdrawn_token_is_cut_off_and_the_others_go_on(self):
        self.file("team.next", "the next secret")
        server = self.serve_config()
        gone = self.start_load(server, "read", "scratch", "team")
        staying = [self.start_load(server, "read", "scratch", token) for token in ("team.next", "admin")]
        (self.folder / "team").rename(self.folder / "withdrawn")
        self.reload(server)
        self.assertEqual(gone.wait(60), 1)
        self.refused(["ls", server.address, "--token-file", "withdrawn"], "token")
        self.assertEqual([load.poll() for load in staying], [None, None])

    def test_the_servers_own_token_file_is_read_again_but_a_pipe_is_not(self):
        server = self.serve("r=1K", "--token-file", self.file("own", "first"))
        self.file("own", "the secret of admin")
        self.reload(server)
        self.assertEqual(list(self.regions(server)), ["r"])
        piped = self.serve("r=1K", prefix=["bash", "-c", 'exec "$@" --token-file <(cat admin)', "-"])
        self.assertEqual(self.reload(piped), "0 regions changed, 0 sources failed")
        self.assertEqual(list(self.regions(piped)), ["r"])

    def test_users_of_a_region_that_goes_or_turns_read_only_are_cut_off(self):
        self.file("model.bin", bytes(1024))
        for transport in TRANSPORTS:
            self.file("longarm.toml", CONFIG.replace('"model.bin"', '{ file = "model.bin", writable = true }'))
            server = self.serve_config()
            loads = [self.start_load(server, "write", name, "admin", transport) for name in ("model", "private")]
            self.file("longarm.toml", CONFIG.replace('private = "2KiB"', ""))
            self.reload(server)
            self.assertEqual([load.wait(60) for load in loads], [1, 1])
            self.assertEqual(self.seen_by(server, "admin"), {"model": "read", "scratch": "read_write"})

    def test_a_mistake_is_logged_with_its_line_and_changes_nothing(self):
        server = self.serve_config()
        before = self.regions(server)
        good = CONFIG.replace('read = ["model"]', 'read = ["*"]').replace('"2KiB"', '"4KiB"')
        for mistake, mention in {
            good + "reed = []": "line 13: 'reed': no such key (did you mean 'read'?)",
            good + "[regions": "line 13: this is not TOML",
            good.replace('"1KiB"', '"absent.bin"'): "line 5: 'scratch': cannot read 'absent.bin'",
            good + '[tokens.twin]\nfiles = "team"': "line 13: 'twin': it has a secret of token 'team'",
            good + '[tokens.lost]\nfiles = "absent"': "line 13: 'lost': cannot read token file 'absent'",
        }.items():
            self.file("longarm.toml", mistake)
            self.assertIn(mention, self.reload(server))
            self.assertIn("error: not reloaded: ", server.log().splitlines()[-1])
            self.assertEqual(self.regions(server), before)
            self.assertEqual(list(self.seen_by(server, "team")), ["model", "scratch"])

    def test_the_last_token_is_not_taken_away(self):
        without = {name: value for name, value in self.env.items() if name != "LONGARM_TOKEN_FILE"}
        server = self.serve("--config", "longarm.toml", env=without)
        self.file("longarm.toml", "")
        self.assertIn("no token left", self.reload(server))
        self.refused(["ls", server.address], "token", env=without)

    def test_keys_that_need_a_restart_are_named_and_the_rest_applies(self):
        server = self.serve_config("--threads", 1)
        self.file("longarm.toml", f'max-clients = 9\nthreads = 3\n{CONFIG}[stores]\nkv = "1MiB"\n')
        self.edit('read = ["model"]', "")
        self.reload(server)
        self.assertIn("a restart is needed for the changes to 'max_clients', 'stores.kv'\n", server.log())
        self.assertEqual(list(self.seen_by(server, "team")), ["scratch"])


class Checking(Teams):
    CHECK = ["serve", "--config", "longarm.toml", "--check"]

    def test_it_passes_beside_the_running_server(self):
        server = self.serve_config()
        self.assertEqual(self.json(*self.CHECK, "--listen", server.address, "copy=@absent/r"),
                         {"ok": True, "regions": 3, "copies": 1, "stores": 0, "buckets": 0, "tokens": 2})
        self.assertEqual(self.longarm(*self.CHECK), b"no mistakes: 3 regions, 0 stores, 2 tokens\n")

    def test_it_warns_of_patterns_that_match_nothing(self):
        self.edit('["model"]', '["modle", "model", "mod*", "scratch/*", "kv"]')
        warnings = self.execute(LONGARM, *self.CHECK, "--store", "kv=1M").stderr.decode()
        self.assertEqual(re.findall(r"line 8: 'team': '(.*)' matches nothing", warnings), ["modle", "scratch/*"])

    def test_the_tables_are_read_as_people_type_them(self):
        self.file("longarm.toml", '\ufeff[Tokens.Team]\r\nFiles = " team "\r\nREAD = [" a ", "b/"]\r\n[REGIONS.a]\r\n'
                  'File = "model.bin"\r\nWritable = "True"\r\nsave-every = 90\r\n[REGIONS."b/c"]\r\nfile = "team"')
        self.assertEqual(self.seen_by(self.serve_config(), "team"), {"a": "read", "b/c": "read"})

    def test_a_region_may_have_the_name_of_an_option_that_came_after_the_first_release(self):
        self.file("longarm.toml", '[regions]\nmap = "model.bin"\ncrc = 4\ntokens = "1K"\n')
        self.assertEqual(list(self.regions(self.serve_config())), ["crc", "map", "tokens"])

    def test_each_mistake_is_named_with_its_line(self):
        token = '[tokens.a]\nfiles = "team"\n'
        for text, mention in {
            "max_client = 3": "line 1: 'max_client': no such key (did you mean 'max_clients'?)",
            'tokens = "team"': "[tokens.NAME]",
            '[tokens]\na = "team"': "line 2: 'a': a token is a table",
            '[tokens."a b"]\nfiles = "team"': "letters, digits",
            '[tokens.a]\nread = "x"': 'add files = ["a.token"]',
            token + "read = true": "line 3: 'read': it takes names",
            token + 'read = "x,y"': "write a list",
            token + 'read = ["*/x"]': "before its end",
            token + 'write = [""]': "empty",
            token + "threads = 2": "line 3: 'threads': this option is in a table",
            token + "old_clients_port = 7472": "'old_clients_port': this key is no longer used; delete this line",
            '[regions]\nmodel.bin = "model.bin"': "in quotes",
            '[regions]\na = { writable = true }': "it has no file",
            '[regions.a]\nfile = "team"\nwriteable = true': "3: 'writeable': no such key (did you mean 'writable'?)",
            '[regions]\na = { file = "team", writable = "yes" }': "neither true nor false",
            '[regions]\na = { file = "team", map = true, writable = true }': "read-only",
            '[regions]\na = { file = "team", save_every = "1s" }': "add writable = true",
            '[regions]\na = { file = "team", writable = true, save_every = 0 }': "not a duration",
            '[regions]\na = { file = "team", size = 5 }': "add save_every",
            '[regions]\na = { file = ".", writable = true, save_every = 1 }': "a plain file",
            '[regions]\na = { file = "team", writable = true, save_every = 1, size = 5 }': "has 19 bytes",
            '[regions]\na = { file = "team", writable = true, save_every = 1 }\n'
            'b = { file = "./team", writable = true, save_every = 1 }': "line 3: 'b': region 'a' is saved to the same",
        }.items():
            with self.subTest(text):
                self.file("longarm.toml", text)
                self.refused(self.CHECK, mention, status=2)


class Watching(Case):
    def test_status_is_shown_again_with_rates_and_outlasts_the_server(self):
        server = self.serve("r=1K")
        watch = self.start(LONGARM, "status", server.address, "--watch", "--no-wait")
        lines = iter(watch.stdout.readline, b"")
        self.assertRegex(next(line for line in lines if line.startswith(b"now:")), rb"^now: \d+ calls/s, ")
        server.process.send_signal(signal.SIGTERM)
        self.assertEqual(server.process.wait(60), 0)
        next(line for line in lines if b"refused" in line and b"when full" not in line)
        self.serve("later=1K", listen=("--listen", server.address))
        next(line for line in lines if line.startswith(b"later "))

    def test_with_json_a_failure_is_json_too(self):
        server = self.serve("r=1K")
        self.refused(["ls", server / "absent", "--json"], "'absent'")
        result = self.execute(LONGARM, "write", server / "absent", "--json")
        self.assertRegex(result.stdout, rb'^{"error":{"code":2,"kind":"not found","message":".*"}}\n$')


if __name__ == "__main__":
    unittest.main()
