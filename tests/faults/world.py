"""The real services under a supervisor, with faults between them and everything else."""

import asyncio
from hashlib import blake2s
from itertools import count

from gangline_admission.journal_writer import Deposed
from gangline_admission.service import Admission
from gangline_evictor.service import Evictor
from gangline_log.log import LogGap
from gangline_log.memory import MemoryLog
from gangline_schemas.topics import INPUTS, Topic
from gangline_sim.cluster import MemoryCluster
from gangline_sim.loop import VirtualClock
from gangline_sim.world import SERVICES, Handles, World
from tests.faults.checker import Checker
from tests.faults.processes import Process, allow_pauses, now_s
from tests.faults.training_operator import TrainingOperator
from tests.faults.truth import Truth
from tests.faults.violation import Violation
from tests.faults.wires import FaultyCluster, FaultyLog

MISHAPS = ("kill", "pause", "outage", "jump_clock", "corrupt", "empty_log")
LONGEST_JUMP_S = 100
_LEASE_S = 10


class _WatchedLog(MemoryLog):
    """`whole` has every record but the snapshots, and is never trimmed."""

    def __init__(self, listener):
        super().__init__()
        self.listener, self.whole = listener, MemoryLog()

    async def append(self, topic, values):
        end = (await self.bounds(topic)).end
        await super().append(topic, values)
        if topic is not Topic.SNAPSHOTS:
            await self.whole.append(topic, values)
        for offset, value in enumerate(values, end) if self.listener else ():
            self.listener(topic, offset, value)


class FaultyWorld(World):
    def __init__(self, plan, weather, note):
        pick = weather.random.choice
        lag_ms = pick([0, 0, 50, 1500])
        super().__init__(job_lag_ms=lag_ms, views=plan.views, keep_facts=False)
        self.plan, self.weather, self._print = plan, weather, note
        self.truth = Truth(self.store)
        self.checker = Checker(plan, self.truth, self.latest_ms, self.note)
        self.log = _WatchedLog(self._appended)
        self.digest, self.records = blake2s(), 0
        self._replicas = {service: pick([1, 1, 2]) for service in SERVICES}
        self._processes = {service: [] for service in SERVICES}
        self._serials, self._ahead_ms = count(1), 0
        # The furthest that any clock has been off.
        self.skew_s = 0
        self._clocks = {service: VirtualClock() for service in SERVICES}
        self._wanted = asyncio.Event()
        self._awaited = (), None
        allow_pauses(self._loop)
        self._obey_outages(TrainingOperator(self.store, lag_ms))

    async def __aenter__(self):
        self._supervisor = asyncio.create_task(self._supervise())
        self._supervisor.add_done_callback(self._ended)
        self._replenish()
        return self

    async def __aexit__(self, *_):
        self._print = None
        self._supervisor.cancel()
        for process in self._all():
            process.kill()
        await asyncio.sleep(0)

    def note(self, event):
        if self._print:
            self._print(now_s(), event)
        types, found = self._awaited
        if isinstance(event, dict) and event.get("type") in types and not found.done():
            found.set_result(event["ref"]["name"])

    def next_fact(self, types):
        """Gives the name of the gang, as soon as the journal has one of these."""
        self._awaited = types, self._loop.create_future()
        return self._awaited[1]

    def latest_ms(self):
        return self.clock.now_ms() + self._ahead_ms

    def handles(self, service, process):
        return Handles(
            FaultyLog(self.log, process, self.weather),
            FaultyCluster(MemoryCluster(self.store), process, self.weather),
            self._clocks[service],
        )

    def leader(self):
        [process] = (p for p in self._processes["admission"] if p.turn.is_set())
        return process.admission

    def suffer(self, mishap):
        random, weather = self.weather.random, self.weather
        victim = random.choice(self._all() or [None])
        if mishap == "kill" and victim:
            victim.kill()
        elif mishap == "pause" and victim:
            victim.pause(random.uniform(5, 90))
        elif mishap == "outage":
            thing, span_s = random.choice(["log", "api", "partition"]), random.uniform(1, 90)
            self.note(f"{thing} outage for {span_s:.3f} s")
            weather.out_until_s[thing] = now_s() + max(span_s, weather.outage_s(thing))
        elif mishap == "jump_clock":
            service, jump_ms = random.choice(SERVICES), random.randint(-1000, 1000) * LONGEST_JUMP_S
            self.note(f"the {service}'s clock is off by {jump_ms} ms")
            self._clocks[service].offset_ms = jump_ms
            self._ahead_ms = max(self._ahead_ms, jump_ms)
            self.skew_s = max(self.skew_s, abs(jump_ms) / 1000)
        elif mishap == "corrupt":
            junk = random.choice([b"", b"\xff{", b"[]", b'{"type":"Gone"}', b'{"type":"Other"}'])
            self._loop.create_task(self.log.append(random.choice(INPUTS), [junk]))
        elif mishap == "empty_log":
            self.note("the log is emptied")
            for process in self._all():
                process.kill()
            self.log.listener, self.log = None, _WatchedLog(self._appended)
            self.checker.begin_log()

    def heal(self):
        self.note("faults stop")
        self.weather.odds.clear()
        self._replenish()
        # An idle standby polls, which would be most of the run.
        self._replicas["admission"] = 1
        for standby in [p for p in self._processes["admission"] if not p.turn.is_set()]:
            standby.kill()
        for clock in self._clocks.values():
            clock.offset_ms = 0

    def _appended(self, topic, offset, value):
        self.digest.update(value)
        self.records += 1
        self._checked(self.checker.appended, topic, offset, value)

    def _checked(self, check, *arguments):
        try:
            check(*arguments)
        except Violation as violation:
            self._loop.call_exception_handler({"exception": violation})

    def _all(self):
        return [p for processes in self._processes.values() for p in processes if not p.dead]

    async def _supervise(self):
        """Restarts what died, and plays the Lease: a silent leader's standby gets its turn."""
        while await self._wanted.wait():
            await asyncio.sleep(0.1 + self.weather.span_s())
            self._wanted.clear()
            self._replenish()
            if any(process.paused_s is not None for process in self._processes["admission"]):
                self._wanted.set()

    def _replenish(self):
        for service, processes in self._processes.items():
            processes[:] = [process for process in processes if not process.dead]
            while len(processes) < self._replicas[service]:
                self._launch(service)
        admissions = self._processes["admission"]
        heard = [p for p in admissions if p.paused_s is None or now_s() - p.paused_s < _LEASE_S]
        if not any(process.turn.is_set() for process in heard):
            (heard[0] if heard else self._launch("admission")).turn.set()

    def _launch(self, service):
        process = Process(f"{service}{next(self._serials)}", self.note, self._wanted.set)
        handles = self.handles(service, process)
        if service == "admission":
            process.turn = asyncio.Event()
            process.admission = Admission(*handles, nonce=process.name, views=self._views)
            process.start(process.admission.run(process.turn))
        elif service == "evictor":
            process.start(Evictor(handles.log, handles.clock).run())
        else:
            process.start(self._process(service, handles, None))
        process.task.add_done_callback(lambda task: self._exited(process, task))
        self._processes[service].append(process)
        return process

    def _exited(self, process, task):
        process.dead = True
        self._wanted.set()
        # A leader that slept through a trim finds a gap where it would have read the next claim.
        if not task.cancelled() and isinstance(task.exception(), Deposed | LogGap):
            self.note(f"{process.name} exits: {task.exception()}")
        else:
            self._ended(task)

    def _obey_outages(self, operator):
        """Kubernetes' own controllers need the API server too."""

        def waiting(work, again):
            def run(subject):
                out_s = self.weather.outage_s("api")
                return again(out_s + 0.001, subject) if out_s else work(subject)

            return run

        jobs, kubelet, later = self.job_controller, self.kubelet, self._loop.call_later
        jobs._sync = waiting(jobs._sync, lambda s, uid: later(s, jobs._sync, uid))
        operator.sync = waiting(operator.sync, lambda s, name: later(s, operator.sync, name))
        kubelet._look = waiting(kubelet._look, lambda s, run: kubelet._look_in(s * 1000, run))
