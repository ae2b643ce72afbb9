"""The Python examples of the README and the manual run, and its C is from the example."""

import os
import pathlib
import re
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[2]
# In place of the installed package's entry point.
PRELUDE = 'import fsspec; fsspec.register_implementation("longarm", "longarm._fsspec.LongarmFileSystem", True)\n'


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert found, f"{page} has no {language} example"
    return found


# test_weights_model.py and the tests in frameworks/ run the other three, and the README's first two, with real models.
PAGES = [
    str(page.relative_to(ROOT))
    for page in sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    if "```python" in page.read_text() and page.name not in ("checkpoints.md", "frameworks.md", "trainer.md")
]


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run_one_after_another(page, torch, tmp_path):
    (tmp_path / "model.bin").write_bytes(os.urandom(100_000))
    (tmp_path / "page.py").write_text(PRELUDE + "\n".join(blocks(page, "python")[2 if page == "README.md" else 0 :]))
    # With a network of its own, an example may use the default port.
    alone = ["unshare", "--map-root-user", "--net", "sh", "-ec", 'PATH=$PATH:/usr/sbin; ip link set lo up; exec "$@"']
    subprocess.run([*alone, "-", sys.executable, "page.py"], cwd=tmp_path, check=True, timeout=120)


def test_the_c_is_taken_from_the_example():
    def lines(text):
        return "".join(f"\n{line.strip()}" for line in text.splitlines() if line.strip()) + "\n"

    for block in blocks("docs/guides/c.md", "c"):
        assert lines(block) in lines((ROOT / "examples/c_tour.c").read_text())
