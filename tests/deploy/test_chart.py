"""What Helm makes of the chart."""
import json
import unittest

from site_case import CHART, VERSION, SiteCase, guide_block, yaml

MIRRORS = {"mirrors": {"enabled": True, "size": "20Gi"}, "origin": {"volume": {"hostPath": {"path": "/models"}}}}


def container_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


class Chart(SiteCase):
    def setUp(self):
        super().setUp()
        self.need("helm")

    def test_it_has_the_projects_version(self):
        chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
        self.assertEqual((chart["version"], chart["appVersion"]), (VERSION, VERSION), f"edit {CHART}/Chart.yaml")

    def test_helm_lint_accepts_the_defaults_and_the_guides_values(self):
        files = [self.file(f"{number}.yaml", guide_block("yaml", text))
                 for number, text in enumerate(("repository:", "rdma:", "monitoring:"))]
        self.succeeds("helm", "lint", "--strict", CHART, "--set=image.repository=image")
        self.succeeds("helm", "lint", "--strict", CHART, *(f"--values={file}" for file in files))

    def test_mistakes_are_refused_by_name(self):
        for settings, mention in (("image.repository=", "image.repository"),
                                  ("registry.replicas=2", "replicas"),
                                  ("store.capacity=64G", "capacity"),
                                  ("store.capcity=64Gi", "capcity"),
                                  ("encrypt=always,rdma.enabled=true", "never uses RDMA"),
                                  ("mirrors.enabled=true,mirrors.size=1Gi", "origin.volume or mirrors.from"),
                                  ("mirrors.enabled=true,mirrors.from=@hub/llama", "mirrors.size")):
            with self.subTest(settings):
                result = self.execute("helm", "template", CHART, "--set=image.repository=image", f"--set={settings}")
                self.assertEqual(result.returncode, 1)
                self.assertIn(mention, result.stderr.decode())

    def test_a_stores_memory_limit_covers_its_index(self):
        for store, mebibytes in (({"capacity": "64Gi"}, 65536 + 5377),
                                 ({"capacity": "1Ti", "keys": 10**7}, 2**20 + 802)):
            container = container_of(self.render({"store": store})["Deployment", "longarm-store"])
            self.assertEqual(container["resources"]["limits"], {"memory": f"{mebibytes + 2560}Mi"})
        self.assertIn("--store=kv=1TiB,keys=10000000", container["args"])

    def test_a_new_checkpoint_replaces_the_mirrors_and_nothing_else_does(self):
        def mirrors(**origin):
            return self.render(MIRRORS, {"origin": origin})["DaemonSet", "longarm-mirror"]

        self.assertEqual(mirrors(), mirrors(cpu=4))
        self.assertNotEqual(mirrors(), mirrors(path="other"))
        self.assertNotEqual(mirrors(), mirrors(revision=2))

    def test_mirrors_of_another_source_need_no_origin(self):
        objects = self.render({"mirrors": {**MIRRORS["mirrors"], "from": "@hub/llama"}})
        self.assertNotIn(("Deployment", "longarm-origin"), objects)
        self.assertIn("weights=@hub/llama", container_of(objects["DaemonSet", "longarm-mirror"])["args"])

    def test_an_existing_secret_makes_the_output_repeatable(self):
        self.assertNotEqual(self.render()["Secret", "longarm-token"], self.render()["Secret", "longarm-token"])
        first, second = (self.render(MIRRORS, {"token": {"existingSecret": "mine"}}) for _ in range(2))
        self.assertEqual(first, second)
        self.assertNotIn("longarm-token", json.dumps(list(first.values())))

    def test_servers_on_one_nodes_network_have_different_ports(self):
        objects = self.render(MIRRORS, {"hostNetwork": True})
        ports = [port["containerPort"] for (kind, _), each in objects.items() if kind in ("Deployment", "DaemonSet")
                 for port in container_of(each)["ports"]]
        self.assertEqual(sorted(ports), [7471, 7472, 7473, 9471, 9472, 9473])

    def test_long_release_names_fit_and_stay_apart(self):
        first, second = ({name for _, name in self.render(MIRRORS, release="a" * 52 + end)} for end in "bc")
        self.assertFalse(first & second)
        self.assertEqual([len(name) for name in first if name.endswith("-registry")], [52])

    def test_it_carries_the_alerts_and_the_dashboard_unchanged(self):
        objects = self.render(yaml.safe_load(guide_block("yaml", "monitoring:")))
        rules, monitor = objects["PrometheusRule", "longarm-alerts"], objects["PodMonitor", "longarm-servers"]
        self.assertEqual(rules["spec"], yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text()))
        self.assertEqual(objects["ConfigMap", "longarm-dashboard"]["data"]["longarm.json"],
                         (CHART / "monitoring/dashboard.json").read_text())
        self.assertEqual({each["metadata"]["labels"]["release"] for each in (rules, monitor)}, {"prometheus"})
        store = objects["Deployment", "longarm-store"]
        self.assertLessEqual(monitor["spec"]["selector"]["matchLabels"].items(),
                             store["spec"]["template"]["metadata"]["labels"].items())
        self.assertIn(monitor["spec"]["podMetricsEndpoints"][0]["port"],
                      [port["name"] for port in container_of(store)["ports"]])


if __name__ == "__main__":
    unittest.main()
