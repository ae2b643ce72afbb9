"""Checks a wheel, and uses it in a root that holds only glibc 2.28, and then a Python too.

Usage: build/wheel/tools/bin/python check_wheel.py WHEEL ENVIRONMENT

That interpreter's environment has auditwheel and glibc 2.28. ENVIRONMENT is the absolute path of a conda
environment with Python and pip, into which the wheel is installed.
"""

import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile

TOOLS = pathlib.Path(sys.prefix)
CARRIED = {"libcrypto": "openssl", "libisal": "isa-l", "libsodium": "libsodium", "libssl": "openssl",
           "libxxhash": "xxhash"}
COMPILED_IN = {"cli11", "cpp-httplib", "fmt", "libstdc++", "nanobind", "nlohmann_json", "rdma-core", "robin_map",
               "spdlog", "tomlplusplus"}
DATA = b"weights" * 100_000

PROGRAM = """
import asyncio, importlib.metadata, json, pathlib, re, subprocess, sys

def libraries():
    return set(re.findall(r"/\\S+\\.so\\b\\S*", pathlib.Path("/proc/self/maps").read_text()))

before = libraries()  # With those that asyncio loads, among them the interpreter's own OpenSSL.
import longarm
allowed = r".*/site-packages/longarm|/lib64/|.*/lib-dynload/|.*/libgcc_s\\."
assert not [path for path in libraries() - before if not re.match(allowed, path)], libraries() - before

assert longarm.__version__ == importlib.metadata.version("longarm")
assert not {"numpy", "torch", "fsspec"} & set(sys.modules)
data = pathlib.Path("model.bin").read_bytes()
command = pathlib.Path(sys.executable).with_name("longarm")

with longarm.Server(listen="127.0.0.1:0") as server:
    server.publish("w", data)
    assert subprocess.check_output([command, "read", f"{server.addresses[0]}/w"]) == data

serve = [command, "serve", "w=model.bin", "--listen=127.0.0.1:0", "--json"]
with subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
    try:
        address = json.loads(server.stdout.readline())["addresses"][0]
        for transport in ("local", "tcp"):
            assert longarm.open(f"{address}/w", transport=transport).read() == data
        info = longarm.connect(address).info
        assert info.transport == "tcp" and info.encrypted, info
        import fsspec
        with fsspec.open(f"longarm://{address}/w") as file:
            assert file.read(7) == b"weights"
    finally:
        server.terminate()
assert server.returncode == 0
"""


def check_contents(wheel: str) -> None:
    assert wheel.endswith("-cp312-abi3-manylinux_2_28_x86_64.whl"), wheel
    report = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel], text=True)
    oldest = re.search(r'platform tag: "manylinux_2_(\d+)_', " ".join(report.split()))
    assert oldest and int(oldest[1]) <= 28, report

    archive = zipfile.ZipFile(wheel)
    files = archive.namelist()
    assert {"longarm/py.typed", "longarm/_native/__init__.pyi", "longarm/_native.abi3.so"} <= set(files), files
    carried = {match[1]: file for file in files if (match := re.match(r"longarm\.libs/(.*)-[0-9a-f]{8}\.so", file))}
    assert carried.keys() == CARRIED.keys(), carried
    licensed = {match[1] for file in files if (match := re.search(r"\.dist-info/licenses/([^/]+)/.", file))}
    assert licensed == COMPILED_IN | set(CARRIED.values()), licensed

    crypto = archive.read(carried["libcrypto"])
    assert b'OPENSSLDIR: "/etc/longarm/ssl"' in crypto, "OpenSSL would load settings from the folder of the build"
    print("the wheel carries", re.findall(rb"OpenSSL \d[\d.]+", crypto)[0].decode())


def inside(root: pathlib.Path, *command: str) -> list[str]:
    """The command line that runs a command in that root."""
    enter = 'mount --rbind /dev "$0/dev"; mount --rbind /proc "$0/proc"; exec /usr/sbin/chroot "$0" "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", enter, str(root), *command]


def check_use(wheel: str, python: str, root: pathlib.Path) -> None:
    for name in ("dev", "proc", "tmp"):
        (root / name).mkdir()
    shutil.copytree(TOOLS / "x86_64-conda-linux-gnu/sysroot/lib64", root / "lib64", symlinks=True)
    shutil.copy(TOOLS / "lib/libgcc_s.so.1", root / "lib64")  # Every glibc package depends on it.
    (root / "model.bin").write_bytes(DATA)
    zipfile.ZipFile(wheel).extractall(root / "wheel")
    (root / "wheel/longarm.scripts/longarm").chmod(0o755)
    env = {"PATH": os.defpath, "LONGARM_TOKEN_FILE": "/token", "LONGARM_ENCRYPT": "always"}

    def run(*command: str) -> bytes:
        return subprocess.check_output(inside(root, *command), env=env, timeout=120)

    longarm = "/wheel/longarm.scripts/longarm"
    run(longarm, "token", "-o", "/token")
    serve = inside(root, longarm, "serve", "w=model.bin", "--listen=127.0.0.1:0", "--json")
    with subprocess.Popen(serve, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            address = json.loads(server.stdout.readline())["addresses"][0]
            for transport in ("local", "tcp"):
                assert run(longarm, "read", f"{address}/w", "--transport", transport) == DATA
        finally:
            server.terminate()
    assert server.returncode == 0

    interpreter = f"{python}/bin/python"
    subprocess.run([interpreter, "-m", "pip", "install", "--quiet", f"{wheel}[fsspec]"], check=True)
    shutil.copytree(python, f"{root}{python}", symlinks=True)
    run(interpreter, "-c", PROGRAM)
    print("it works on glibc 2.28, alone and with", run(interpreter, "--version").decode().strip())


def main(wheel: str, python: str) -> None:
    check_contents(wheel)
    with tempfile.TemporaryDirectory() as root:
        check_use(wheel, python, pathlib.Path(root))


if __name__ == "__main__":
    main(*sys.argv[1:])
