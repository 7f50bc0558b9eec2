"""Reads a scenario: ordinary manifests, with annotations that say when each is played."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field

from gangline_kube.cluster import Object
from gangline_schemas.api.base import OpenPart
from gangline_schemas.api.rules import Faults, rule
from gangline_schemas.api.validation import InvalidObject, Problem, located, nearest, validate
from gangline_schemas.api.values import DurationMs
from gangline_schemas.documents import Document, InvalidDocument, read_file
from gangline_sim.manifests import KINDS, check
from gangline_sim.objects import merged
from gangline_stack.nodes import node_manifest
from gangline_stack.pod_behaviour import PREFIX

MAX_ACTIONS = 100_000
MAX_COPIES = 10_000


class _Timing(OpenPart):
    """The annotations that say when and how a document is played."""

    at_ms: DurationMs = Field(0, alias="sim.gangline.io/at")
    action: Literal["apply", "patch", "delete"] = Field("apply", alias="sim.gangline.io/action")
    copies: str | int | None = Field(None, alias="sim.gangline.io/copies")
    every_ms: DurationMs = Field(0, alias="sim.gangline.io/every")

    @rule(f"write a whole number from 1 to {MAX_COPIES}")
    def copies_are_countable(self) -> Faults:
        text = str(1 if self.copies is None else self.copies)
        if not (len(text) < 9 and text.isdecimal() and 0 < int(text) <= MAX_COPIES):
            yield (PREFIX + "copies",)


class _Owner(OpenPart):
    api_version: str
    kind: str
    name: str
    uid: str


class _TimedMetadata(OpenPart):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    labels: dict[str, str] = Field(default_factory=dict)
    owner_references: list[_Owner] = Field(default_factory=list)
    annotations: _Timing = _Timing.model_construct()


class _Timed(OpenPart):
    api_version: str
    kind: str
    metadata: _TimedMetadata = _TimedMetadata.model_construct()

    @rule("required; add it")
    def is_named(self) -> Faults:
        generated = self.metadata.generate_name and self.metadata.annotations.action == "apply"
        if not (self.metadata.name or generated or self.kind == "Configuration"):
            yield ("metadata", "name")


_TIMING_KEYS = tuple(str(field.alias) for field in _Timing.model_fields.values())


@dataclass(frozen=True, slots=True)
class Action:
    """One thing that a scenario does, and when."""

    at_ms: int
    verb: Literal["apply", "patch", "delete"]
    manifest: Object
    document: Document


@dataclass(frozen=True, slots=True)
class Scenario:
    """A scenario's actions in order of time, and the documents that it leaves out."""

    actions: list[Action]  # By time, then as written.
    # Where each document is whose kind nothing simulates.
    skipped: list[str]


def read_scenario(*paths: Path) -> Scenario:
    scenario = scenario_of(document for path in paths for document in read_file(path))
    if not scenario.actions:
        raise InvalidDocument(str(paths[0]), None, "nothing to simulate; add queues and Jobs")
    return scenario


def scenario_of(documents: Iterable[Document]) -> Scenario:
    actions: list[Action] = []
    skipped = []
    for document in documents:
        try:
            timed = validate(_Timed, document.body, "")
            _check_spelling(timed)
        except InvalidObject as error:
            raise located(document, error.problems) from None
        if timed.kind in KINDS:
            actions += _actions(document, timed.metadata.annotations)
        else:
            skipped.append(f"{document.source}:{document.line_of()}: {timed.kind}")
        if len(actions) > MAX_ACTIONS:
            problem = f"over {MAX_ACTIONS:,} objects, copies included; use --trace for so many"
            raise InvalidDocument(document.source, document.line_of(), problem)
    return Scenario(sorted(actions, key=lambda action: action.at_ms), skipped)


def _check_spelling(timed: _Timed) -> None:
    if timed.kind not in KINDS and (meant := nearest(timed.kind, KINDS, cutoff=0.85)):
        raise InvalidObject("", [Problem(("kind",), f"unknown kind; did you mean {meant}?")])
    for key in timed.metadata.annotations.model_extra or ():
        if key.startswith(PREFIX) and timed.kind != "Pod":
            fix = f"use {', '.join(_TIMING_KEYS)} here; what pods do goes on the pod template"
            raise InvalidObject("", [Problem(("metadata", "annotations", key), fix)])


def _actions(document: Document, timing: _Timing) -> Iterator[Action]:
    # A patch keeps its nulls, which remove fields.
    manifest = document.body if timing.action == "patch" else merged({}, document.body)
    if manifest["kind"] == "Configuration":
        manifest = merged(manifest, {"metadata": None})
        if timing.action == "patch":
            problem = "a Configuration cannot be patched; write the whole document again"
            raise InvalidDocument(document.source, document.line_of(), problem)
    elif manifest["metadata"].get("annotations"):
        manifest = merged(manifest, {"metadata": {"annotations": dict.fromkeys(_TIMING_KEYS)}})
    if timing.action == "apply":
        check(document, manifest)
    for number in range(int(timing.copies or 1)):
        copy = manifest
        if timing.copies and (name := manifest.get("metadata", {}).get("name")):
            copy = merged(manifest, {"metadata": {"name": f"{name}-{number + 1}"}})
        if timing.copies and copy["kind"] == "ResourceSlice" and timing.action == "apply":
            copy = _on_its_own_node(copy, number + 1)
        if copy["kind"] == "Node" and timing.action == "apply":
            copy = _whole_node(copy)
        yield Action(timing.at_ms + number * timing.every_ms, timing.action, copy, document)


def _on_its_own_node(devices: Object, number: int) -> Object:
    """Copies of a slice go with the copies of its node, and a pool may not repeat a device."""
    spec = devices["spec"]
    own: Object = {"pool": {"name": f"{spec['pool']['name']}-{number}"}}
    if "nodeName" in spec:
        own["nodeName"] = f"{spec['nodeName']}-{number}"
    numbered: Object = merged(devices, {"spec": own})
    return numbered


def _whole_node(node: Object) -> Object:
    """Ready, and with the local stack's processors and memory, unless it says otherwise."""
    status = node.get("status", {})
    given = status.get("allocatable", status.get("capacity", {}))
    size = {name: str(quantity) for name, quantity in given.items()}
    defaults = node_manifest(node["metadata"].get("name", ""), gpus=0, allocatable=size)
    whole: Object = merged(merged(defaults, node), {"status": {"allocatable": size}})
    return whole
