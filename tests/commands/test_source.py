"""One Source, asked again and again while the log grows and is trimmed."""

import asyncio
import threading

import pytest

from gangline_admission.retention import trim
from gangline_api.queries import estimates, gang
from gangline_api.queries.catalog import ask
from gangline_api.queries.source import Source
from gangline_api.questions import (
    AskHistory,
    AskProgress,
    AskStatus,
    AskTimeline,
    AskWhy,
    BadQuestion,
)
from gangline_kube.resources import JOBS
from gangline_log import snapshots
from gangline_log.connect import open_log
from gangline_scheduler.cycle.explanation import Explainer
from gangline_schemas import keys
from gangline_schemas.inputs import Timer
from gangline_sim.site import StoppedClock
from gangline_workloads.kinds.pod_members import GROUP_NAME
from tests.commands.logs import busy_morning, flavor, job, minute, ms, node, played, queue, submit
from tests.support.kinds import examples
from tests.support.replay import state_at


async def set_up(world):
    await world.apply([node("n", gpus=8), flavor("default"), *queue("q", gpus=8)])


def test_a_source_that_is_kept_open_answers_as_a_new_one_does():
    async def story(world):
        await busy_morning(world)
        async with Source(world.log, world.clock) as kept:
            for at in (minute(3), minute(10.1), None, minute(5), minute(5), minute(40), "1m"):
                async with Source(world.log, world.clock) as new:
                    for question in (AskStatus(at=at), AskWhy(gang="tts", at=at)):
                        assert await ask(kept, question) == await ask(new, question)
                await submit(world, job(f"more-{world.elapsed_ms}", "vision", gpus=1))

    played(story)


def test_the_timeline_has_each_state_and_links_a_preemption_to_its_cause():
    async def story(world):
        await busy_morning(world)
        async with Source(world.log, world.clock) as source:
            return await ask(source, AskTimeline(at=minute(15), since="10m"))

    bars = {bar.ref.name: bar for bar in played(story).bars.items}
    assert [(span.state, span.from_ms, span.to_ms) for span in bars["tts"].spans] == [
        ("Running", ms(5), ms(10)),
        ("Draining", ms(10), ms(10) + 20_000),
        ("Waiting", ms(10) + 20_000, None),
    ]
    assert [each.by_uid for each in bars["tts"].preemptions] == [bars["detect"].uid]
    assert (bars["detect"].outcome, "stuck" in bars) == (None, False)


def test_a_name_that_is_used_again_means_the_gang_of_that_time():
    async def story(world):
        await set_up(world)
        await submit(world, job("train", "q", gpus=1))
        await world.cluster.delete(JOBS, "default", "train")
        await submit(world)
        await submit(world, job("train", "q", 2, gpus=1))
        async with Source(world.log, world.clock) as source:
            old = (await ask(source, AskWhy(gang="train", at=minute(1.9)))).gang
            new = (await ask(source, AskWhy(gang="train"))).gang
            assert (old.state, old.pods, new.state, new.pods) == ("Deleted", 1, "Running", 2)
            assert (await ask(source, AskWhy(gang=old.uid))).gang == old

    played(story)


def test_after_a_trim_it_says_how_far_back_history_goes():
    async def story(world):
        await set_up(world)
        async with Source(world.log, world.clock) as source:
            await submit(world, job("old", "q", gpus=1))
            assert (await ask(source, AskHistory(gang="old"))).complete
            await submit(world, job("new", "q", gpus=1), then_minutes=5)
            state, fence = await state_at(world.log)
            await snapshots.write(world.log, fence, state.dump())
            await trim(world.log, ms(5))
            assert not (await ask(source, AskHistory(gang="old"))).complete
            assert (await ask(source, AskWhy(gang="old", at=minute(2)))).gang.state == "Running"
            with pytest.raises(BadQuestion, match=f"history begins at {minute(1)}"):
                await ask(source, AskStatus(at=minute(0.5)))

    played(story)


def test_estimates_go_by_the_run_times_that_were_known_then():
    async def story(world):
        await set_up(world)
        await submit(
            world,
            *(job(f"j{n}", "q", gpus=8, **{"run-for": "10m"}) for n in range(5)),
            then_minutes=36,
        )
        async with Source(world.log, world.clock) as source:
            early, late = [
                (await ask(source, AskWhy(gang="j4", at=at))).gang for at in (minute(5), None)
            ]
        assert early.estimate.start_ms is None
        assert (late.estimate.start_ms, late.estimate.basis) == (ms(40), "going by past run times")

    played(story)


def test_a_backlog_of_one_class_is_explained_once_and_listed_in_part(monkeypatch):
    explained, explain = [], Explainer._work_out

    async def story(world):
        await set_up(world)
        await submit(world, *(job(f"j{n}", "q", gpus=8) for n in range(100)))
        monkeypatch.setattr(
            Explainer, "_work_out", lambda *args: explained.append(1) or explain(*args)
        )
        async with Source(world.log, world.clock) as source:
            return (await ask(source, AskStatus(limit=20, estimates=False))).waiting

    waiting = played(story)
    assert ([row.position for row in waiting.items], waiting.total) == (list(range(1, 21)), 99)
    assert len(explained) == 2  # The first of the class, and all the rest.


async def test_other_questions_are_answered_while_a_forecast_runs(busy_log, monkeypatch):
    began, may_end, forecast = threading.Event(), threading.Event(), estimates.estimate_starts

    def slow(*args, **options):
        if not began.is_set():
            began.set()
            assert may_end.wait(60)
        return forecast(*args, **options)

    monkeypatch.setattr(estimates, "estimate_starts", slow)
    async with open_log(busy_log) as log, Source(log) as source:
        why = asyncio.create_task(ask(source, AskWhy(gang="large", at=minute(5))))
        await asyncio.to_thread(began.wait, 60)
        assert (await ask(source, AskWhy(gang="later", at=minute(5)))).gang.estimate
        # It moves the very state on that the forecast was taken from.
        assert (await ask(source, AskStatus(at=minute(12)))).waiting.items[0].estimate
        assert not why.done()
        may_end.set()
        assert (await why).gang.estimate.start_ms == ms(60)


def test_a_deadline_that_nobody_reports_is_a_problem_and_a_quiet_log_is_none():
    async def story(world):
        await set_up(world)
        await submit(world, job("stuck", "q", gpus=1, node="nowhere"))

        async def problem(at_minute):
            async with Source(world.log, StoppedClock(ms(at_minute))) as source:
                return (await ask(source, AskProgress())).problem

        assert await problem(5.1) is None
        assert f"A deadline of default/stuck passed at {minute(5)}" in await problem(5.5)
        await submit(world, then_minutes=4.5)
        assert await problem(5.5) is None

    played(story)


def test_every_timer_has_words():
    assert set(gang._WHEN_DUE) == set(Timer) - {Timer.ALLOWANCE}


def test_a_pod_group_is_found_by_its_pod_and_its_pod_sets_are_told_by_their_requests():
    def group(name):
        pods = examples("PodGroup")
        for pod in pods:
            pod["metadata"]["name"] += f"-{name}"
            pod["metadata"]["labels"] |= {keys.QUEUE: "q", GROUP_NAME: name}
            pod["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": "2"}}
        return pods

    async def story(world):
        await set_up(world)
        await submit(world, *group("first"))
        await submit(world, *group("second"))
        async with Source(world.log, world.clock) as source:
            names = "pod/ring-leader-first", "podgroup/second"
            return [(await ask(source, AskWhy(gang=name))).gang for name in names]

    first, second = played(story)
    assert str(first.ref) == "default/podgroup/first"
    assert "pod set of 3 pods with 2 gpu: needs 6 nvidia.com/gpu" in second.message
