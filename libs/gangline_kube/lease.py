"""Who should try to lead. The journal is the fence, so the Lease only has to be mostly right."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

import structlog

from gangline_kube.cluster import Cluster, ClusterError, Conflict, NotFound, Object
from gangline_kube.resources import LEASES
from gangline_runtime.clock import Clock
from gangline_schemas.keys import SYSTEM_NAMESPACE

log = structlog.get_logger()

LEASE_S = 10
_RENEW_S = 2.0
_STANDBY_POLL_S = 1.0
_REQUEST_S = 4.0
_RELEASE_S = 2.0


async def lead(
    cluster: Cluster, clock: Clock, name: str, identity: str, work: Callable[[], Awaitable[None]]
) -> None:
    """Run `work` whenever this process holds the Lease; return or raise when the work does.

    Only the sight of another holder cancels the work: while the API server is away nobody else
    can take the Lease either. `identity` must be unique to the process.
    """
    lease = _Lease(cluster, clock, name, identity)
    try:
        while True:
            while not await lease.claim():
                await asyncio.sleep(_STANDBY_POLL_S)
            log.info("leading", lease=name, identity=identity)
            working = asyncio.ensure_future(work())
            renewing = asyncio.ensure_future(lease.renew_until_lost())
            try:
                await asyncio.wait((working, renewing), return_when=asyncio.FIRST_COMPLETED)
                if working.done():
                    return working.result()
                renewing.result()
            finally:
                working.cancel()
                renewing.cancel()
                await asyncio.gather(working, renewing, return_exceptions=True)
            log.warning("another replica leads, standing by", lease=name, leader=lease.holder)
    finally:
        await lease.release()


class _Lease:
    def __init__(self, cluster: Cluster, clock: Clock, name: str, identity: str) -> None:
        self._cluster, self._clock, self._name, self._identity = cluster, clock, name, identity
        self.holder = ""
        self._version = ""
        self._changed_at = 0.0

    async def claim(self) -> bool:
        """Take or renew the Lease if it is free, ours or expired."""
        try:
            async with asyncio.timeout(_REQUEST_S):
                return await self._claim()
        except Conflict:
            return False
        except (ClusterError, TimeoutError) as error:
            log.warning("cannot reach the lease", lease=self._name, error=str(error) or "timeout")
            return False

    async def renew_until_lost(self) -> None:
        while self.holder in ("", self._identity):
            await asyncio.sleep(_RENEW_S)
            await self.claim()

    async def release(self) -> None:
        if self.holder != self._identity:
            return
        with suppress(ClusterError, TimeoutError):
            async with asyncio.timeout(_RELEASE_S):
                self._observe(await self._cluster.get(LEASES, SYSTEM_NAMESPACE, self._name))
                if self.holder == self._identity:
                    await self._write({"holderIdentity": None})

    async def _claim(self) -> bool:
        now = datetime.fromtimestamp(self._clock.now_ms() / 1000, UTC)
        stamp = now.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": LEASE_S,
            "renewTime": stamp,
        }
        try:
            lease = await self._cluster.get(LEASES, SYSTEM_NAMESPACE, self._name)
        except NotFound:
            metadata = {"name": self._name, "namespace": SYSTEM_NAMESPACE}
            body = {"metadata": metadata, "spec": spec | {"acquireTime": stamp}}
            self._observe(await self._cluster.create(LEASES, body))
            return True
        self._observe(lease)
        if self.holder != self._identity:
            # Our own monotonic time judges expiry, so skew between machines does not matter.
            theirs = lease.get("spec", {})
            quiet_s = asyncio.get_running_loop().time() - self._changed_at
            if self.holder and quiet_s < theirs.get("leaseDurationSeconds", LEASE_S):
                return False
            transitions = theirs.get("leaseTransitions", 0) + 1
            spec |= {"acquireTime": stamp, "leaseTransitions": transitions}
        await self._write(spec)
        return True

    async def _write(self, spec: Object) -> None:
        patch = {"metadata": {"resourceVersion": self._version}, "spec": spec}
        self._observe(await self._cluster.patch(LEASES, SYSTEM_NAMESPACE, self._name, patch))

    def _observe(self, lease: Object) -> None:
        self.holder = lease.get("spec", {}).get("holderIdentity") or ""
        if lease["metadata"]["resourceVersion"] != self._version:
            self._version = lease["metadata"]["resourceVersion"]
            self._changed_at = asyncio.get_running_loop().time()
