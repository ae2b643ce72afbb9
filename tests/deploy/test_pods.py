"""The commands that the chart renders work together. The test plays the parts of the kubelet and of the cluster's DNS.

A pod is a process with its own network, its own user, no capabilities and a read-only root.
"""
import base64
import re
import shlex

from harness import BUILD, MIB, PATIENCE, noise
from site_case import SiteCase, guide_block, main_in_namespaces, yaml
from test_metrics import fetch

WEIGHTS = noise(3 * MIB)
NODES = 2


class Pod:
    def __init__(self, name, metadata, spec):
        self.name, self.spec = name, spec
        self.labels = {**metadata.get("labels", {}), "statefulset.kubernetes.io/pod-name": name}
        [self.container] = spec["containers"]

    def port(self, name):
        return next(port["containerPort"] for port in self.container["ports"] if port["name"] == name)


class Pods(SiteCase):
    def setUp(self):
        super().setUp()
        self.need("helm")
        self.need_isolation()
        self.make_network()
        self.prefixes = {}
        self.file("models/llama/model.bin", WEIGHTS)
        self.objects = self.render(yaml.safe_load(guide_block("yaml", "repository:")),
                                   {"store": {"capacity": "16Mi"}})

    def pods_of(self, kind, name):
        spec = self.objects[kind, name]["spec"]
        return [Pod(f"{name}-{number}", **spec["template"]) for number in range(spec.get("replicas", NODES))]

    def folder_of(self, volume):
        if "persistentVolumeClaim" in volume:
            return self.folder / volume["persistentVolumeClaim"]["claimName"]
        for key, value in self.objects["Secret", volume["secret"]["secretName"]]["data"].items():
            if not (self.folder / "secret" / key).exists():
                self.file(f"secret/{key}", base64.b64decode(value))
        return self.folder / "secret"

    def command_of(self, pod, *instead):
        if pod.name not in self.prefixes:
            self.prefixes[pod.name] = self.add_host(pod.name)
        variables = {"PATH": f"{BUILD}/bin:/usr/bin:/bin"}
        for source in pod.container["envFrom"]:
            variables.update(self.objects["ConfigMap", source["configMapRef"]["name"]]["data"])
        for variable in pod.container.get("env", []):
            self.assertEqual(variable["valueFrom"], {"fieldRef": {"fieldPath": "status.podIP"}})
            variables[variable["name"]] = self.addresses[pod.name]
        words = [re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], word)
                 for word in instead or pod.container["command"] + pod.container.get("args", [])]

        folders = {volume["name"]: self.folder_of(volume) for volume in pod.spec["volumes"]}
        script = ["mount -t tmpfs none /run", "mount -t tmpfs none /srv"]
        for mount in pod.container["volumeMounts"]:
            script.append(shlex.join(["mount", "--bind", "-o", "ro,X-mount.mkdir", str(folders[mount["name"]]),
                                      mount["mountPath"]]))
        script += ["mount --rbind /tmp /tmp", "mount -o remount,bind,ro /tmp", "mount -o remount,bind,ro /", "cd /"]
        user = pod.spec.get("securityContext", {}).get("runAsUser", 65532)
        return [*self.prefixes[pod.name], "sh", "-ec", "; ".join([*script, 'exec "$@"']), "-",
                "unshare", f"--map-user={user}", f"--map-group={user}",
                "env", "-i", *(f"{name}={value}" for name, value in variables.items()), *words]

    def start_pod(self, pod):
        pod.process = self.daemon(pod.name, *self.command_of(pod))

    def publish_services(self, pods):
        for (kind, name), service in self.objects.items():
            if kind == "Service":
                [pod] = [pod for pod in pods if service["spec"]["selector"].items() <= pod.labels.items()]
                [port] = service["spec"]["ports"]
                self.assertEqual(port["port"], pod.port(port["targetPort"]))
                self.name(self.addresses[pod.name], f"{name}.{service['metadata']['namespace']}.svc.cluster.local")

    def ask(self, pod, probe):
        self.assertIsNone(pod.process.poll(), f"{pod.name} has ended")
        request = pod.container[probe]["httpGet"]
        return fetch(f"{self.addresses[pod.name]}:{pod.port(request['port'])}", request["path"])

    def await_probe(self, pods, probe):
        self.eventually(lambda: all(self.ask(pod, probe)[0] == 200 for pod in pods))

    def run_pod(self, pod, *instead, **options):
        result = self.execute(*self.command_of(pod, *instead), **options)
        self.assertEqual(result.returncode, 0, result.stderr.decode() + self.log_tails())
        return result.stdout

    def test_they_start_in_the_worst_order_and_outlast_a_registry_host(self):
        mirrors, stores = self.pods_of("DaemonSet", "longarm-mirror"), self.pods_of("Deployment", "longarm-store")
        origins, hosts = self.pods_of("Deployment", "longarm-origin"), self.pods_of("StatefulSet", "longarm-registry")
        servers = mirrors + stores + origins + hosts
        for group in (mirrors, stores, origins, hosts):
            for pod in group:
                self.start_pod(pod)
            self.await_probe(group, "livenessProbe")
        self.assertEqual({self.ask(pod, "readinessProbe")[0] for pod in mirrors}, {503})
        self.publish_services(servers)
        self.await_probe(servers, "readinessProbe")

        test, client = self.objects["Pod", "longarm-test"], yaml.safe_load(guide_block("yaml", "kind: Pod"))
        self.run_pod(Pod("test", test["metadata"], test["spec"]))
        client = Pod("client", client["metadata"], client["spec"])
        self.assertIn(b"weights/model.bin", self.run_pod(client))
        self.run_pod(client, "longarm", "put", "@cache/kv", "colour", input=b"blue")

        hosts[0].process.kill()
        self.assertTrue(self.run_pod(client, "longarm", "read", "@checkpoint/weights/model.bin") == WEIGHTS)
        self.assertEqual(self.run_pod(client, "longarm", "get", "@cache/kv", "colour"), b"blue")
        self.run_pod(client, "longarm", "put", "@cache/kv", "colour", input=b"green")

        metrics = self.ask(hosts[1], "livenessProbe")[1]
        self.assertRegex(metrics, r"\nlongarm_encrypted_clients [1-9]")
        self.assertRegex(metrics, r"\nlongarm_plain_remote_clients 0")
        for pod in servers:
            if pod is not hosts[0]:
                pod.process.terminate()
                self.assertEqual(pod.process.wait(PATIENCE), 0, pod.name)


if __name__ == "__main__":
    main_in_namespaces()
