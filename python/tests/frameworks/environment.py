"""How the tests and bench/first_token run the frameworks: on a CPU, offline, and with no reports of usage."""

import os
import pathlib
import sys
import tomllib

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


def add_plug_ins(site):
    """Puts into that folder the entry points that installing the package would give, and that of the kernels."""
    project = tomllib.loads((HERE.parents[2] / "pyproject.toml").read_text())["project"]
    entries = project["entry-points"]["vllm.general_plugins"] | {"cpu_kernels": "cpu_kernels:install"}
    (info := site / "plug_ins-0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plug_ins\nVersion: 0\n")
    lines = ["[vllm.general_plugins]", *(f"{name} = {target}" for name, target in sorted(entries.items()))]
    (info / "entry_points.txt").write_text("\n".join(lines))
    sys.path.append(str(site))
    os.environ["PYTHONPATH"] = os.pathsep.join([os.environ.get("PYTHONPATH", str(site)), str(site), str(HERE)])
    os.environ["VLLM_CACHE_ROOT"] = os.environ["VLLM_ASSETS_CACHE"] = str(site / "cache")
