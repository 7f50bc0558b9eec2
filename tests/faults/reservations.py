"""A gang for which others were evicted starts as soon as they have gone."""

from math import inf

import orjson

from tests.faults import truth as real
from tests.faults.violation import require

# What can rightly take away room that was reserved, whichever gang it happens to.
_UPSETS = ("GangAdopted", "PodsStuck", "StopWithdrawn", "PolicyChanged")
_OWN_UPSETS = ("GangChanged", "GangDeactivated", "GangEnded", "StopOrdered")
_OWN_UPSETS += ("GangStopped", "GrowthRequested", "GrowthWithdrawn", "ShrinkOrdered")
_LEAVES = ("StopOrdered", "GangStopped", "GangEnded", "PodsTerminating")


class Reservations:
    def __init__(self, truth):
        self._truth = truth
        # By uid, the name of each waiting preemptor, and the gangs whose pods are going.
        self.owed, self._leaving = {}, set()
        self._nodes_read = 0
        # By uid: each preemptor's nodes, and the reported pods that may be in its way.
        self._nodes, self._by_hand, self._terminating = {}, {}, {}

    def pod_reported(self, offset, value):
        if not (b'"uid"' in value and b'"source":"Pod"' in value):
            return
        record = orjson.loads(value)
        uid, pod = record["uid"], {"node": record.get("node"), "seen": offset, "gone": inf}
        if record["type"] == "Gone":
            for known in filter(None, (self._by_hand.get(uid), self._terminating.get(uid))):
                known["gone"] = min(known["gone"], offset)
        # A copy that passes the hold has the original's labels, but no pin.
        if pod["node"] and not ("attempt" in record.get("member", {}) and "pinnedTo" in record):
            self._by_hand.setdefault(uid, pod)
        if "goneByMs" in record:
            self._terminating.setdefault(uid, pod | {"node": pod["node"] or record.get("pinnedTo")})

    def follow(self, step, holdings, latest_ms):
        """`holdings` are as the step has left them."""
        if step["positions"]["nodes"] != self._nodes_read:
            self._nodes_read = step["positions"]["nodes"]
            self.owed.clear()
        dropped = {}
        for fact in step["facts"]:
            uid, kind = fact.get("gang"), fact["type"]
            if kind in _LEAVES:
                self._leaving.add(uid)
            elif kind in ("GangReleased", "StopWithdrawn"):
                self._leaving.discard(uid)
            if kind == "CapacityReserved" and fact["victims"]:
                self.owed[uid] = fact["ref"]["name"]
                places = (piece.get("placement", {}) for piece in fact["grant"]["slices"])
                self._nodes[uid] = {node for place in places for node in place.get("nodes", ())}
            elif kind == "ReservationDropped" and uid in self.owed:
                dropped[uid] = self.owed.pop(uid)
            elif kind == "GangAdmitted" or "added" in fact or kind in _OWN_UPSETS:
                self.owed.pop(uid, None)
                dropped.pop(uid, None)
            elif kind in _UPSETS:
                self.owed.clear()
                dropped.clear()
        reshaped = any(fact["type"] == "GangReshaped" for fact in step["facts"])
        # Spare pods that stick are given up on as a whole victim's are, but with no `PodsStuck`.
        stuck = reshaped and self._truth.has_stuck_pods(latest_ms)
        # Pods of a workload that was started by hand take nodes, whoever is promised them.
        lost = self._clear_of(self._by_hand, dropped, step)
        kept = not lost or stuck or self._has_orphans(step)
        require(kept, f"a preemptor lost its reservation: {lost}")
        self._leaving &= holdings.keys()
        free = self._clear_of(self._terminating, self.owed, step)
        waits_for_nobody = free and not (self._leaving or any(h.leaving for h in holdings.values()))
        require(not waits_for_nobody, f"a preemptor did not start: {free}")

    def _clear_of(self, pods, preemptors, step):
        """The names of those on whose nodes the step knew none of these pods."""
        read = step["positions"]["pods"]
        taken = {pod["node"] for pod in pods.values() if pod["seen"] < read <= pod["gone"]}
        return [name for uid, name in preemptors.items() if taken.isdisjoint(self._nodes[uid])]

    def _has_orphans(self, step):
        """A victim that was deleted without its pods cannot be stopped, and this step finds out."""
        staying = (f for f in step["facts"] if f["type"] == "PodsTerminating")
        names = (f["ref"]["name"] for f in staying if f["ref"]["kind"] != "PodGroup")
        gone = (name for name in names if not self._truth.workload(name))
        return any(real.is_staying(pod) for name in gone for pod in self._truth.pods(name))
