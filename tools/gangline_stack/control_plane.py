"""etcd and the Kubernetes servers as child processes, with a simulated kubelet."""

import json
import ssl
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Self
from urllib.parse import quote

from gangline_kube.cluster import Object
from gangline_schemas.errors import GanglineError
from gangline_stack.autoscaler import CRD
from gangline_stack.credentials import ADMINS, Authority
from gangline_stack.processes import LOOPBACK, Process, free_port
from gangline_stack.programs import kubernetes_bin

# Not nodelifecycle: simulated nodes send no heartbeats, and it would evict their pods.
DEFAULT_CONTROLLERS = (
    "clusterrole-aggregation",
    "cronjob",
    "daemonset",
    "deployment",
    "garbagecollector",
    "job",
    "namespace",
    "podgc",
    "replicaset",
    "resourceclaim-controller",
    "resourcequota",
    "serviceaccount",
    "statefulset",
    "ttl-after-finished",
)
FRONT_PROXY = "front-proxy-client"


class KubectlFailed(GanglineError):
    """kubectl exited with an error."""


class ControlPlane:
    """A cluster with no nodes yet. Its data stays in `folder`, and a later one resumes it."""

    def __init__(
        self,
        folder: Path,
        controllers: Sequence[str] = DEFAULT_CONTROLLERS,
        scheduler: bool = True,
        kubelet: bool = True,
        admission_policies: bool = True,
        *,
        port: int | None = None,
        bind_address: str = LOOPBACK,
        extra_names: Sequence[str] = (),
        autoscaler: bool = False,
        feature_gates: Sequence[str] = (),
    ) -> None:
        self._gates = [f"--feature-gates={name}=true" for name in feature_gates]
        self.folder = folder.absolute()
        self._bin = kubernetes_bin()
        self.kubectl = self._bin / "kubectl"
        self.port = port or free_port()
        self._host = LOOPBACK if bind_address == "0.0.0.0" else bind_address
        self._authority = Authority(self.folder / "pki")
        self._serving = self._authority.serving_certificate(self._host, "localhost", *extra_names)
        self.kubeconfig = self.write_kubeconfig(self.folder / "kubeconfig", self._host)

        etcd_url = f"http://{LOOPBACK}:{free_port()}"
        self._etcd = self._etcd_process(etcd_url)
        self.api_server = self._api_server_process(etcd_url, bind_address, admission_policies)
        self._clients: list[Process] = []
        if controllers:
            chosen = f"--controllers={','.join(controllers)}"
            # Under its usual name, by which the hold knows it.
            own = self.kubeconfig_for_user("system:kube-controller-manager")
            self._clients.append(self._client_process("kube-controller-manager", own, chosen))
        if scheduler:
            self._clients.append(self._client_process("kube-scheduler", self.kubeconfig))
        command = [sys.executable, "-Pum", "gangline_stack.kubelet", str(self.kubeconfig)]
        self._kubelet = Process(command, self.folder / "logs" / "kubelet.log") if kubelet else None
        if self._kubelet:
            self._clients.append(self._kubelet)
        self._autoscales = autoscaler
        if autoscaler:
            command = [sys.executable, "-Pum", "gangline_stack.autoscaler", str(self.kubeconfig)]
            self._clients.append(Process(command, self.folder / "logs" / "autoscaler.log"))

    def __enter__(self) -> Self:
        with ExitStack() as on_failure:
            on_failure.callback(self.__exit__)
            self._etcd.start()
            self.start_api_server()
            self._start_clients()
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        # Only etcd has anything to save, and the API server would wait for open watches.
        for process in (*self._clients, self.api_server):
            process.kill()
        self._etcd.stop()

    @property
    def processes(self) -> list[Process]:
        return [self._etcd, self.api_server, *self._clients]

    def start_api_server(self) -> None:
        self.api_server.start().wait_until(self._is_serving)

    def stop_api_server(self) -> None:
        self.api_server.kill()

    def add_nodes(self, nodes: Iterable[Object]) -> None:
        listing = {"apiVersion": "v1", "kind": "List", "items": list(nodes)}
        self.run_kubectl("apply", "--validate=false", "-f", "-", stdin=json.dumps(listing))

    def write_kubeconfig(self, path: Path, host: str) -> Path:
        """The administrator's, for clients that know the API server as `host`."""
        admin = self._authority.user("admin", ADMINS)
        return self._authority.write_kubeconfig(path, f"https://{host}:{self.port}", admin)

    def kubeconfig_for_user(self, name: str, group: str = ADMINS) -> Path:
        """In any other group, the user may do only what RBAC grants."""
        return self._other_kubeconfig(f"{group}:{name}", self._authority.user(name, group))

    def run_kubectl(self, *args: str, stdin: str = "", kubeconfig: Path | None = None) -> str:
        cache = f"--cache-dir={self.folder / 'kubectl-cache'}"
        command = [str(self.kubectl), f"--kubeconfig={kubeconfig or self.kubeconfig}", cache, *args]
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
        if result.returncode:
            raise KubectlFailed(f"kubectl {' '.join(args)}: {result.stderr.strip()}")
        return result.stdout

    def _other_kubeconfig(self, name: str, user: dict[str, str]) -> Path:
        path = self.folder / "pki" / f"{quote(name, safe='')}.kubeconfig"
        return self._authority.write_kubeconfig(path, f"https://{self._host}:{self.port}", user)

    def _start_clients(self) -> None:
        if self._autoscales:
            self.run_kubectl("apply", "--validate=false", "-f", "-", stdin=json.dumps(CRD))
        if kubelet := self._kubelet:
            kubelet.log_file.unlink(missing_ok=True)
        for client in self._clients:
            client.start()
        if kubelet:
            kubelet.wait_until(lambda: "kubelet started" in kubelet.log_file.read_text())

    def _is_serving(self) -> bool:
        self._etcd.check()
        context = ssl.create_default_context(cafile=self._authority.certificate)
        connection = HTTPSConnection(self._host, self.port, timeout=5, context=context)
        try:
            with closing(connection):
                connection.request("GET", "/readyz")
                return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False

    def _process(self, program: str, *flags: str) -> Process:
        return Process([self._bin / program, *flags], self.folder / "logs" / f"{program}.log")

    def _etcd_process(self, client_url: str) -> Process:
        peer_url = f"http://{LOOPBACK}:{free_port()}"
        return self._process(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={client_url}",
            f"--advertise-client-urls={client_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
        )

    def _api_server_process(self, etcd_url: str, bind_address: str, policies: bool) -> Process:
        front_proxy = Authority(self.folder / "pki" / "front-proxy")
        proxy_client = front_proxy.client_certificate(FRONT_PROXY)
        policy_flags = (
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        )
        return self._process(
            "kube-apiserver",
            f"--etcd-servers={etcd_url}",
            f"--bind-address={bind_address}",
            f"--secure-port={self.port}",
            f"--advertise-address={LOOPBACK}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self._serving}",
            f"--tls-private-key-file={self._serving}",
            f"--client-ca-file={self._authority.certificate}",
            # For aggregated APIs.
            f"--requestheader-client-ca-file={front_proxy.certificate}",
            f"--requestheader-allowed-names={FRONT_PROXY}",
            "--requestheader-username-headers=X-Remote-User",
            f"--proxy-client-cert-file={proxy_client}",
            f"--proxy-client-key-file={proxy_client}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._authority.key}",
            f"--service-account-signing-key-file={self._authority.key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            # Each of these waits for a controller that may not be running.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--allow-privileged",
            "--profiling=false",
            # This etcd cannot report its progress, so a watch from no version would time out.
            "--feature-gates=WatchList=false",
            *(policy_flags if policies else ()),
            *self._gates,
            # With device taints on, the scheduler waits for their rules to be served.
            *(["--runtime-config=resource.k8s.io/v1alpha3=true"] if self._gates else ()),
        )

    def _client_process(self, program: str, kubeconfig: Path, *flags: str) -> Process:
        alone = "--leader-elect=false", "--secure-port=0"
        rates = "--kube-api-qps=1000", "--kube-api-burst=2000"
        return self._process(
            program, f"--kubeconfig={kubeconfig}", *alone, *rates, *self._gates, *flags
        )
