"""What the tests of deployment share: their tools, the guide's examples, and hosts on a private network."""
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest

from harness import SOURCE, Case

try:
    import yaml
except ImportError:
    yaml = None

CHART = SOURCE / "packaging/helm/longarm"
GUIDE = SOURCE / "docs/guides/deploying.md"
VERSION = re.search(r"project\(longarm VERSION (\S+)", (SOURCE / "CMakeLists.txt").read_text())[1]
ISOLATED = "DEPLOY_TEST_ISOLATED"
GATEWAY = "192.0.2.1"


def guide_block(language, containing):
    """The one block of the guide that has this text."""
    blocks = re.findall(rf"^```{language}\n(.*?)^```", GUIDE.read_text(), re.M | re.S)
    [block] = [block for block in blocks if containing in block]
    return block


def main_in_namespaces(as_real_root=False, with_own_network=True):
    """Runs the tests with a network, mounts and processes of their own, all of which end with them."""
    unshare = ["unshare", *([] if as_real_root else ["--map-root-user"]), *(["--net"] if with_own_network else []),
               "--mount", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc"]
    if ISOLATED not in os.environ and subprocess.run([*unshare, "true"], stderr=subprocess.DEVNULL).returncode == 0:
        os.environ[ISOLATED] = "1"
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        # The shell stays as the first process, to reap orphans.
        script = "ip link set lo up; " * with_own_network + '"$@"; exit'
        os.execvp("unshare", [*unshare, "sh", "-c", script, "-", sys.executable, "-B", *sys.argv])
    unittest.main()


class SiteCase(Case):
    def setUp(self):
        super().setUp()
        tools = [SOURCE / "build/conda-tools/bin", SOURCE / "build/tools/usr/bin", "/usr/sbin", "/sbin"]
        self.env = {name: value for name, value in self.env.items()
                    if not re.fullmatch(r"(HELM_|KUBE|SLURM_|SBATCH_|SRUN_).*|.*_proxy", name, re.I)}
        self.env.update(PATH=":".join([self.env["PATH"], *map(str, tools)]), HOME=str(self.private),
                        KUBECONFIG=str(self.private / "kubeconfig"))
        self.logs = {}

    def require(self, condition, lack):
        if not condition:
            self.assertNotEqual(os.environ.get("CI"), "true", lack)
            self.skipTest(lack)

    def need(self, *programs):
        self.require(yaml, "python3-yaml is missing; `scripts/test test` installs it")
        for program in programs:
            self.require(shutil.which(program, path=self.env["PATH"]),
                         f"{program} is missing; `scripts/test test` installs it")

    def daemon(self, name, *command, **options):
        """Its log is shown if a wait fails."""
        self.logs[name] = self.private / f"{name}.log"
        with open(self.logs[name], "ab") as log:
            return self.start(*command, stdout=log, stderr=log, **options)

    def log_tails(self):
        return "".join(f"\n== {name}\n{log.read_text()[-1500:]}" for name, log in self.logs.items())

    def eventually(self, condition):
        try:
            return super().eventually(condition)
        except AssertionError as error:
            raise AssertionError(f"{error}{self.log_tails()}") from None

    def values_file(self, values):
        with tempfile.NamedTemporaryFile("w", dir=self.private, delete=False) as file:
            json.dump(values, file)
        return file.name

    def render(self, *values, release="longarm"):
        """The chart's objects, by kind and name."""
        files = [f"--values={self.values_file(each)}" for each in ({"image": {"repository": "image"}}, *values)]
        text = self.succeeds("helm", "template", release, CHART, "--namespace=longarm", *files)
        return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}

    def need_isolation(self, lack="this host doesn't allow user namespaces"):
        self.require(ISOLATED in os.environ, lack)

    def make_network(self):
        """A switch, which this process is on too. Names resolve only once `name` has given them."""
        self.succeeds("mount", "-t", "tmpfs", "-o", "mode=755", "none", "/run")
        self.addCleanup(self.succeeds, "umount", "--lazy", "/run")
        self.hosts = self.private / "hosts"
        self.hosts.write_text("127.0.0.1 localhost\n")
        self.succeeds("mount", "--bind", self.hosts, "/etc/hosts")
        self.addCleanup(self.succeeds, "umount", "/etc/hosts")
        self.ip("link add switch type bridge", f"address add {GATEWAY}/24 dev switch", "link set switch up")
        self.addCleanup(self.ip, "link delete switch")
        self.addresses = {}

    def ip(self, *commands, inside=()):
        self.succeeds("ip", *inside, "-batch", "-", input="\n".join(commands).encode())

    def name(self, address, name):
        with open(self.hosts, "a") as hosts:
            print(address, name, file=hosts)

    def add_host(self, name):
        """Returns the prefix that runs a command on it, with mounts of its own."""
        number = len(self.addresses) + 2
        self.addresses[name] = f"192.0.2.{number}"
        self.ip(f"netns add {name}", f"link add port{number} type veth peer eth0 netns {name}",
                f"link set port{number} master switch up")
        self.addCleanup(self.ip, f"link delete port{number}")
        self.ip(f"address add {self.addresses[name]}/24 dev eth0", "link set eth0 up", "link set lo up",
                inside=("-netns", name))
        return ["nsenter", f"--net=/run/netns/{name}", "unshare", "--uts", "--mount",
                "sh", "-ec", 'hostname "$0"; exec "$@"', name]
