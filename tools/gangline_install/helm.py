"""Let `helm uninstall` remove Kueue without its CRDs.

Helm looks for `resource-policy: keep` in its own record of the release, not on the live object.
"""

import gzip
import re
from base64 import b64decode, b64encode

import orjson

from gangline_install.changes import Changes, describe
from gangline_kube.cluster import Object
from gangline_workloads.hold.manifests import SECRETS

_KEEP = "helm.sh/resource-policy"
# An annotation that each of Kueue's CRDs has, and nothing else in its chart.
_GENERATED = re.compile(r"^( +)(?=controller-gen\.kubebuilder\.io/version:)", re.MULTILINE)


async def keep_definitions(changes: Changes, definitions: list[Object]) -> None:
    notes = (definition["metadata"].get("annotations", {}) for definition in definitions)
    releases = {
        (each["meta.helm.sh/release-namespace"], each["meta.helm.sh/release-name"])
        for each in notes
        if "meta.helm.sh/release-name" in each
    }
    for namespace, name in sorted(releases):
        labels = f"owner=helm,name={name},status!=superseded"
        async for page in changes.cluster.list(SECRETS, namespace, labels=labels):
            for record in page.items:
                await _rewrite(changes, record)


async def _rewrite(changes: Changes, record: Object) -> None:
    release = orjson.loads(gzip.decompress(b64decode(b64decode(record["data"]["release"]))))
    kept = "\n---\n".join(
        document if _KEEP in document else _GENERATED.sub(rf"\1{_KEEP}: keep\n\1", document)
        for document in release["manifest"].split("\n---\n")
    )
    what = f"the CRDs as kept in Helm's record of the release, {describe(record)}"
    if kept != release["manifest"] and changes.announce("mark", what):
        packed = b64encode(b64encode(gzip.compress(orjson.dumps(release | {"manifest": kept}))))
        await changes.patch(SECRETS, record, {"data": {"release": packed.decode()}})
