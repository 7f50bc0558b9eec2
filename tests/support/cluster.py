"""A real control plane for tests, and kubectl pointed at it."""

import json
import os
from contextlib import contextmanager

import pytest
import yaml

from gangline_stack.control_plane import ControlPlane, KubectlFailed
from gangline_stack.programs import ProgramUnavailable

__all__ = ["Kubectl", "KubectlFailed", "needs_programs", "running_control_plane"]


class Plane(ControlPlane):
    """With the outages and identities that only tests need."""

    def restart_api_server(self):
        self.stop_api_server()
        self.start_api_server()

    def kubeconfig_for_service_account(self, namespace, name):
        """With a real token of an existing ServiceAccount."""
        token = self.run_kubectl("create", "token", name, "-n", namespace, "--duration=24h")
        return self._other_kubeconfig(f"sa:{namespace}:{name}", {"token": token.strip()})


@contextmanager
def needs_programs():
    """Skip when a download fails, except in CI, where a skip would hide it."""
    try:
        yield
    except ProgramUnavailable as error:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            pytest.fail(str(error), pytrace=False)
        pytest.skip(str(error))


@contextmanager
def running_control_plane(folder, **options):
    """For a fixture that shares one control plane within a module."""
    with needs_programs():
        plane = Plane(folder, **options)
    with plane:
        yield plane


class Kubectl:
    """A command that fails raises KubectlFailed, with kubectl's own message.

    A manifest is YAML text, one object or a list of objects.
    """

    def __init__(self, plane, kubeconfig=None):
        self._plane = plane
        self._kubeconfig = kubeconfig

    def run(self, *args, stdin=""):
        """What the command printed."""
        return self._plane.run_kubectl(*map(str, args), stdin=stdin, kubeconfig=self._kubeconfig)

    def apply(self, manifest, *args):
        return self.run("apply", "-f", "-", *args, stdin=_text(manifest))

    def create(self, manifest, *args):
        """The objects as stored, in order, with their generated names."""
        stream = self.run("create", "-f", "-", "-o", "yaml", *args, stdin=_text(manifest))
        documents = yaml.safe_load_all(stream)
        return [item for document in documents for item in document.get("items", [document])]

    def get(self, kind, name, ns="default"):
        return json.loads(self.run("get", kind, name, "-n", ns, "-o", "json"))

    def list(self, kind, ns="default", labels=""):
        """`ns=None` lists every namespace."""
        scope = ("-n", ns) if ns else ("--all-namespaces",)
        return json.loads(self.run("get", kind, *scope, "-l", labels, "-o", "json"))["items"]


def _text(manifest):
    if isinstance(manifest, str):
        return manifest
    objects = [manifest] if isinstance(manifest, dict) else manifest
    return "\n".join(json.dumps(item) for item in objects)
