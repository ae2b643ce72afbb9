"""Buildah builds packaging/Dockerfile, on a Debian that is made here, since no image is pulled.

The stage that compiles would take minutes. This build's packages stand in for its result.
"""
import os
import pathlib
import re

from harness import BUILD, MIB, SOURCE, noise
from site_case import VERSION, SiteCase, guide_block, main_in_namespaces

DOCKERFILE = SOURCE / "packaging/Dockerfile"
IPC_LOCK = 1 << 14


class Image(SiteCase):
    def setUp(self):
        super().setUp()
        self.need("buildah", "mmdebstrap", "helm")
        self.need_isolation("building an image needs root")
        self.succeeds("mount", "-t", "tmpfs", "none", self.folder)
        self.addCleanup(self.succeeds, "umount", "--lazy", self.folder, cwd="/")
        self.env.update(BUILDAH_ISOLATION="chroot", TMPDIR=str(self.folder))

    def buildah(self, *words):
        return self.succeeds("buildah", "--root", self.folder / "images", "--runroot", self.folder / "run",
                             "--storage-driver=overlay", *words, timeout=300).decode().strip()

    def make_base(self):
        """From this host's sources of packages."""
        sources = self.succeeds("apt-get", "indextargets", "--format=deb $(REPO_URI) $(RELEASE) main",
                                "Origin: Debian", "Created-By: Packages", "Component: main").decode()
        container = self.buildah("from", "scratch")
        self.succeeds("mmdebstrap", "--quiet", "--variant=apt", "--mode=root", "bookworm",
                      self.buildah("mount", container), *set(sources.splitlines()), timeout=300)
        self.buildah("commit", "--quiet", container, "base")

    def in_container(self, root, container, user):
        """A prefix that gives a command what a runtime gives this container of the chart."""
        added = "".join(f",+{name.lower()}" for name in container["securityContext"]["capabilities"].get("add", []))
        return ["unshare", "--net", "--mount", "sh", "-ec",
                'ip link set lo up; mount -t proc none "$0/proc"; mount --rbind /dev "$0/dev"; exec chroot "$0" "$@"',
                root, "prlimit", "--memlock=65536", "setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups",
                "--no-new-privs", f"--bounding-set=-all{added}"]

    def test_the_context_has_all_that_the_build_needs(self):
        recipe = self.file("Dockerfile", "FROM scratch\nCOPY . /\n")
        self.buildah("build", "--quiet", "--file", recipe, "--output", self.folder / "context", SOURCE)
        self.assertFalse({".git", "build", "tests"} & set(os.listdir(self.folder / "context")))
        for pattern, target in re.findall(r"^COPY (\S+) (\w+/)$", DOCKERFILE.read_text(), re.M):
            for path in (self.folder / "context").glob(pattern):
                self.file(f"early/{target}{path.name}", path.read_bytes())
        packages = self.succeeds("bash", "-ec", 'source early/scripts/packages.sh; echo "${build_packages[@]}"')
        self.assertIn(b"cmake", packages.split())
        configure = re.search(r"^RUN (cmake --preset .*?) &&", DOCKERFILE.read_text(), re.M)[1]
        self.succeeds(*configure.split(), cwd=self.folder / "context")
        script = "".join(path.read_text() for path in (self.folder / "context/build").rglob("cmake_install.cmake"))
        for installed in re.findall(rf'"({self.folder}/context/(?!build/)[^"]+)"', script):
            self.assertTrue(os.path.exists(installed), installed)

    def test_the_image_runs_the_charts_servers(self):
        self.make_base()
        self.succeeds("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", "debs",
                      "-D", "CPACK_COMPONENTS_ALL=command")
        *words, _ = guide_block("console", "docker build").splitlines()[0].split()[2:]
        self.buildah(*(SOURCE / word if word.endswith("Dockerfile") else word for word in words), "--pull-never",
                     "--build-arg=BASE=localhost/base", "--build-context=packages=debs", SOURCE)
        image = self.buildah("from", "--pull-never", words[-1])
        self.assertEqual(self.buildah("run", image, "longarm", "--version").split()[-1], VERSION)
        root = pathlib.Path(self.buildah("mount", image))
        for library in ("libibverbs.so.1", "librdmacm.so.1", "libmlx5.so.1"):
            self.assertTrue(list(root.glob(f"usr/lib/*/{library}")), library)
        (root / "srv/model.bin").write_bytes(noise(MIB))

        for rdma in (False, True):
            pod = self.render({"rdma": {"enabled": rdma}})["Deployment", "longarm-store"]["spec"]["template"]["spec"]
            user, [container] = pod["securityContext"]["runAsUser"], pod["containers"]
            self.assertEqual(self.buildah("run", image, "id", "-u"), str(user))
            server = self.start(*self.in_container(root, container, user), *container["command"], "w=/srv/model.bin")
            self.assertTrue(any(b"listening" in line for line in server.stdout))
            status = pathlib.Path(f"/proc/{server.pid}/status").read_text()
            self.assertEqual(int(re.search(r"CapEff:\s*(\w+)", status)[1], 16), IPC_LOCK * rdma)
            read = self.succeeds("nsenter", f"--target={server.pid}", "--net", "--mount", "--root", f"--setuid={user}",
                                 "longarm", "read", "127.0.0.1/w", "--transport=local")
            self.assertTrue(read == noise(MIB))


if __name__ == "__main__":
    main_in_namespaces(as_real_root=True, with_own_network=False)
