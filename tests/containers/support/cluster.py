"""The local stack's control plane with two real nodes, Services, DNS and fake GPUs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from gangline_stack.control_plane import DEFAULT_CONTROLLERS, ControlPlane
from gangline_stack.processes import Process
from tests.containers.support import downloads
from tests.containers.support.engine import BUSYBOX, DEVICE_PLUGIN, docker, image
from tests.containers.support.host import ADDRESS
from tests.containers.support.nodes import Node
from tests.support.cluster import Kubectl, KubectlFailed
from tests.support.waiting import eventually

GPUS_PER_NODE = 8
_CONTROLLERS = (
    *DEFAULT_CONTROLLERS,
    "disruption",
    "endpointslice",
    "nodelifecycle",
    "persistentvolume-binder",
    "pvc-protection",
    "pv-protection",
    "root-ca-cert-publisher",
    "taint-eviction-controller",
)
_COREFILE = """\
cluster.local in-addr.arpa ip6.arpa {{
    bind {address}
    kubernetes cluster.local in-addr.arpa ip6.arpa {{
        kubeconfig {kubeconfig}
        ttl 0
    }}
}}
"""


class Cluster(ControlPlane):
    """The simulated kubelet runs too, and has to leave these nodes alone."""

    def __init__(self, folder):
        names = ("10.96.0.1", "kubernetes.default.svc")
        super().__init__(folder, _CONTROLLERS, bind_address=ADDRESS, extra_names=names)
        for_no_nodes = ("--disable-admission-plugins", "--authorization-mode", "--endpoint-rec")
        self.api_server.command = [
            *(word for word in self.api_server.command if not word.startswith(for_no_nodes)),
            f"--advertise-address={ADDRESS}",
            "--authorization-mode=Node,RBAC",
            "--kubelet-preferred-address-types=InternalIP",
            # The host has a route to pods, but none to Services.
            "--enable-aggregator-routing",
        ]
        [controllers] = (each for each in self.processes if each.name == "kube-controller-manager")
        controllers.command += ["--node-monitor-grace-period=15s", "--node-monitor-period=1s"]
        controllers.command += ["--pvclaimbinder-sync-period=1s"]
        self.nodes = {node.name: node for node in (Node(self, 1), Node(self, 2))}
        self._loaded = set()

    def __enter__(self):
        corefile = self.folder / "Corefile"
        corefile.write_text(_COREFILE.format(address=ADDRESS, kubeconfig=self.kubeconfig))
        dns = Process([downloads.coredns(), "-conf", corefile], self.folder / "logs/coredns.log")
        with ExitStack() as running:
            super().__enter__()
            running.callback(super().__exit__)
            for part in (dns, *self.nodes.values()):
                running.enter_context(part)
            self.load(BUSYBOX, DEVICE_PLUGIN)
            Kubectl(self).create(_device_plugin())
            self.wait_for_nodes()
            self._running = running.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def load(self, *names):
        """Build these images, and give them to every node."""
        if missing := sorted(set(names) - self._loaded):
            archive = self.folder / "images.tar"
            docker("save", f"--output={archive}", *map(image, missing))
            with ThreadPoolExecutor() as threads:
                list(threads.map(lambda node: node.load(archive), self.nodes.values()))
            archive.unlink()
            self._loaded.update(missing)

    def wait_for_nodes(self):
        def usable():
            nodes = Kubectl(self).list("nodes")
            gpus = [node["status"].get("allocatable", {}).get("nvidia.com/gpu") for node in nodes]
            assert gpus == [str(GPUS_PER_NODE)] * len(self.nodes)
            return not any(node["spec"].get("taints") for node in nodes)

        eventually(usable, 120)

    def add_volume(self, name, mode):
        """A folder that every node sees, for a claim to be bound to."""
        folder = self.folder / "volumes" / name
        folder.mkdir(parents=True)
        # Unlike a hostPath, a local volume is given to the pod's fsGroup, as a disk would be.
        anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        spec = {
            "accessModes": [mode],
            "capacity": {"storage": "10Gi"},
            "local": {"path": str(folder)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
        }
        head = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}}
        Kubectl(self).create(head | {"spec": spec})
        return folder

    def describe(self):
        """What to look at when a test has failed."""
        text = self.run_kubectl("get", "nodes,pods,jobs", "--all-namespaces", "--output=wide")
        text += self.run_kubectl("events", "--all-namespaces", "--types=Warning")[-3000:]
        for pod in Kubectl(self).list("pods", ns=None):
            name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
            with suppress(KubectlFailed):
                text += self.run_kubectl("logs", name, "-n", namespace, "--tail=15", "--prefix")
        return text


def _device_plugin():
    labels, sockets = {"app": "device-plugin"}, "/var/lib/kubelet/device-plugins"
    container = {
        "name": "plugin",
        "image": DEVICE_PLUGIN,
        "env": [{"name": "GPU_COUNT", "value": str(GPUS_PER_NODE)}],
        "volumeMounts": [{"name": "sockets", "mountPath": sockets}],
    }
    pod = {
        "containers": [container],
        "volumes": [{"name": "sockets", "hostPath": {"path": sockets}}],
    }
    template = {"metadata": {"labels": labels}, "spec": pod}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "device-plugin", "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }
