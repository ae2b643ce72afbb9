"""Helm installs and upgrades the chart on a real Kubernetes API server. It has no nodes, so no pod runs."""
import base64
import http.client
import json
import ssl

from harness import PATIENCE
from site_case import CHART, SiteCase, guide_block, main_in_namespaces, yaml

PORT = 6443
MIRRORS = {"mirrors": {"enabled": True, "size": "1Gi"},
           "origin": {"volume": {"persistentVolumeClaim": {"claimName": "models"}}}}


class ApiServer(SiteCase):
    def setUp(self):
        super().setUp()
        self.need("helm", "kube-apiserver", "etcd", "openssl")
        self.need_isolation()
        self.succeeds("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                      "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key", "-out", "cert")
        self.file("users", "admin-token,admin,1,system:masters\n")
        self.daemon("etcd", "etcd", "--data-dir=etcd", "--listen-client-urls=http://127.0.0.1:2379",
                    "--advertise-client-urls=http://127.0.0.1:2379")
        self.daemon("kube-apiserver", "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
                    "--bind-address=127.0.0.1", f"--secure-port={PORT}", "--advertise-address=192.0.2.1",
                    "--tls-cert-file=cert", "--tls-private-key-file=key", "--token-auth-file=users",
                    "--service-account-issuer=test", "--service-account-key-file=cert",
                    "--service-account-signing-key-file=key", "--service-cluster-ip-range=198.51.100.0/24",
                    "--disable-admission-plugins=ServiceAccount")
        self.file(self.env["KUBECONFIG"], json.dumps({
            "current-context": "test", "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"https://127.0.0.1:{PORT}",
                                                      "certificate-authority": str(self.folder / "cert")}}],
            "users": [{"name": "test", "user": {"token": "admin-token"}}]}))
        self.tls = ssl.create_default_context(cafile=self.folder / "cert")
        self.eventually(lambda: self.request("GET", "/readyz")[0] == 200)

    def request(self, method, path, body=None):
        connection = http.client.HTTPSConnection("127.0.0.1", PORT, timeout=PATIENCE, context=self.tls)
        try:
            connection.request(method, path, body and json.dumps(body),
                               {"Authorization": "Bearer admin-token", "Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read().decode()
        except ConnectionRefusedError:
            return 0, ""
        finally:
            connection.close()

    def get(self, path):
        status, text = self.request("GET", path)
        self.assertEqual(status, 200, text)
        return json.loads(text)

    def token(self):
        return base64.b64decode(self.get("/api/v1/namespaces/longarm/secrets/longarm-token")["data"]["token"])

    def upgrade(self, *values):
        self.succeeds("helm", "upgrade", "longarm", CHART, "--namespace=longarm", "--set=image.repository=image",
                      *(f"--values={self.values_file(each)}" for each in values))

    def installed_pods(self):
        return [each["spec"]["template"] for kind in ("statefulsets", "deployments", "daemonsets")
                for each in self.get(f"/apis/apps/v1/namespaces/longarm/{kind}")["items"]]

    def admit(self, pod, namespace):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": pod["spec"]}
        return self.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All&fieldValidation=Strict", pod)

    def check_that_the_token_outlasts_upgrades(self):
        first = self.token()
        self.assertEqual(len(first), 64)
        self.upgrade({"registry": {"replicas": 1}, "store": {"immutable": True}})
        self.assertEqual(self.token(), first)
        self.succeeds("helm", "rollback", "longarm", 1, "--namespace=longarm")
        self.assertEqual(self.token(), first)
        rendered = self.render()["Secret", "longarm-token"]
        status, text = self.request("PUT", "/api/v1/namespaces/longarm/secrets/longarm-token", rendered)
        self.assertEqual((status, "immutable" in text), (422, True), text)

    def check_that_the_restricted_standard_admits_all_but_rdma(self):
        self.request("POST", "/api/v1/namespaces",
                     {"metadata": {"name": "strict", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}})
        self.upgrade(MIRRORS, {"networkPolicy": {"enabled": True, "scrapers": [{"namespaceSelector": {}}]},
                               "monitoring": {"dashboard": True}, "podLabels": {"team": "a"},
                               "image": {"pullSecrets": ["pull"]},
                               "store": {"tolerations": [{"operator": "Exists"}], "nodeSelector": {"disk": "ssd"}}})
        pods = self.installed_pods()
        self.assertEqual(len(pods), 4)
        for pod in [*pods, self.render(MIRRORS)["Pod", "longarm-test"]]:
            status, text = self.admit(pod, "strict")
            self.assertEqual(status, 201, text)

        self.upgrade(MIRRORS, yaml.safe_load(guide_block("yaml", "rdma:")))
        for pod in self.installed_pods():
            self.assertEqual(self.admit(pod, "longarm")[0], 201)
            is_registry = pod["metadata"]["labels"]["app.kubernetes.io/component"] == "registry"
            self.assertEqual(self.admit(pod, "strict")[0], 201 if is_registry else 403)

    def check_that_the_guides_client_is_valid(self):
        status, text = self.admit(yaml.safe_load(guide_block("yaml", "kind: Pod")), "longarm")
        self.assertEqual(status, 201, text)

    def test_the_guides_installation(self):
        """One test, since the API server takes seconds to start."""
        (self.folder / "packaging").symlink_to(CHART.parents[1])
        self.file("values.yaml", guide_block("yaml", "repository:"))
        self.succeeds("sh", "-c", guide_block("console", "helm install").splitlines()[0].removeprefix("$ "))
        for name in dir(self):
            if name.startswith("check_"):
                with self.subTest(name):
                    getattr(self, name)()


if __name__ == "__main__":
    main_in_namespaces()
