"""The alerts and the dashboard, in promtool and in a Prometheus that scrapes real servers."""
import json
import pathlib
import re
import time
import unittest
import urllib.parse

from harness import LONGARM, SOURCE, free_address
from site_case import CHART, SiteCase, yaml
from test_metrics import fetch

ALERTS = CHART / "monitoring/alerts.yaml"
CASES = pathlib.Path(__file__).with_name("alerts_test.yaml")
DASHBOARD = json.loads((CHART / "monitoring/dashboard.json").read_text())
NEEDS_A_CARD = "longarm_port_counter_total"


def dashboard_queries():
    """With the variables filled in, as Grafana does for "All"."""
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", []):
            yield re.sub(r"\$(job|instance)\b", ".*", target["expr"]).replace("$__rate_interval", "1m"), target


def rules():
    return [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]


class Monitoring(SiteCase):
    def setUp(self):
        super().setUp()
        self.need("promtool", "prometheus")

    def test_promtool_accepts_the_alerts_and_each_fires_when_it_should(self):
        self.succeeds("promtool", "check", "rules", "--lint-fatal", ALERTS)
        self.succeeds("promtool", "test", "rules", CASES)
        fired = {check["alertname"] for case in yaml.safe_load(CASES.read_text())["tests"]
                 for check in case["alert_rule_test"] if check.get("exp_alerts")}
        self.assertEqual(fired, {rule["alert"] for rule in rules()})

    def test_promtool_parses_the_dashboards_queries(self):
        records = [{"record": f"query{number}", "expr": query} for number, (query, _) in enumerate(dashboard_queries())]
        self.succeeds("promtool", "check", "rules",
                      self.file("rules.yaml", json.dumps({"groups": [{"name": "dashboard", "rules": records}]})))

    def test_the_dashboards_panels_do_not_overlap(self):
        cells = [(x, y) for place in (panel["gridPos"] for panel in DASHBOARD["panels"])
                 for x in range(place["x"], place["x"] + place["w"])
                 for y in range(place["y"], place["y"] + place["h"])]
        self.assertEqual((len(set(cells)), max(cells)[0]), (len(cells), 23))
        self.assertEqual(len({panel["id"] for panel in DASHBOARD["panels"]}), len(DASHBOARD["panels"]))

    def start_busy_servers(self):
        """Returns the addresses of their metrics."""
        self.longarm("token", "-o", "token")
        self.env["LONGARM_TOKEN_FILE"] = "token"
        host = self.serve("--host-registry", "--metrics", "127.0.0.1:0")
        self.env["LONGARM_REGISTRY"] = f"longarm://{host.address}"
        self.file("a.toml", '[regions]\nstate = {file = "state", size = "1MiB", writable = true, save_every = "1s"}')
        server = self.serve("--config=a.toml", "--store=kv=1M", "--name=cache", "--metrics", "127.0.0.1:0")
        self.longarm("write", server / "state", "--transport=tcp", input=b"new")
        self.longarm("put", server / "kv", "key", input=b"value")
        self.start(LONGARM, "ls", "@absent", "--timeout=5m", "--log-level=error")  # A watcher.
        return [host.report["metrics"], server.report["metrics"]]

    def test_real_servers_have_what_the_queries_name_and_raise_no_alert(self):
        targets = self.start_busy_servers()
        job = {"job_name": "any", "scrape_interval": "500ms", "static_configs": [{"targets": targets}]}
        self.file("prometheus.yml", json.dumps({"global": {"evaluation_interval": "500ms"}, "scrape_configs": [job],
                                                "rule_files": [str(ALERTS)]}))
        address = free_address()
        self.daemon("prometheus", "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data",
                    f"--web.listen-address={address}")

        def ask(query):
            status, body = fetch(address, "/api/v1/query?" + urllib.parse.urlencode({"query": query}))
            self.assertIn(status, (0, 200, 503), (query, body))
            return [each["metric"] for each in json.loads(body)["data"]["result"]] if status == 200 else []

        self.eventually(lambda: len(ask("count_over_time(longarm_info[1m]) > 2")) == 2)
        self.eventually(lambda: ask("longarm_registry_entries > 0 and longarm_registry_watchers > 0"))

        def check_labels(query, labels):
            series = ask(query)
            self.assertTrue(series, query)
            self.assertLessEqual(set(labels), set(series[0]), query)

        for query, target in dashboard_queries():
            if NEEDS_A_CARD in query:
                ask(query)
                for name in re.search(r'longarm_(\w+){.*counter="(\w+)"', query).groups():
                    self.assertIn(f"`{name}`", (SOURCE / "docs/reference/metrics.md").read_text())
            else:
                check_labels(query, re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        for variable in DASHBOARD["templating"]["list"]:
            if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"].replace("$job", ".*")):
                check_labels(found[1], [found[2]])
        for rule in rules():
            selectors = re.findall(r"longarm_\w+(?:{.*?})?", rule["expr"])
            for selector in selectors:
                check_labels(selector, [])
            check_labels(selectors[0], re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]))

        time.sleep(1)
        [group] = json.loads(fetch(address, "/api/v1/rules")[1])["data"]["groups"]
        self.assertEqual({rule["name"]: (rule["health"], rule["state"]) for rule in group["rules"]},
                         {rule["alert"]: ("ok", "inactive") for rule in rules()})


if __name__ == "__main__":
    unittest.main()
