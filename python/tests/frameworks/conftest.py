"""These tests need an environment and a network of their own. `scripts/python vllm` gives them both."""

import importlib.util
import os
import socket

import pytest
from environment import SETTINGS, add_plug_ins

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
    require("vllm")
    add_plug_ins(tmp_path_factory.mktemp("site"))
