"""The log and the cluster as one process sees them through faults."""

import asyncio
from contextlib import aclosing, asynccontextmanager, suppress
from contextvars import Context
from functools import partial

from gangline_kube.cluster import ClusterError, Expired, Unreachable
from gangline_log.log import LogUnavailable

# A client gives up on a request after about this long.
_REFUSAL_S = 2


class _Wire:
    write_danger = 1

    def __init__(self, inner, process, weather):
        self._inner, self._process, self._weather = inner, process, weather

    async def _travel(self, danger=1):
        """One way of a request. The process may freeze or die with it in the air."""
        process, weather = self._process, self._weather
        if weather.strikes("slow"):
            await asyncio.sleep(weather.random.uniform(0, 0.3))
        if weather.strikes("pause", danger):
            process.pause(weather.span_s())
            await asyncio.sleep(0)
        if weather.strikes("crash", danger):
            process.kill()
        if process.dead:
            raise asyncio.CancelledError

    async def _reach(self, danger=1):
        await self._travel(danger)
        if out_s := self._weather.outage_s(*self.outages):
            await asyncio.sleep(min(out_s, _REFUSAL_S))
            raise self.error("an outage")
        if self._weather.strikes("fail"):
            raise self.error("a dropped request")

    async def _read(self, request):
        await self._reach()
        answer = await request()
        await self._travel()
        return answer

    async def _write(self, what, request):
        await self._reach(self.write_danger)
        if self._weather.strikes("delay"):
            self._land_later(what, request)
            raise self.error("a delayed write")
        answer = await request()
        if self._weather.strikes("duplicate"):
            self._land_later(what, request)
        await self._travel()
        if self._weather.strikes("lost-ack"):
            raise self.error("a lost acknowledgement")
        return answer

    def _land_later(self, what, request):
        """It is the network's now, so it outlives the process."""

        async def land(span_s):
            await asyncio.sleep(span_s)
            await asyncio.sleep(self._weather.outage_s(*self.outages))
            with suppress(ClusterError):
                await request()
                self._process.note(f"{self._process.name}'s {what} landed {span_s:.3f} s late")

        asyncio.get_running_loop().create_task(land(self._weather.span_s()), context=Context())


class FaultyLog(_Wire):
    error, outages = LogUnavailable, ("log",)
    has_tables = False

    async def append(self, topic, values):
        await self._write(f"append to {topic}", partial(self._inner.append, topic, list(values)))

    async def trim(self, topic, before):
        await self._write(f"trim of {topic}", partial(self._inner.trim, topic, before))

    async def bounds(self, topic):
        return await self._read(partial(self._inner.bounds, topic))

    @asynccontextmanager
    async def follow(self, positions):
        async with self._inner.follow(positions) as reader:
            yield _FaultyReader(reader, self._process, self._weather)


class _FaultyReader(_Wire):
    """Topics arrive independently, as Kafka's partitions do."""

    error, outages = LogUnavailable, ("log",)
    _fetched = ()

    async def read(self):
        self._fetched = self._fetched or await self._inner.read()
        await self._reach()
        records, self._fetched = self._fetched, ()
        if self._weather.strikes("lag"):
            topic = self._weather.random.choice(records).topic
            self._fetched = [record for record in records if record.topic != topic]
            return [record for record in records if record.topic == topic]
        return records


class FaultyCluster(_Wire):
    # In a partition the cluster carries on without us. When the API server is out, nothing moves.
    error, outages = Unreachable, ("api", "partition")
    # These writes are few, and the moments between them matter most.
    write_danger = 15

    async def list(self, resource, *arguments, **options):
        await self._reach()
        async for page in self._inner.list(resource, *arguments, **options):
            await self._lag(resource, danger=2)
            await self._travel()
            yield page

    async def watch(self, resource, *arguments, **options):
        await self._reach()
        async with aclosing(self._inner.watch(resource, *arguments, **options)) as changes:
            async for change in changes:
                await self._lag(resource)
                if self._weather.strikes("expire"):
                    raise Expired("too old resource version")
                await self._reach()
                yield change

    async def _lag(self, resource, danger=1):
        if self._weather.strikes("lag", danger):
            span_s = self._weather.span_s()
            self._process.note(f"{self._process.name}'s {resource.kind} lags {span_s:.3f} s")
            await asyncio.sleep(span_s)

    async def get(self, *arguments):
        return await self._read(partial(self._inner.get, *arguments))

    async def create(self, resource, body):
        return await self._write("create", partial(self._inner.create, resource, body))

    async def patch(self, resource, namespace, name, patch, **options):
        request = partial(self._inner.patch, resource, namespace, name, patch, **options)
        return await self._write(f"patch of {name}", request)

    async def delete(self, resource, namespace, name, **options):
        request = partial(self._inner.delete, resource, namespace, name, **options)
        await self._write(f"deletion of {name}", request)
