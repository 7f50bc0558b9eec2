"""What the reading commands cost behind a backlog, and after a long history.

Each figure is the processor time of a whole command, with the server's where it asks one.
"""

import asyncio
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import records
from benchmarks.backlog import Backlog
from benchmarks.figures import Figure
from benchmarks.history import leading, url_in
from benchmarks.load import cpu_s
from gangline_ledger.fence import Fence
from gangline_log import snapshots
from gangline_log.connect import open_log
from gangline_log.name_index import Indexer
from gangline_runtime.logs import log_only_warnings
from gangline_scheduler import VERSION, Scheduler, StoredState
from gangline_schemas.journal import Claim, Step
from gangline_schemas.topics import Topic
from gangline_stack.processes import free_port
from tests.support.differing import Driver

WAITING, NODES = 2000, 200
SHORT, LONG = 10_000, 1_000_000
# The history is one stretch of real steps, written again and again under other names and times.
_STRETCH, _STRETCH_MS = 1000, 86_400_000 // 10
_BEGAN_MS, _ENDED_MS, _NUMBER = 1_111_111_111_111, 1_222_222_222_222, 987_654_321


def figures(runs: int) -> Iterator[Figure]:
    log_only_warnings()
    with TemporaryDirectory() as folder:
        empty, full, short, long = (Path(folder, n) for n in ("empty", "full", "short", "long"))
        asyncio.run(_queue_gangs(empty, 0))
        last = asyncio.run(_queue_gangs(full, WAITING))
        asyncio.run(_finish_gangs(short, SHORT))
        asyncio.run(_finish_gangs(long, LONG))
        for _ in range(runs):
            yield from _behind_a_backlog(empty, full, last)
            for name, words in _ABOUT_THE_PAST.items():
                short_s, long_s = (_command_s(*words, "--log", url_in(p)) for p in (short, long))
                yield Figure(f"{name}, 1,000,000 gangs / 10,000", long_s / short_s, 3)
                yield Figure(f"{name}, 1,000,000 gangs, s", long_s)


_ABOUT_THE_PAST = {
    "why of a gang of the last day": ("why", "default/5-train-7"),
    "why of the oldest gang": ("why", "default/oldest-train-7"),
    "A day's usage": ("usage", "--since", "24h"),
}


def _behind_a_backlog(empty: Path, full: Path, last: str) -> Iterator[Figure]:
    """With no gang to ask `why` about, the empty cluster's time is that of `status`."""
    questions = {"status": ("status",), "why": ("why", f"default/{last}")}
    empty_s = _command_s("status", "--log", url_in(empty))
    yield Figure("status of an empty cluster, s", empty_s)
    for name, words in questions.items():
        spent_s = _command_s(*words, "--log", url_in(full))
        yield Figure(f"{name} from the log, 2,000 waiting / none", spent_s / empty_s, 2)
    empty_s = _served_s(empty, "status")
    for name, words in questions.items():
        yield Figure(
            f"{name} from a server, 2,000 waiting / none", _served_s(full, *words) / empty_s, 2
        )


def _command_s(*words: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "gangline_cli", *words]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _served_s(folder: Path, *words: str) -> float:
    """The server has read the log, and has yet to index the state or to forecast."""
    with _serving(folder) as (url, server):
        _command_s("status", "--server", url)
        asyncio.run(_move_on(folder))
        server_s = cpu_s([server])
        return _command_s(*words, "--server", url) + cpu_s([server]) - server_s


@contextmanager
def _serving(folder: Path) -> Iterator[tuple[str, psutil.Process]]:
    address = f"127.0.0.1:{free_port()}"
    words = ("queries", "--log", url_in(folder), "--listen", address)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen([sys.executable, "-m", "gangline_cli", *words], **quiet) as server:
        try:
            while not any(each.status == "LISTEN" for each in server.net_connections()):
                time.sleep(0.1)
            yield f"http://{address}", server
        finally:
            server.kill()


async def _move_on(folder: Path) -> None:
    """One more step, and time for the server's estimates to grow old."""
    async with leading(folder) as leader:
        await leader.feed([records.passed()])
    await asyncio.sleep(5 if leader.admission.ledger.gangs else 0)


async def _queue_gangs(folder: Path, waiting: int) -> str:
    """Returns the name of the latest gang."""
    fed = Backlog("plain quota", "fixed", NODES, waiting).fed
    async with leading(folder) as leader:
        for inputs in filter(None, fed if waiting else fed[:1]):
            await leader.feed(each.record for each in inputs)
            while leader.admission.committed.scheduler.busy:
                await asyncio.sleep(0.005)
        return (
            max((g.created_ms, g.ref.name) for g in leader.admission.ledger.gangs.values())[1]
            if waiting
            else ""
        )


async def _finish_gangs(folder: Path, gangs: int) -> None:
    state, steps, opening = _one_stretch()
    lines, stretches = list(state.dump()), gangs // _STRETCH
    first_ms = time.time_ns() // 1_000_000 - stretches * _STRETCH_MS
    head = {"cluster": "bench", "log": "bench", "epoch": 1, "nonce": "bench"}

    def step(facts: list, time_ms: int, number: int = _NUMBER) -> bytes:
        fields = {"core": VERSION, "positions": Fence().positions, "facts": tuple(facts)}
        return Step(**head, **fields, number=number, time_ms=time_ms).encode()

    templates, number = [step(facts, time_ms) for time_ms, facts in steps], 1
    async with open_log(url_in(folder), create=True) as log:
        claim, indexer = Claim(**head, time_ms=first_ms).encode(), Indexer(log)
        await log.append(Topic.JOURNAL, [claim, step(opening, first_ms, number)])
        for index in range(stretches):
            at_ms, values = first_ms + index * _STRETCH_MS, []
            mark = b"%d" % (stretches - index) if index else b"oldest"
            for value in templates:
                value = value.replace(b"%d" % _NUMBER, b"%d" % (number := number + 1))
                value = value.replace(b"%d" % _BEGAN_MS, b"%d" % at_ms)
                value = value.replace(b"%d" % _ENDED_MS, b"%d" % (at_ms + 60_000))
                value = value.replace(b'"train-', b'"%s-train-' % mark)
                values.append(value.replace(b'"000000', b'"%06d' % index))
            await log.append(Topic.JOURNAL, values)
            fence = Fence(**head, offset=number + 1, number=number, time_ms=at_ms + 60_000)
            await snapshots.write(log, fence, lines)
            await indexer.catch_up()


def _one_stretch() -> tuple[StoredState, list[tuple[int, list]], list]:
    """The state after it, its steps with their times, and the facts that set up the cluster."""
    driver, steps = Driver(Scheduler(state := StoredState())), []
    opening = driver.feed(list(records.policy(1, 8 * _STRETCH)))
    driver.now_ms = _BEGAN_MS
    gangs = [records.waiting(number, 0) for number in range(_STRETCH)]
    steps += ((_BEGAN_MS, driver.feed(gangs[n : n + 2])) for n in range(0, _STRETCH, 2))
    driver.now_ms = _ENDED_MS
    steps += ((_ENDED_MS, driver.feed([driver.finished(gang.uid)])) for gang in gangs)
    return state, steps, opening
