"""A real node: containerd, a kubelet and kube-proxy, in namespaces of its own."""

import json
import subprocess

import psutil

from gangline_stack.processes import Process
from gangline_stack.programs import kubernetes_bin
from tests.containers.support.downloads import debian
from tests.containers.support.engine import BUSYBOX
from tests.containers.support.host import ADDRESS, BRIDGE, SUPPORT, sh

_CONTAINERD = """\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "{plugins}", conf_dir = "{folder}/cni"}}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    # Only the private host can reach it.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # The nodes share one tree of cgroups, and each would remove the other's pods from it.
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failCgroupV1": False,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    # Shorter than the defaults, so that a test need not wait for them.
    "configMapAndSecretChangeDetectionStrategy": "Get",
    "nodeLeaseDurationSeconds": 8,
    "nodeStatusUpdateFrequency": "2s",
    "featureGates": {"KubeletCrashLoopBackOffMax": True},
    "crashLoopBackOff": {"maxContainerRestartPeriod": "3s"},
}


class Node:
    """Node `number` has the address 10.77.0.1N on the host's bridge, and pods in 10.78.N.0/24."""

    def __init__(self, plane, number):
        self.name = f"node-{number}"
        self.address, self.pod_range = f"10.77.0.1{number}", f"10.78.{number}.0/24"
        self._plane, self._folder = plane, plane.folder / self.name

    def __enter__(self):
        self._write_settings()
        command = ["unshare", "--net", "--mount", "--pid", "--uts", "--fork", "--kill-child"]
        command += ["--mount-proc", "sh", SUPPORT / "node.sh", "tini-static", "--"]
        command += ["containerd", f"--config={self._folder}/containerd.toml"]
        log_file = self._folder / "containerd.log"
        self._root = Process(command, log_file, env={"NODE_NAME": self.name}).start()
        self._root.wait_until(lambda: "successfully booted" in log_file.read_text())
        [first] = psutil.Process(self._root.pid).children()
        self._enter = ["nsenter", f"--target={first.pid}", "--net", "--mount", "--pid", "--uts"]
        self._connect(first.pid)
        self.start_kubelet()
        self._start(
            "kube-proxy",
            f"--kubeconfig={self._plane.kubeconfig}",
            "--conntrack-max-per-core=0",
            "--iptables-localhost-nodeports=false",
        )
        return self

    def __exit__(self, *_):
        sh("ip", "route", "delete", self.pod_range)
        sh("ip", "link", "delete", self.name)
        self._root.kill()

    def start_kubelet(self):
        login = self._plane.kubeconfig_for_user(f"system:node:{self.name}", "system:nodes")
        self._kubelet = self._start(
            "kubelet",
            f"--config={self._folder}/kubelet.json",
            f"--kubeconfig={login}",
            f"--node-ip={self.address}",
        )

    def kill_kubelet(self):
        """Its containers run on."""
        [kubelet] = psutil.Process(self._kubelet.pid).children()
        kubelet.kill()
        self._kubelet.stop()

    def load(self, archive):
        """Images, as `docker save` wrote them."""
        command = [*self._enter, "ctr", "--namespace=k8s.io", "images", "import", archive]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def _start(self, program, *flags):
        command = [*self._enter, kubernetes_bin() / program, *flags]
        return Process(command, self._folder / f"{program}.log").start()

    def _connect(self, pid):
        sh("ip", "link", "add", self.name, "type", "veth", "peer", "eth0", "netns", pid)
        sh("ip", "link", "set", self.name, "master", BRIDGE, "up")
        sh("ip", "route", "add", self.pod_range, "via", self.address)
        sh(*self._enter, "ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        sh(*self._enter, "ip", "link", "set", "eth0", "up")
        sh(*self._enter, "ip", "route", "add", "default", "via", ADDRESS)

    def _write_settings(self):
        (self._folder / "cni").mkdir(parents=True)
        addresses = {"type": "host-local", "subnet": self.pod_range}
        bridge = {"type": "bridge", "isDefaultGateway": True, "hairpinMode": True}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge | {"ipam": addresses}]}
        (self._folder / "cni/pods.conflist").write_text(json.dumps(network))
        (self._folder / "kubelet.json").write_text(json.dumps(_KUBELET))
        plugins = debian("engine") / "usr/lib/cni"
        containerd = _CONTAINERD.format(pause=BUSYBOX, plugins=plugins, folder=self._folder)
        (self._folder / "containerd.toml").write_text(containerd)
