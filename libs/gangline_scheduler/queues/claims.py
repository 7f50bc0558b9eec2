"""A pod's device claims read under the policy in force: what they ask for, and what they cost."""

from collections import Counter
from collections.abc import Collection, Iterator

from gangline_ledger.policies import Policies
from gangline_scheduler.capacity.devices.asks import names_read, selected
from gangline_scheduler.capacity.devices.inventory import Inventory
from gangline_scheduler.capacity.devices.layouts import Unit, consumption, qualified
from gangline_scheduler.capacity.devices.selectors import selector
from gangline_schemas.base import Amounts
from gangline_schemas.devices import (
    Claim,
    DeviceClassMapping,
    DeviceDemand,
    DeviceRequest,
    QuotaSource,
)
from gangline_schemas.policy import ClaimTemplate, DeviceClass
from gangline_schemas.quantities import DEVICE_CLASS_PREFIX, MAX_AMOUNT, is_device, thousandths
from gangline_schemas.reasons import Reason, Wait

# The first is Kubernetes' own.
_MAX_PER_CLAIM = 32
_MAX_PER_POD = 256


class ClaimReader:
    """Reads one pod. What it cannot read is left out, and is its `problem`."""

    def __init__(
        self, policies: Policies, inventory: Inventory, covered: Collection[str] | None
    ) -> None:
        """`covered` has the resources of the pod's queue. With no queue, nothing is charged."""
        self._policies, self._inventory, self._covered = policies, inventory, covered
        self.problem: Reason | None = None
        self._unmodelled: str | None = None
        self._charged: Counter[str] = Counter()

    def read(
        self, namespace: str, templates: Collection[str], real: Amounts
    ) -> DeviceDemand | None:
        claims = [claim for name in templates if (claim := self._claim(namespace, name))]
        if (devices := sum(r.count for claim in claims for r in claim.requests)) > _MAX_PER_POD:
            self._refuse(
                f"a pod claims {devices} devices, and the limit is {_MAX_PER_POD}: split it"
            )
            claims = []
        extended, renamed = {}, {}
        for resource, count in real.items():
            if count > 0 and (backing := class_behind(resource, self._policies)):
                request = DeviceRequest(name=resource, device_class=backing.name, count=count)
                extended[resource] = self._resolved(request, backing, resource)
                if (name := self._extended_quota(resource, backing)) != resource:
                    renamed[resource] = name
        if not (templates or extended):
            return None
        return DeviceDemand(
            claims=tuple(claims),
            extended=extended,
            charged={name: min(n, MAX_AMOUNT) for name, n in sorted(self._charged.items())},
            renamed=renamed,
            unmodelled=self._unmodelled,
        )

    def _refuse(self, detail: str, kind: Wait = Wait.INVALID) -> None:
        self.problem = self.problem or Reason(type=kind, detail=detail)

    def _claim(self, namespace: str, name: str) -> Claim | None:
        subject, key = f"ResourceClaimTemplate {name}", f"{namespace}/{name}"
        if (template := self._policies.get(ClaimTemplate, key)) is None:
            missing = f"there is no {subject} in namespace {namespace}"
            refused = self._policies.refused.get(("ResourceClaimTemplate", key))
            absent = f"{missing}: create it, or name one that exists"
            self._refuse(f"{subject} was refused: {refused}" if refused else absent)
            return None
        if template.unsupported:
            detail = f"{subject} has {template.unsupported}, whose cost is not known beforehand"
            self._refuse(f"{detail}: ask for a count under `exactly`", Wait.UNSUPPORTED)
            return None
        if (devices := sum(each.count for each in template.claim.requests)) > _MAX_PER_CLAIM:
            limit = f"and a claim holds at most {_MAX_PER_CLAIM}: lower its counts"
            self._refuse(f"{subject} asks for {devices} devices, {limit}")
            return None
        requests = []
        for request in template.claim.requests:
            where = f"request {request.name} of {subject}"
            if (known := self._policies.get(DeviceClass, request.device_class)) is None:
                missing = f"{where} names DeviceClass {request.device_class}, which does not exist"
                self._refuse(f"{missing}: install its driver, or name one that exists")
                return None
            requests.append(self._resolved(request, known, where))
            self._charge(requests[-1], known, where)
        return template.claim.evolve(requests=tuple(requests))

    def _resolved(self, request: DeviceRequest, of_class: DeviceClass, where: str) -> DeviceRequest:
        selectors = (
            *self._usable(of_class.selectors, f"DeviceClass {of_class.name}"),
            *self._usable(request.selectors, where),
        )
        return request.evolve(selectors=selectors)

    def _usable(self, expressions: Collection[str], where: str) -> Iterator[str]:
        for expression in expressions:
            compiled = selector(expression)
            if compiled.invalid:
                problem = f"a selector of {where} does not compile, as {compiled.invalid}"
                self._refuse(f"{problem}: mend it")
            elif compiled.beyond:
                words = f"a selector of {where} that Gangline cannot evaluate ({compiled.beyond})"
                self._unmodelled = self._unmodelled or words
            else:
                yield expression

    def _mappings(self, name: str) -> list[DeviceClassMapping]:
        mappings = self._policies.settings.device_class_mappings or ()
        return [each for each in mappings if name in each.classes]

    def _charge(self, request: DeviceRequest, of_class: DeviceClass, where: str) -> None:
        if self._covered is None:
            return
        mappings = self._mappings(of_class.name)
        for mapping in mappings:
            each = self._measured(mapping, request, where) if mapping.sources else 1
            self._charged[mapping.name] += each * request.count
        if mappings:
            return
        if name := next((n for n in _names(of_class) if n in self._covered), None):
            self._charged[name] += request.count
            return
        self._refuse(
            f"{where} names DeviceClass {of_class.name}, which has no quota: list it in "
            f"resources.deviceClassMappings, or give the queue quota for {of_class.name}"
        )

    def _measured(self, mapping: DeviceClassMapping, request: DeviceRequest, where: str) -> int:
        """The most that one of the devices that it could get would take."""
        amounts = []
        for source in mapping.sources:
            own = [source.selector] if source.selector else []
            selectors = (*self._usable(own, f"the mapping {mapping.name}"), *request.selectors)
            self._inventory.learn(names_read(selectors))
            units = self._inventory.units(source.driver)
            matching = (unit for unit in units if selected(selectors, unit) is True)
            taken = [n for unit in matching for n in _taken(source, request, unit)]
            amounts += [max(taken)] if taken else []
        if not amounts:
            names = " or ".join(source.name for source in mapping.sources)
            self._refuse(
                f"{mapping.name} is charged by {names}, which no device that matches {where} has: "
                "change its selectors, or add such devices"
            )
        return -(-sum(amounts) // 1000)

    def _extended_quota(self, resource: str, backing: DeviceClass) -> str:
        mappings = self._mappings(backing.name)
        if any(mapping.sources for mapping in mappings):
            self._refuse(
                f"{resource} stands for DeviceClass {backing.name}, which is not charged by count: "
                "ask for it with a ResourceClaimTemplate"
            )
        covered = (name for name in (resource, *_names(backing)) if name in (self._covered or ()))
        return mappings[0].name if mappings else next(covered, resource)


def class_behind(resource: str, policies: Policies) -> DeviceClass | None:
    """The class that serves an extended resource: the newest, and then the first by name."""
    if resource.startswith(DEVICE_CLASS_PREFIX):
        return policies.get(DeviceClass, resource.removeprefix(DEVICE_CLASS_PREFIX))
    classes = policies.all(DeviceClass) if is_device(resource) else ()
    backing = (each for each in classes if each.extended_resource == resource)
    return max(backing, key=lambda each: each.created, default=None)


def can_evaluate(of_class: DeviceClass) -> bool:
    return not any(each.invalid or each.beyond for each in map(selector, of_class.selectors))


def with_claims(charged: Amounts, devices: DeviceDemand | None) -> Amounts:
    """A pod's charge, given that of its containers."""
    if devices is None:
        return charged
    total = Counter(devices.charged)
    for resource, amount in charged.items():
        total[devices.renamed.get(resource, resource)] += amount
    return dict(sorted(total.items()))


def _names(of_class: DeviceClass) -> Iterator[str]:
    implicit = DEVICE_CLASS_PREFIX + of_class.name
    return filter(None, (of_class.name, of_class.extended_resource, implicit))


def _taken(source: QuotaSource, request: DeviceRequest, unit: Unit) -> list[int]:
    kind = unit.kind
    if source.is_counter:
        sets = (kind.seen.consumes or {}).values()
        return [thousandths(each[source.name]) for each in sets if source.name in each]
    name = qualified(kind.driver, source.name)
    if (capacity := kind.capacity.get(name)) is None:
        return []
    asked = {qualified(kind.driver, key): n for key, n in (request.capacity or {}).items()}
    amount = consumption(capacity, asked.get(name))
    return [] if amount is None else [amount]
