"""These tests need an environment and a network of their own. `scripts/python vllm` gives them both."""

import importlib.util
import os
import pathlib
import socket
import sys
import tomllib

import pytest

HERE = pathlib.Path(__file__).resolve().parent
SETTINGS = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": "127.0.0.1",
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_TARGET_DEVICE": "cpu",
}
os.environ.update(SETTINGS)


@pytest.fixture(scope="session")
def require():
    """Skips without a framework, or in CI, fails."""

    def require(framework):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        if importlib.util.find_spec(framework) is None:
            give_up(f"{framework} isn't installed; `scripts/python vllm` installs it where there is torch")
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            give_up(f"{framework} is run only with no network but loopback, as `scripts/python vllm` does")

    return require


@pytest.fixture(scope="session")
def plug_ins(require, tmp_path_factory):
    """The entry points that installing the package would give, and that of the kernels."""
    require("vllm")
    project = tomllib.loads((HERE.parents[2] / "pyproject.toml").read_text())["project"]
    entries = project["entry-points"]["vllm.general_plugins"] | {"cpu_kernels": "cpu_kernels:install"}
    site = tmp_path_factory.mktemp("site")
    (info := site / "plug_ins-0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plug_ins\nVersion: 0\n")
    lines = ["[vllm.general_plugins]", *(f"{name} = {target}" for name, target in sorted(entries.items()))]
    (info / "entry_points.txt").write_text("\n".join(lines))
    sys.path.append(str(site))
    os.environ["PYTHONPATH"] = os.pathsep.join([os.environ["PYTHONPATH"], str(site), str(HERE)])
    os.environ["VLLM_CACHE_ROOT"] = os.environ["VLLM_ASSETS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
