"""An object past a limit is refused by name, and the gang behind it runs."""

import pytest

from gangline_ledger.wording import describe
from gangline_schemas.gangs import MAX_PODS
from gangline_sim.world import World
from tests.support import scenario_manifests as m
from tests.support.gangs import queue
from tests.support.scenario_async import simulated

TOLERATIONS = [{"key": f"example.com/taint-{n}", "operator": "Exists"} for n in range(2000)]
LABELS = {f"label-{n}": "v" * 63 for n in range(15_000)}


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (m.job("big", "q", MAX_PODS + 1, gpus=1), "10,001 pods at once, and the limit is 10,000"),
        (m.job("big", "q", gpus=1, pod={"tolerations": TOLERATIONS}), "the limit is 64,000"),
        (m.manifest("Namespace", "big", metadata={"labels": LABELS}), "the limit is 1,000,000"),
    ],
    ids=["pods", "spec", "record"],
)
@simulated
async def test_the_refusal_names_the_limit(manifest, message):
    async with World() as world:
        await world.apply([*queue("q", gpus=20_000), manifest, m.job("small", "q", gpus=1)])
        await world.advance(10_000)
    facts = [fact for _, fact in world.facts]
    assert any(message in describe(fact) for fact in facts)
    assert [fact.ref.name for fact in facts if fact.type == "GangAdmitted"] == ["small"]
