"""Runs a kubeconfig's exec plugin, with the terminal left to it.

The client library would capture its standard error, where a plugin prints its login code.
"""

import asyncio
import json
import os
from base64 import b64encode
from datetime import datetime
from math import inf

from gangline_kube.cluster import Object

_FIELDS = {"clientCertificateData": "client-certificate-data", "clientKeyData": "client-key-data"}


async def credentials_from(plugin: Object) -> tuple[Object, float]:
    """The fields of a kubeconfig's user, and when they expire in seconds since the epoch."""
    request = {
        "apiVersion": plugin["apiVersion"],
        "kind": "ExecCredential",
        "spec": {"interactive": os.isatty(0) and plugin.get("interactiveMode") != "Never"},
    }
    own = {each["name"]: each["value"] for each in plugin.get("env") or ()}
    process = await asyncio.create_subprocess_exec(
        plugin["command"],
        *(plugin.get("args") or ()),
        env={**os.environ, **own, "KUBERNETES_EXEC_INFO": json.dumps(request)},
        stdout=asyncio.subprocess.PIPE,
    )
    output, _ = await process.communicate()
    if process.returncode:
        raise ValueError(f"its plugin {plugin['command']} exited with {process.returncode}")
    status = json.loads(output)["status"]
    user = {
        to: b64encode(status[name].encode()).decode()
        for name, to in _FIELDS.items()
        if name in status
    }
    if token := status.get("token"):
        user["token"] = token
    expiry = status.get("expirationTimestamp")
    return user, datetime.fromisoformat(expiry).timestamp() if expiry else inf
