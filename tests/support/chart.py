"""The Helm chart: rendered, applied, and its containers run as local processes."""

import json
from base64 import b64decode
from pathlib import Path

import yaml

from gangline_install import chart
from gangline_schemas.keys import SYSTEM_NAMESPACE
from gangline_stack.processes import free_port
from tests.support.cluster import needs_programs

ROOT = Path(__file__).parents[2]
CHART = ROOT / chart.CHART


def helm(*args, values=None):
    with needs_programs():
        given = () if values is None else ("--values=-",)
        return chart.helm(*args, *given, stdin=json.dumps(values))


def render(*flags, **values):
    text = helm("template", "gangline", CHART, *flags, values=values)
    return [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]


def of_kind(objects, kind):
    return {each["metadata"]["name"]: each for each in objects if each["kind"] == kind}


def with_webhook_on_loopback(objects, port):
    """No pod network exists here. The API server still checks the Service's name over TLS."""
    service = of_kind(objects, "Service")["gangline-webhook"]
    service["spec"] = {"type": "ExternalName", "externalName": "localhost"}
    for hook in of_kind(objects, "MutatingWebhookConfiguration")["gangline-hold"]["webhooks"]:
        hook["clientConfig"]["service"]["port"] = port
    return objects


def start_deployments(gangline, webhook_port=None):
    """One process for each, with its account's token. Only addresses and paths are replaced."""
    for deployment in gangline.kubectl.list("deployments", SYSTEM_NAMESPACE):
        pod = deployment["spec"]["template"]["spec"]
        container = pod["containers"][0]
        local = {
            "0.0.0.0:9443": f"127.0.0.1:{webhook_port}",
            "127.0.0.1:8471": f"127.0.0.1:{free_port()}",
            "/var/lib/gangline": str(gangline.folder),
            "/etc/gangline/kafka": str(_mount_secrets(gangline, container["name"], pod)),
        }
        env = {each["name"]: _replaced(each["value"], local) for each in container["env"]}
        env["KUBECONFIG"] = str(gangline.folder / "no-token")
        if pod["automountServiceAccountToken"]:
            account = SYSTEM_NAMESPACE, pod["serviceAccountName"]
            env["KUBECONFIG"] = str(gangline.plane.kubeconfig_for_service_account(*account))
        # The harness gives its own --listen.
        args = [_replaced(a, local) for a in container["args"] if a != "--listen=0.0.0.0:8080"]
        gangline.start(*args, env=env, wait=False)
    with gangline.explaining():
        for service in gangline.services.values():
            service.wait_ready()


def _mount_secrets(gangline, service, pod):
    folder = gangline.folder / f"{service}-secrets"
    folder.mkdir(exist_ok=True)
    for volume in pod["volumes"]:
        for source in volume.get("projected", {}).get("sources", ()):
            secret = gangline.kubectl.get("secret", source["secret"]["name"], SYSTEM_NAMESPACE)
            for item in source["secret"]["items"]:
                (folder / item["path"]).write_bytes(b64decode(secret["data"][item["key"]]))
    return folder


def _replaced(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text
