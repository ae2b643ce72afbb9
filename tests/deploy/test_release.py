"""The workflow that makes a release. Only its steps that need neither Docker nor GitHub are run."""
import shutil
import unittest

from harness import SOURCE
from site_case import CHART, VERSION, SiteCase, yaml

WORKFLOW = SOURCE / ".github/workflows/release.yml"


class Release(SiteCase):
    def setUp(self):
        super().setUp()
        self.need("actionlint", "shellcheck", "helm")
        shutil.copy(SOURCE / "CMakeLists.txt", self.folder)
        self.file("CHANGELOG.md", f"# Changelog\n## 99.0.0\nLater.\n## {VERSION}\n### Gains\nThis.\n## 0.0.1\nOld.\n")

    def step(self, name, **variables):
        [script] = [step["run"] for step in yaml.safe_load(WORKFLOW.read_text())["jobs"]["chart"]["steps"]
                    if step.get("id") == name]
        variables = {"GITHUB_REF_TYPE": "tag", "GITHUB_REF_NAME": f"v{VERSION}", "GITHUB_OUTPUT": "output", **variables}
        return self.execute("bash", "-eo", "pipefail", "-c", script, env={**self.env, **variables})

    def test_actionlint_accepts_it(self):
        self.succeeds("actionlint", *WORKFLOW.parent.iterdir())

    def test_it_finds_the_version_and_its_notes(self):
        self.assertEqual(self.step("version").returncode, 0)
        self.assertEqual((self.folder / "output").read_text(), f"version={VERSION}\n")
        self.assertEqual((self.folder / "notes.md").read_text(), "### Gains\nThis.\n")

    def test_it_stops_at_a_wrong_tag_or_missing_notes(self):
        result = self.step("version", GITHUB_REF_NAME="v99.0.0")
        self.assertEqual((result.returncode, VERSION in result.stderr.decode()), (1, True))
        self.file("CHANGELOG.md", "## 0.0.1\nOld.\n")
        result = self.step("version")
        self.assertEqual((result.returncode, b"CHANGELOG.md" in result.stderr), (1, True))

    def test_the_packaged_chart_names_the_published_image(self):
        shutil.copytree(CHART, self.folder / CHART.relative_to(SOURCE))
        self.assertEqual(self.step("chart", IMAGE_REPOSITORY="registry.example/team/longarm").returncode, 0)
        text = self.succeeds("helm", "template", f"dist/longarm-{VERSION}.tgz").decode()
        self.assertIn(f'image: "registry.example/team/longarm:{VERSION}"', text)


if __name__ == "__main__":
    unittest.main()
