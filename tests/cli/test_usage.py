"""Help, wrong usage, tokens and the configuration file."""
import re
import stat
import subprocess
import unittest

from harness import LONGARM, SOURCE, Case, messages, noise

COMMANDS = ["serve", "ls", "read", "sync", "write", "call", "bench read", "bench write", "bench atomic", "bench call",
            "push", "rm", "put", "get", "bench get", "bench put", "status", "services", "tensors", "doctor", "token"]


class Help(Case):
    def help(self, command):
        return self.longarm(*command.split(), "--help").decode()

    def test_every_help_has_an_example_of_its_command(self):
        for command in ["", "bench", *COMMANDS]:
            self.assertRegex(self.help(command), rf"Examples:\n.*longarm {command}")

    def test_the_first_help_lists_the_commands(self):
        listed = re.findall(r"^  ([a-z]+)  ", self.help(""), re.M)
        self.assertEqual(set(listed), {command.split()[0] for command in COMMANDS})

    def test_the_man_page_and_the_manual_have_every_option(self):
        options = {option for command in COMMANDS for option in re.findall(r"--[a-z-]+", self.help(command))}
        self.assertGreater(len(options), 25)
        for page in ("packaging/longarm.1", "docs/reference/command.md"):
            text = (SOURCE / page).read_text().replace("\\-", "-")
            self.assertEqual(options - set(re.findall(r"--[a-z-]+", text)), set(), page)

    def test_the_man_page_has_no_mistakes_of_markup(self):
        result = self.execute("man", "--warnings", "-l", SOURCE / "packaging/longarm.1")
        self.assertEqual((result.returncode, result.stderr), (0, b""))

    def test_completion_offers_commands_options_and_values(self):
        script = ('source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1));'
                  '_longarm "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"')
        for typed, offered in {"se": "serve services", "bench a": "atomic", "serve --max-c": "--max-clients",
                               "read --ou": "--output", "ls --transport t": "tcp", "bench call --one-w": "--one-way",
                               "sy": "sync", "sync --d": "--delete", "serve --ch": "--check", "status --w": "--watch",
                               "read x": ""}.items():
            words = self.succeeds("bash", "-c", script, "-", SOURCE / "packaging/longarm.bash", LONGARM, *typed.split())
            self.assertEqual(words.decode().strip(), offered, typed)

    def test_the_version_is_printed(self):
        self.assertRegex(self.longarm("--version").decode(), r"^longarm \d+\.\d+\.\d+\n$")


class WrongUsage(Case):
    def test_each_mistake_gets_one_line_and_status_2(self):
        for words, mention in {
            "": "a command is needed",
            "frobnicate": "unknown command 'frobnicate'",
            "stauts localhost": "(did you mean 'status'?)",
            "SERVE": "(did you mean 'serve'?)",
            "bench raed localhost/r": "(did you mean 'read'?)",
            "read localhost/r --ofset=3": "(did you mean '--offset'?)",
            "serve --writeable r": "(did you mean '--writable'?)",
            "ls --token": "(did you mean '--token-file'?)",
            "ls localhost --json --frobnicate": "unknown option '--frobnicate'; see",
            "sync localhost/r": "DIR",
            "serve r=1K --map r": "--map",
            "bench": "read, write, atomic, call, get or put",
            "ls": "ADDRESS",
            "ls localhost extra": "unexpected argument 'extra'",
            "ls localhost --colour": "unknown option '--colour'",
            "ls localhost:99999": "99999",
            "ls localhost --transport pigeon": "auto, local, rdma or tcp",
            "ls localhost --timeout soon": "--timeout: 'soon'",
            "ls localhost --timeout": "--timeout",
            "ls localhost --timeout 0": "from 1ms",
            "ls localhost --timeout 9223372036854775808ms": "to 9223372036854775807ms",
            "ls localhost --traffic-class 256": "from 0 to 255",
            "ls localhost --service-level 16": "from 0 to 15",
            "serve --ack-timeout 0": "from 1 to 31",
            "serve --token-file a --token-file b": "given twice, as 'a' and 'b'",
            "--token-file a ls localhost --token-file b": "given twice",
            "serve --config a --config b": "given twice",
            "ls localhost --limit max_foo=1": "max_qp_rd_atom",
            "ls localhost --limit max_qp": "NAME=VALUE",
            "read localhost": "ADDRESS/REGION",
            "read localhost/r --offset=-1": "not a size",
            "read localhost/r --length 99999999999999999999": "not a size",
            "read localhost/r --json": "-o FILE",
            "bench read localhost/r --batch 0": "from 1 to",
            "bench read localhost/r --batch 1000000 --clients 1000": "at most",
            "serve model.bin": "NAME=SOURCE",
            "serve r=": "no source",
            "serve =1K": "empty",
            "serve r=1K r=2K": "twice",
            "serve r=1K --writable s": "'s'",
            "serve r=@origin/r --writable r": "read-only",
            "serve r=@origin": "ADDRESS/REGION",
            "serve --threads many": "--threads",
            "serve --listen 0.0.0.0:0": "token",
        }.items():
            with self.subTest(words):
                self.refused(words.split(), mention, status=2)

    def test_an_option_that_replaces_an_earlier_one_says_so(self):
        region = self.serve("r=9") / "r"
        result = self.execute(LONGARM, "read", region, "--length", 1, "--length", 2, "--offset", 3, "--offset", 3,
                              "--limit", "max_qp=70", "--limit", "max_mr=80", "--limit", "MAX_QP=90")
        self.assertEqual((result.returncode, len(result.stdout), messages(result.stderr)),
                         (0, 2, ["longarm: --length is given twice: '2' replaces '1'",
                                 "longarm: --limit is given twice: 'MAX_QP=90' replaces 'max_qp=70'"]))

    def test_the_shortest_and_the_longest_durations_work(self):
        longest = ["--timeout", "9223372036854775807ms"]
        self.file("data", noise(2 << 20))
        self.serve("r=1K", "data=data", "--name", "origin", *longest)
        self.serve("copy=@origin/data", *longest)
        commands = [["ls", "@origin"], ["status", "@origin"], ["read", "@origin/data", "--wait"],
                    ["write", "@origin/r", "--wait"], ["call", "@origin", "echo"], ["services", "--wait-for", 1],
                    ["bench", "read", "@origin/r", "--seconds", "1ms"]]
        for words in commands:
            self.longarm(*words, *longest, "--transport", "tcp")
            result = self.execute(LONGARM, *words, "--timeout", "1ms", "--transport", "tcp")
            self.assertIn((result.returncode, b"timed out" in result.stderr), [(0, False), (1, True)], result.stderr)
        endless = self.start(LONGARM, "bench", "read", "@origin/r", "--seconds", longest[1])
        self.assertRaises(subprocess.TimeoutExpired, endless.wait, 1)

    def test_an_empty_token_file_name_does_not_mean_no_token(self):
        self.refused(["serve", "--token-file", ""], "--token-file", status=2)


class Tokens(Case):
    def test_tokens_are_long_and_never_the_same(self):
        first = self.longarm("token").decode()
        self.assertRegex(first, r"^[0-9a-f]{64}\n$")
        self.assertNotEqual(first.strip(), self.json("token")["token"])

    def test_a_token_file_is_private_and_never_overwritten(self):
        self.longarm("token", "-o", "token")
        self.assertEqual(stat.S_IMODE((self.folder / "token").stat().st_mode), 0o600)
        before = self.tree()
        self.refused(["token", "-o", "token"], "exists")
        self.assertEqual(self.tree(), before)

    def test_a_token_works_however_it_was_saved_and_is_never_logged(self):
        token = self.longarm("token").strip()
        server = self.serve("r=1K", "--token-file", self.file("token", token), "--log-level", "debug")
        for saved in (token + b"\r\n", b"\xef\xbb\xbf" + token + b"\n\n", b"  " + token + b" "):
            self.longarm("ls", server.address, "--token-file", self.file("copy", saved))
        status = self.longarm("status", server.address, env={**self.env, "LONGARM_TOKEN_FILE": "token"})
        self.assertNotIn(token.decode(), server.log() + str(server.report) + status.decode())

    def test_a_bad_token_file_is_named(self):
        self.refused(["ls", "localhost", "--token-file", "absent"], "'absent'", "No such file")
        self.refused(["ls", "localhost", "--token-file", self.file("empty", "\n")], "longarm token", status=2)


class Configuration(Case):
    def test_the_file_sets_options_and_its_paths_are_relative_to_it(self):
        self.file("etc/model.bin", noise(100))
        self.file("etc/token", "a-secret-that-is-long-enough")
        self.file("etc/a.toml", """
            listen = ["127.0.0.1:0"]
            token_file = "token"
            threads = 3
            max_clients = 7
            name = "origin"
            registry = "names"
            writable = ["weights"]
            traffic_class = 104
            service_level = 3
            ack_timeout = 18
            crc = true
            no_wait = true
            [regions]
            weights = "model.bin"
            "a.b" = "2 KiB"
            bytes = 4096
            [limits]
            max_qp = 100
        """)
        report = self.serve("--config", "etc/a.toml", listen=()).report
        self.assertEqual([report[key] for key in ("threads", "max_clients", "needs_token")], [3, 7, True])
        self.assertEqual([(region["name"], region["size"], region["access"]) for region in report["regions"]],
                         [("a.b", 2048, "read_write"), ("bytes", 4096, "read_write"), ("weights", 100, "read_write")])
        self.assertEqual(report["devices"][0]["queue_pairs"]["limit"], 100)
        self.longarm("ls", "@origin", "--registry", self.folder / "etc/names", "--token-file", "etc/token")

    def test_flags_override_the_file(self):
        self.file("a.toml", 'listen = "0.0.0.0:0"\nthreads = 3\nmax_clients = 7\n[regions]\na = 1\nb = 2\n')
        report = self.serve("--threads", "2", "--config", "a.toml", "b=5", "c=6").report
        self.assertEqual((report["threads"], report["max_clients"], len(report["addresses"])), (2, 7, 1))
        self.assertTrue(report["addresses"][0].startswith("127.0.0.1:"))
        self.assertEqual([region["size"] for region in report["regions"]], [1, 5, 6])

    def test_a_file_works_as_people_save_and_type_it(self):
        self.file("a.toml", '\ufeff# note\r\nMax-Clients = "7" \r\nTRANSPORT = " TCP "\r\n[Regions]\r\nr = "1.5k"')
        report = self.serve("--config", "a.toml").report
        self.assertEqual((report["max_clients"], report["offers_local"]), (7, False))
        self.assertEqual(report["regions"][0]["size"], 1536)

    def test_a_mistake_gives_its_line(self):
        for text, mentions in {
            "threads = 1\n\nmax_cleints = 5": ["line 3", "max_cleints", "max_clients"],
            "\nthreads = 'many'": ["line 2", "'many'"],
            "threads = [1, 2]": ["line 1", "one string"],
            "threads = 1\nname = origin": ["line 2", "TOML"],
            "allow_anyone = 'maybe'": ["line 1", "true"],
            "max_clients = 1\nmax-clients = 2": ["twice"],
            "regions = 'a=1K'": ["line 1", "[regions]"],
            "[regions]\nmodel.bin = '1K'": ["line 2", "quotes"],
            "[regions]\nr = '1K'\nthreads = 4": ["line 3", "above"],
            "[limits]\n\nmax_pq = 1": ["line 3", "max_qp"],
            "threads = 1".encode("utf-16"): ["UTF-8"],
        }.items():
            with self.subTest(text):
                self.refused(["serve", "--config", self.file("a.toml", text)], "a.toml", *mentions, status=2)

    def test_a_file_that_is_missing_or_endless_is_refused(self):
        self.refused(["serve", "--config", "absent.toml"], "absent.toml", "No such file")
        self.refused(["serve", "--config", "/dev/zero"], "16 MiB", status=2)

    def test_the_packaged_file_works(self):
        self.assertEqual(list(self.regions(self.serve("--config", SOURCE / "packaging/longarm.toml"))), ["scratch"])


if __name__ == "__main__":
    unittest.main()
