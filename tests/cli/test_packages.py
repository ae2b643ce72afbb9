"""Each way to get Longarm gives a working one, outside the checkout."""
import os
import pathlib
import re
import shutil
import unittest

from harness import BUILD, SOURCE, Case, noise

PROGRAM = """
#include <iostream>
#include <longarm/longarm.hpp>
int main() {
  longarm::Server server({.listen = {"127.0.0.1:0"}});
  server.publish("weights", longarm::Region::load("model.bin"));
  server.start();
  auto weights = longarm::open(server.addresses().at(0) + "/weights");
  std::string bytes(weights.size(), '\\0');
  weights.async_read(0, bytes).wait();
  try {
    weights.read(1, bytes);
  } catch (const longarm::Error&) {
    std::cout << bytes;
  }
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(user CXX)
{}
add_executable(user user.cpp)
target_link_libraries(user PRIVATE longarm::longarm)
"""
BEFORE_LINUX_5_1 = """
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>
int fcntl(int file, int command, long argument) {
  if (command != 1033 || !(argument & 0x10)) return syscall(SYS_fcntl, file, command, argument);
  errno = EINVAL; /* F_ADD_SEALS doesn't know F_SEAL_FUTURE_WRITE. */
  return -1;
}
"""
DATA = noise(100_000)


class Packages(Case):
    def setUp(self):
        super().setUp()
        self.file("model.bin", DATA)
        self.file("user.cpp", PROGRAM)

    def build_and_run_project(self, getting_longarm, *options):
        self.file("CMakeLists.txt", PROJECT.format(getting_longarm))
        self.succeeds("cmake", "-B", "build", "-G", "Ninja", *options)
        self.succeeds("cmake", "--build", "build", "-j", 2, timeout=800)
        self.assertTrue(self.succeeds("build/user") == DATA)

    def test_a_build_names_all_that_is_missing_and_the_lines_that_install_it(self):
        hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("nlohmann_json", "CLI11")]
        result = self.execute("cmake", "-S", SOURCE, "-B", "build", "-G", "Ninja", *hidden,
                              env={**self.env, "PKG_CONFIG_LIBDIR": str(self.folder)})
        self.assertEqual((result.returncode, result.stderr.count(b"CMake Error")), (1, 1), result.stderr)
        said = [line.strip() for line in result.stderr.decode().splitlines()]
        self.assertIn("Longarm's build can't find: nlohmann_json, CLI11, libsodium, libisal, libxxhash, libssl, "
                      "libcrypto, libibverbs, librdmacm, cpp-httplib", said)
        manual = re.sub(r"\\\n +", "", (SOURCE / "docs/guides/installing.md").read_text())
        for line in (SOURCE / "packaging/dependencies.txt").read_text().splitlines():
            self.assertIn(line, said)
            self.assertIn(f"$ {line.split(': ')[1]}\n", manual)

    def test_on_a_kernel_as_old_as_rocky_8s_read_only_memory_is_shared_and_stays_read_only(self):
        self.succeeds("cc", "-shared", "-fPIC", "-o", "old.so", self.file("old.c", BEFORE_LINUX_5_1))
        server = self.serve("w=model.bin", env={**self.env, "LD_PRELOAD": str(self.folder / "old.so")})
        self.assertTrue(self.longarm("read", server / "w", "--transport", "local") == DATA)
        # These are the descriptors that clients get. A link's mode says how its file was opened.
        links = pathlib.Path(f"/proc/{server.process.pid}/fd").iterdir()
        shared = [link for link in links if os.path.realpath(link).startswith("/memfd:longarm")]
        self.assertEqual([link.lstat().st_mode & 0o600 for link in shared], [0o400, 0o400])

    def test_the_library_exports_only_the_public_interface(self):
        symbols = self.succeeds("nm", "-DC", "--defined-only", "--format=just-symbols", BUILD / "src/liblongarm.so")
        self.assertIn(b"longarm::Server::start()", symbols)
        public = set(re.findall(r"\w+", "".join(path.read_text() for path in (SOURCE / "include").rglob("*.h*"))))
        for symbol in symbols.decode().splitlines():
            name = re.sub(r"\[abi:\w+\]|\(.*|^\w+( name)? for ", "", symbol)
            self.assertTrue(name.startswith(("longarm::", "longarm_")), symbol)
            self.assertLessEqual(set(re.findall(r"\w+", re.sub("<.*>", "", name))), public, symbol)

    def test_an_installed_tree_serves_cmake_wherever_it_is_moved(self):
        self.succeeds("cmake", "--install", BUILD, "--prefix", self.folder / "first")
        prefix = (self.folder / "first").rename(self.folder / "moved")
        self.succeeds(prefix / "bin/longarm", "--version")
        self.build_and_run_project("find_package(longarm 0.1 REQUIRED)", f"-DCMAKE_PREFIX_PATH={prefix}")

    def test_the_debs_install_and_do_the_main_job(self):
        self.succeeds("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", "debs", timeout=300)
        debs = sorted((self.folder / "debs").glob("*.deb"))
        self.assertEqual([deb.name.split("_")[0] for deb in debs], ["liblongarm-dev", "liblongarm0.3", "longarm"])
        self.succeeds("apt-get", "--simulate", "--no-install-recommends", "install", *debs)
        for deb in debs:
            self.succeeds("dpkg-deb", "-x", deb, "root")
        self.assertIn(b"libibverbs1", self.succeeds("dpkg-deb", "-f", debs[2], "Depends", "Recommends"))
        usr = self.folder / "root/usr"
        for file in ("share/man/man1/longarm.1", "share/bash-completion/completions/longarm",
                     "share/doc/longarm/reference/command.md", "share/longarm/longarm.toml"):
            self.assertTrue((usr / file).is_file(), file)

        demo = self.succeeds(SOURCE / "scripts/demo", "model.bin", env={**self.env, "LONGARM": f"{usr}/bin/longarm"})
        self.assertRegex(demo.decode(), r"(?s)transport local\nthe copy is identical.*by tcp.*operations/s")

        libraries = next(usr.rglob("liblongarm.so")).parent
        self.env.update(PKG_CONFIG_PATH=f"{libraries}/pkgconfig", LD_LIBRARY_PATH=str(libraries))
        self.succeeds("sh", "-c", "g++ -std=c++20 user.cpp $(pkg-config --cflags --libs longarm) -o user")
        self.assertTrue(self.succeeds("./user") == DATA)

        # systemd looks for the program on its own fixed path, which these files aren't on.
        unit = (usr / "lib/systemd/system/longarm.service").read_text()
        unit = self.file("longarm.service", unit.replace("ExecStart=", f"ExecStart={usr}/bin/"))
        result = self.execute("systemd-analyze", "verify", unit, env={**self.env, "MANPATH": f"{usr}/share/man"})
        self.assertEqual((result.returncode, result.stdout + result.stderr), (0, b""))
        self.succeeds("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)

    def test_a_project_pulls_it_in_by_fetch_content_with_no_test_library(self):
        origin = self.private / "origin"
        shutil.copytree(SOURCE, origin, ignore=lambda folder, _: ["build", ".git"] if folder == str(SOURCE) else [])
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
        for words in (["init", "-b", "main"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
            self.succeeds("git", "-C", origin, *words)
        self.build_and_run_project(
            f"include(FetchContent)\nFetchContent_Declare(longarm GIT_REPOSITORY file://{origin} GIT_TAG main)\n"
            "FetchContent_MakeAvailable(longarm)",
            "-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0", "-DCMAKE_CXX_COMPILER=clang++-16",
            "-DLONGARM_PCH=ON",
            *(f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("GTest", "rapidcheck", "CLI11")))


if __name__ == "__main__":
    unittest.main()
