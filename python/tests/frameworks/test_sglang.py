"""Importing SGLang changes torch and transformers for the whole process, so its tests run in another."""

import pathlib
import subprocess
import sys


def test_the_back_end_in_sglangs_factory_and_host_pools(require):
    require("sglang")
    subprocess.run([sys.executable, "-m", "pytest", "-q", pathlib.Path(__file__).with_name("in_sglang.py")], check=True)
