"""The examples in the manual and in --help work.

A ```cpp block is an excerpt of a file in examples/, which other tests build and run; `// ...` skips ahead.
A ```sh block is run by `bash -e` in namespaces of its own, where node1 is loopback, in a folder that holds
model.bin, checkpoint/, llama, token and inference.token.
"""
import re
import shutil
import tempfile
import unittest

from harness import BUILD, MIB, SOURCE, Case, noise
from test_usage import COMMANDS

PAGES = sorted([*SOURCE.glob("*.md"), *SOURCE.glob("*/README.md"), *SOURCE.glob("docs/**/*.md")])
HEADER = b'{"bias":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}}'
ONE_TENSOR = len(HEADER).to_bytes(8, "little") + HEADER + bytes(4)


def blocks(language):
    for page in PAGES:
        for match in re.finditer(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.M | re.S):
            yield f"{page.name}:{match.string.count(chr(10), 0, match.start()) + 1}", match[1]


def without_indentation(text):
    return "\n" + "".join(line.strip() + "\n" for line in text.splitlines() if line.strip())


def is_excerpt(block, source):
    for part in without_indentation(block).split("// ...\n"):
        before, found, source = source.partition("\n" + part.lstrip("\n"))
        if not found:
            return False
        source = "\n" + source
    return True


class Manual(Case):
    def run_script(self, script):
        self.need_namespaces()
        folder = tempfile.mkdtemp(dir=self.folder)
        files = {"model.bin": noise(MIB), "checkpoint/a": noise(999), "token": "f00d" * 16, "llama": ONE_TENSOR,
                 "inference.token": "beef" * 16}
        for name, contents in files.items():
            self.file(f"{folder}/{name}", contents)
        hosts = self.file("hosts", "127.0.0.1 localhost node1\n")
        self.env.update(PATH=f"{BUILD}/bin:{self.env['PATH']}:/usr/sbin", LONGARM_REGISTRY=f"{folder}/.registry")
        # When the first process of a PID namespace ends, so do the servers that it left running.
        self.succeeds("unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc",
                      "bash", "-e", "-o", "pipefail", "-c",
                      f"ip link set lo up; mount --bind {hosts} /etc/hosts\n{script}", cwd=folder)
        shutil.rmtree(folder)

    def test_code_is_taken_from_the_examples(self):
        sources = [without_indentation(path.read_text()) for path in (SOURCE / "examples").rglob("*.[ch]pp")]
        self.assertFalse(any(is_excerpt("int main() {\n// ...\nnot_there();\n", source) for source in sources))
        for place, block in blocks(r"c(?:pp|\+\+)"):
            with self.subTest(place):
                self.assertTrue(any(is_excerpt(block, source) for source in sources), block)

    def test_the_readme_has_a_whole_server_and_client_in_under_ten_lines_each(self):
        for name in ("01_server.cpp", "02_client.cpp"):
            program = (SOURCE / "examples" / name).read_text()
            self.assertLess(len(program.splitlines()), 10)
            self.assertIn(program, (SOURCE / "README.md").read_text())

    def test_shell_examples_run(self):
        for place, block in blocks("(?:sh|bash)"):
            with self.subTest(place):
                self.run_script(block)

    def test_configuration_examples_are_understood(self):
        for place, block in blocks("toml"):
            with self.subTest(place):
                self.run_script(f"cat >a.toml <<'END'\n{block}END\n"
                                "grep -m 1 listening <(longarm serve --config a.toml)")

    def test_links_lead_somewhere(self):
        for page in PAGES:
            for target in re.findall(r"\]\(([^):#]+)[)#]", re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())):
                with self.subTest(f"{page.name}: {target}"):
                    self.assertTrue((page.parent / target).exists())

    def test_help_examples_run(self):
        examples = [line.strip() for command in ["", "bench", *COMMANDS]
                    for line in self.longarm(*command.split(), "--help").decode().split("Examples:\n")[1].splitlines()
                    if line.startswith("  ")]
        clients = [line + " --seconds 50ms" * (" bench " in line) for line in examples if " serve " not in line]
        self.run_script("longarm serve weights=model.bin weights/a=checkpoint/a scratch=16M llama=./llama"
                        " --store kv=16M --bucket models=16M --name origin &\n"
                        + "\n".join(line + " >/dev/null" for line in clients))
        for line in set(examples) - set(clients):
            if " serve " in line:
                with self.subTest(line):
                    origin = "longarm serve weights=model.bin --listen node1:0 --token-file token --name origin &\n"
                    self.run_script(f"{origin}grep -m 1 listening <({line})")


if __name__ == "__main__":
    unittest.main()
