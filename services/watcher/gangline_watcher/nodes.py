"""Nodes, with the cards that HAMi registers on them."""

import orjson

from gangline_kube.cluster import Object
from gangline_kube.objects import (
    UNREADABLE,
    annotations_of,
    describe,
    dig,
    labels_of,
    true_conditions,
    version_of,
)
from gangline_schemas import keys
from gangline_schemas.inputs import Card, NodeSeen
from gangline_schemas.matching import Taint
from gangline_schemas.quantities import to_amounts
from gangline_workloads.hami import listed

SOURCE = "Node"
_MAX_CARDS = 256


def project_node(node: Object) -> NodeSeen:
    cards, problem = None, None
    if (text := annotations_of(node).get(keys.HAMI_CARDS)) is not None:
        try:
            cordoned = listed(annotations_of(node).get(keys.HAMI_CORDON))
            cards = _cards(text.strip())
            cards = tuple(c.evolve(cordoned=True) if c.id in cordoned else c for c in cards)
        except UNREADABLE as error:
            cards = ()
            problem = (
                f"Its annotation {keys.HAMI_CARDS} cannot be read ({describe(error)}), "
                "so its cards are not used; restart HAMi's device plugin on it."
            )
    return NodeSeen(
        source=SOURCE,
        uid=node["metadata"].get("uid", ""),
        version=version_of(node),
        name=node["metadata"]["name"],
        labels=labels_of(node),
        taints=tuple(map(Taint.model_validate, dig(node, "spec", "taints") or ())),
        allocatable=to_amounts(dig(node, "status", "allocatable")),
        ready="Ready" in true_conditions(node),
        cordoned=bool(dig(node, "spec", "unschedulable")),
        cards=cards,
        problem=problem,
    )


def unusable_node(node: Object, problem: str) -> NodeSeen:
    return NodeSeen(
        source=SOURCE,
        uid=node["metadata"]["uid"],
        version=version_of(node),
        name=node["metadata"]["name"],
        allocatable={},
        problem=f"It cannot be read, so nothing is placed on it: {problem}",
    )


def _cards(text: str) -> tuple[Card, ...]:
    if text.startswith("["):
        cards = tuple(map(_from_json, orjson.loads(text)))
    else:
        cards = tuple(_from_text(entry) for entry in text.split(":") if entry)
    if len(cards) > _MAX_CARDS:
        raise ValueError(f"it lists more than {_MAX_CARDS} cards")
    if len({card.id for card in cards}) < len(cards):
        raise ValueError("it lists one card twice")
    if any(min(card.slots, card.memory_mib, card.cores) < 0 for card in cards):
        raise ValueError("it has a negative number")
    return cards


def _from_json(entry: Object) -> Card:
    """HAMi leaves out whatever is zero or false."""
    return Card(
        id=entry["id"],
        product=entry.get("type", ""),
        slots=entry.get("count", 0),
        memory_mib=entry.get("devmem", 0),
        cores=entry.get("devcore", 0),
        healthy=entry.get("health", False),
    )


def _from_text(entry: str) -> Card:
    """The older form: `uuid,count,memory,cores,type,numa,healthy`, and sometimes more."""
    fields = entry.split(",")
    if len(fields) < 7:
        raise ValueError(f"a card has {len(fields)} fields, not 7")
    uuid, count, memory, cores, product, _, healthy, *_ = fields
    numbers = {"count": int(count), "devmem": int(memory), "devcore": int(cores)}
    return _from_json({"id": uuid, "type": product, "health": healthy.lower() == "true", **numbers})
