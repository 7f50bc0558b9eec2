"""Let `helm uninstall` remove Kueue without its CRDs and its roles for people.

Helm looks for `resource-policy: keep` in its own record of the release, not on the live object.
"""

import gzip
import re
from base64 import b64decode, b64encode

import orjson
import yaml

from gangline_install.changes import Changes, describe
from gangline_install.keeping import HELM_POLICY
from gangline_kube.cluster import Object
from gangline_kube.objects import annotations_of
from gangline_workloads.hold.manifests import SECRETS

# An annotation that each of Kueue's CRDs has, and nothing else in its chart.
_GENERATED = re.compile(r"^( +)(?=controller-gen\.kubebuilder\.io/version:)", re.MULTILINE)
_ROLE = re.compile(r"^kind: ClusterRole$", re.MULTILINE)


async def mark_as_kept(changes: Changes, definitions: list[Object], roles: list[Object]) -> None:
    role_names = {role["metadata"]["name"] for role in roles}
    notes = map(annotations_of, definitions + roles)
    releases = {
        (each["meta.helm.sh/release-namespace"], each["meta.helm.sh/release-name"])
        for each in notes
        if "meta.helm.sh/release-name" in each
    }
    for namespace, name in sorted(releases):
        labels = f"owner=helm,name={name},status!=superseded"
        async for page in changes.cluster.list(SECRETS, namespace, labels=labels):
            for record in page.items:
                await _rewrite(changes, record, role_names)


async def _rewrite(changes: Changes, record: Object, role_names: set[str]) -> None:
    release = orjson.loads(gzip.decompress(b64decode(b64decode(record["data"]["release"]))))
    documents = release["manifest"].split("\n---\n")
    kept = "\n---\n".join(_marked(document, role_names) for document in documents)
    what = f"the CRDs and roles as kept in Helm's record of the release, {describe(record)}"
    if kept != release["manifest"] and changes.announce("mark", what):
        packed = b64encode(b64encode(gzip.compress(orjson.dumps(release | {"manifest": kept}))))
        await changes.patch(SECRETS, record, {"data": {"release": packed.decode()}})


def _marked(document: str, role_names: set[str]) -> str:
    if HELM_POLICY in document:
        return document
    if _ROLE.search(document):
        role = yaml.safe_load(document)
        if role["metadata"]["name"] in role_names:
            role["metadata"]["annotations"] = annotations_of(role) | {HELM_POLICY: "keep"}
            return yaml.safe_dump(role)
    return _GENERATED.sub(rf"\1{HELM_POLICY}: keep\n\1", document)
