"""DRA's objects from keyword arguments."""

import re

from gangline_stack.devices import DRIVER, slice_manifest
from tests.support import scenario_manifests as build

_TYPES = {bool: "bool", int: "int", str: "string"}


def device(name, memory=None, draws=None, taint=None, shared=None, on=None, **attributes):
    """`draws` is on the counter set `card`, and `shared` is the policy for sharing its memory."""
    typed = {k: v if isinstance(v, dict) else {_TYPES[type(v)]: v} for k, v in attributes.items()}
    made = {"name": name, "attributes": typed}
    if memory:
        made["capacity"] = {"memory": {"value": memory}}
    if shared is not None:
        made["allowMultipleAllocations"] = True
        made["capacity"]["memory"] |= {"requestPolicy": shared} if shared else {}
    if draws:
        made["consumesCounters"] = [{"counterSet": "card", "counters": _counters(draws)}]
    if taint:
        made["taints"] = [{"key": taint, "effect": "NoSchedule"}]
    return made | ({"nodeName": on} if on else {})


def card_counters(**sizes):
    return [{"name": "card", "counters": _counters(sizes)}]


def _counters(amounts):
    return {name: {"value": str(amount)} for name, amount in amounts.items()}


def request(count=1, where=None, of=DRIVER, tolerates=None, memory=None, **exactly):
    """In `where`, `gpu.` stands for the driver's attributes and `has.` for its capacity."""
    if where:
        text = re.sub(r"gpu\.(?!example)", "\0", where).replace(
            "has.", f'device.capacity["{DRIVER}"].'
        )
        text = text.replace("\0", f'device.attributes["{DRIVER}"].')
        exactly["selectors"] = [{"cel": {"expression": text}}]
    if tolerates:
        exactly["tolerations"] = [{"key": tolerates, "operator": "Exists"}]
    if memory:
        exactly["capacity"] = {"requests": {"memory": memory}}
    return {"deviceClassName": of, "count": count, **exactly}


def template(name, *requests, same=None, distinct=None):
    named = [{"name": f"r{n}", "exactly": each} for n, each in enumerate(requests)]
    ties = {"matchAttribute": same, "distinctAttribute": distinct}
    constraints = [
        {key: tie if "/" in tie else f"{DRIVER}/{tie}"} for key, tie in ties.items() if tie
    ]
    devices = {"requests": named, "constraints": constraints}
    return build.manifest("ResourceClaimTemplate", name, spec={"spec": {"devices": devices}})


def claiming(job, *templates):
    claims = [{"name": f"c{n}", "resourceClaimTemplateName": t} for n, t in enumerate(templates)]
    job["spec"]["template"]["spec"]["resourceClaims"] = claims
    return job


async def claim_two_of_three_links(story, *nodes):
    """Each node has two GPUs and reaches the pool `fabric`. The two pods of `train` take a link."""
    for name in nodes:
        await story.devices(name, [{"link": False}] * 2)
    links = [device(f"link-{n}", link=True) for n in range(3)]
    await story.world.apply([slice_manifest("fabric", links, allNodes=True)])
    await story.template("link", where="gpu.link")
    await story.queue("q", **{DRIVER: 8})
    await story.submit("train", claim="link", pods=2)
    await story.world.advance(1000)
