"""Installs a wheel in a clean environment outside the checkout, and uses it. Usage: check_wheel.py WHEEL PYTHON

It runs in a mount namespace where rdma-core, and every library that the wheel carries, is hidden from it.
"""

import pathlib
import re
import subprocess
import sys
import tempfile
import zipfile

PROGRAM = """
import importlib.metadata, json, pathlib, subprocess, sys
import longarm

assert longarm.__version__ == importlib.metadata.version("longarm")
assert not {"numpy", "torch", "fsspec"} & set(sys.modules)
pathlib.Path("model.bin").write_bytes(b"weights" * 1000)
command = [pathlib.Path(sys.executable).with_name("longarm"), "serve", "w=model.bin", "--listen=127.0.0.1:0", "--json"]
with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
    try:
        address = json.loads(server.stdout.readline())["addresses"][0]
        for transport in ("local", "tcp"):
            assert longarm.open(f"{address}/w", transport=transport).read() == b"weights" * 1000
        info = longarm.connect(address).info
        assert info.transport == "tcp" and "use the tcp transport" in info.fallback_reason, info
        import fsspec
        with fsspec.open(f"longarm://{address}/w") as file:
            assert file.read(7) == b"weights"
    finally:
        server.terminate()
assert server.returncode == 0
"""


def main(wheel, python):
    files = zipfile.ZipFile(wheel).namelist()
    assert {"longarm/py.typed", "longarm/_native/__init__.pyi"} <= set(files), files
    carried = {match[1] for file in files if (match := re.match(r"longarm\.libs/(.*)-[0-9a-f]{8}\.so", file))}
    assert "libsodium" in carried and not {"libibverbs", "librdmacm"} & carried, carried
    # Python's own modules may need the host's OpenSSL.
    names = (carried | {"libibverbs", "librdmacm"}) - {"libssl", "libcrypto"}
    hidden = {path.resolve() for name in names for path in pathlib.Path("/usr/lib").glob(f"*/{name}.so.*")}
    hide = "".join(f"mount --bind /dev/null {path}; " for path in hidden)
    with tempfile.TemporaryDirectory() as folder:
        clean = {"PATH": "/usr/bin:/bin", "HOME": folder}
        subprocess.run([python, "-m", "venv", f"{folder}/env"], check=True)
        subprocess.run([f"{folder}/env/bin/pip", "install", "--quiet", f"{wheel}[fsspec]"], check=True)
        run = ["unshare", "--map-root-user", "--mount", "sh", "-ec", hide + 'exec env/bin/python -c "$0"', PROGRAM]
        subprocess.run(run, cwd=folder, env=clean, check=True, timeout=120)
    print("the wheel works without rdma-core, and carries", ", ".join(sorted(carried)))


if __name__ == "__main__":
    main(*sys.argv[1:])
