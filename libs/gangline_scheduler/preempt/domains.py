"""Victims for a gang that needs whole topology domains.

Taken in the queue's own order, victims would be spread over every rack before one was free. So the
lowest standing that is enough is found first, and nobody above it is touched. Each domain's cost is
then estimated from what its nodes gain, and the cheapest few are searched with their victims first.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from gangline_ledger.gang import LIVE, Gang
from gangline_scheduler.capacity.capacity import nodes_of
from gangline_scheduler.capacity.fitting import Choices, FitOptions, Fitter, slice_of
from gangline_scheduler.capacity.nodes import Need
from gangline_scheduler.capacity.nodes.levels import Site, levels_of
from gangline_scheduler.capacity.overlay import Overlay
from gangline_scheduler.preempt.victims import Preemption
from gangline_schemas.quantities import is_device
from gangline_schemas.topology import required_levels

_DOMAINS_SEARCHED = 6
# A search places the pods once for each victim. No more begin after this many pods in all.
_EFFORT = 2_000
# Gains are counted in such parts of a pod, which up to sixteen victims share evenly.
_POD = 720_720

# Looks for victims among the candidates, taken in the order of these indexes.
Search = Callable[[Sequence[int]], Preemption | None]


class _Offer(NamedTuple):
    """Candidates whose going should give a domain room for the pod set, or for one more slice."""

    # Their standings, highest first, so that the lower and then the fewer are the cheaper.
    cost: list[int]
    victims: list[int]
    # Every candidate that is any use there.
    useful: list[int]


def cheapest(
    fitter: Fitter,
    choices: Choices,
    gangs: Sequence[Gang],
    standings: Iterable[Hashable],
    search: Search,
) -> Preemption | None:
    """`gangs` are the candidates in order. Those of equal standing are as fair to take."""
    everyone = range(len(gangs))
    if (bound := _bound_pod_set(fitter, choices)) is None:
        return search(everyone)
    need, count = bound
    tiers = [tier for tier, (_, run) in enumerate(groupby(standings)) for _ in run]
    offers = _offers(fitter, choices, need, count, gangs, tiers)
    going = [index for index in everyone if gangs[index].phase not in LIVE]
    if offers and not levels_of(need).required:
        victims = [index for offer in offers for index in offer.victims]
        offers = [_Offer([], victims, victims)]
    tier_of = {gang.uid: tier for gang, tier in zip(gangs, tiers, strict=True)}
    found: list[Preemption] = []
    for offer in offers[:_DOMAINS_SEARCHED]:
        useful = set(offer.useful)
        rest = sorted(everyone, key=lambda index: (tiers[index], index not in useful))
        if preemption := search(list(dict.fromkeys((*going, *offer.victims, *rest)))):
            found.append(preemption)
        if preemption is None or sum(len(each.victims) for each in found) * count > _EFFORT:
            break

    def cost(preemption: Preemption) -> list[int]:
        live = (each.gang for each in preemption.victims if each.gang.phase in LIVE)
        return sorted((tier_of.get(gang.uid, 0) for gang in live), reverse=True)

    return min(found, key=cost) if found else search(everyone)


def _bound_pod_set(fitter: Fitter, choices: Choices) -> tuple[Need, int] | None:
    """The largest pod set that requires a topology, with its number of pods."""
    capacity, pod_sets = fitter.capacity, fitter.gang.request.spec.pod_sets
    bound = [choice for choice in choices if required_levels(pod_sets[choice.pod_set].constraints)]
    if not bound:
        return None
    choice = max(bound, key=lambda choice: choice.pods)
    option = choice.options[0]
    amounts = {resource: n for (_, resource), n in fitter.per_pod(choice, option).items()}
    piece = slice_of(pod_sets[choice.pod_set].name, choice.pods, option, amounts, capacity.policies)
    pooled = capacity.pools.flavor_in(option.flavors.values()) is not None
    return capacity.need_of(fitter.gang, piece, pooled=pooled), choice.pods


def _offers(
    fitter: Fitter,
    choices: Choices,
    need: Need,
    count: int,
    gangs: Sequence[Gang],
    tiers: Sequence[int],
) -> list[_Offer]:
    """Cheapest first."""
    nodes, levels = fitter.capacity.nodes, levels_of(need)
    depth, unit = (levels.required, count) if levels.required else levels.layers[0]
    going = sum(gang.phase not in LIVE for gang in gangs)
    # The emptier nodes come first, since the caller has just looked at those.
    with Overlay(fitter.capacity, without=gangs[:going]) as overlay:
        enough = _remove_enough(fitter, choices, overlay, gangs, tiers)
        survey = nodes.survey(fitter.gang.uid, need)
        after = {name: survey.capacity(name) for gang in gangs for name in nodes_of(gang.slices)}
        roomy = {domain.site for domain in survey.domains.by_depth[depth] if domain.most >= unit}
    with Overlay(fitter.capacity, without=gangs[:going]):
        survey = nodes.survey(fitter.gang.uid, need)
        gains = {name: pods - survey.capacity(name) for name, pods in after.items()}
        held = {domain.site: domain.most for domain in survey.domains.by_depth[depth]}
    weights = defaultdict[Site, Counter[int]](Counter)
    for name, shares in _shares(need, gangs, range(going, enough), gains):
        if (site := (nodes.site(name, levels) or ())[:depth]) in roomy:
            for index, share in shares.items():
                weights[site][index] += share
    offers = []
    for site, weight in sorted(weights.items()):
        # The sort is stable, so those that share a node stay together.
        useful = sorted(weight, key=lambda index: (tiers[index], -weight[index]))
        have = min(held.get(site, 0), unit - 1) if levels.required else held.get(site, 0) % unit
        cost: list[int] = []
        for victims in _runs(useful, weight, have * _POD, unit * _POD):
            cost = max(cost, sorted((tiers[index] for index in victims), reverse=True))
            offers.append(_Offer(cost, victims, useful))
            if levels.required:
                break
    return sorted(offers, key=lambda offer: (offer.cost, max(offer.victims)))


def _remove_enough(
    fitter: Fitter, choices: Choices, overlay: Overlay, gangs: Sequence[Gang], tiers: Sequence[int]
) -> int:
    """Takes away whole standings, as few as make room on the nodes. Returns how many gangs."""

    def fits_without(tier: int) -> bool:
        wanted = bisect_left(tiers, tier + 1)
        for gang in reversed(gangs[wanted : len(overlay.removed)]):
            overlay.restore(gang)
        for gang in gangs[:wanted]:
            overlay.remove(gang)
        return not fitter.fit(choices, FitOptions(quota=False, words=False)).shortfalls

    fits_without(bisect_left(range(tiers[-1]), True, key=fits_without))
    return len(overlay.removed)


def _shares(
    need: Need, gangs: Sequence[Gang], indexes: range, gains: dict[str, int]
) -> Iterator[tuple[str, dict[int, int]]]:
    """For each node that gains, how much of that is owed to each candidate on it."""
    scarce = max(need.real, key=lambda name: (is_device(name), name == "cpu", name), default="")
    sizes: dict[str, dict[int, int]] = {}
    for index in indexes:
        for piece in gangs[index].slices:
            for name, pods in piece.placement.nodes.items() if piece.placement else ():
                # Where one pod needs all that they hold, each of them is as much in the way.
                size = pods * piece.amounts.get(scarce, 0) if gains[name] > 1 else 0
                own = sizes.setdefault(name, {})
                own[index] = own.get(index, 0) + size
    for name, own in sorted(sizes.items()):
        if gains[name] > 0:
            total = sum(size or 1 for size in own.values())
            yield (
                name,
                {i: -(-gains[name] * _POD * (size or 1) // total) for i, size in own.items()},
            )


def _runs(victims: list[int], weight: Counter[int], have: int, unit: int) -> Iterator[list[int]]:
    """Cuts the victims where they add up to one more unit."""
    run: list[int] = []
    for index in victims:
        run.append(index)
        have += weight[index]
        if have >= unit:
            yield run
            run, have = [], have % unit
