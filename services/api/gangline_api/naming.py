"""Finding what someone named, and suggesting what they may have meant."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Protocol, TypeVar

from gangline_api.questions import BadQuestion, NotFound
from gangline_schemas.gangs import Ref

_SHORT_KINDS = {
    "po": "pod",
    "deploy": "deployment",
    "sts": "statefulset",
    "cj": "cronjob",
    "lws": "leaderworkerset",
}
# Kinds that are no gangs: the kind of gang that each makes, and what it adds to its name for one.
MAKERS = {
    "Deployment": ("Pod", r"-[a-z0-9]+-[a-z0-9]{5}"),
    "CronJob": ("Job", r"-\d+"),
}
_SUGGESTED = 3


class Named(Protocol):
    """Anything that has a gang's uid and name."""

    @property
    def uid(self) -> str: ...
    @property
    def ref(self) -> Ref: ...


N = TypeVar("N", bound=Named)


def natural(name: str) -> list[tuple[str, int]]:
    """A key that sorts a100-2 before a100-10."""
    return [
        (text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]{0,18})", name)
    ]


def is_kind(text: str, kind: str) -> bool:
    """As kubectl spells kinds: in any case, plural or not, with or without the API group."""
    word = text.lower().partition(".")[0]
    return _SHORT_KINDS.get(word, word) in (kind.lower(), f"{kind.lower()}s")


def maker_in(text: str) -> str | None:
    *scopes, _ = text.split("/")
    return next((kind for kind in MAKERS if scopes and is_kind(scopes[-1], kind)), None)


def pod_in(text: str) -> tuple[str | None, str] | None:
    """The namespace and the name, of `pod/NAME` or `NAMESPACE/pod/NAME`."""
    match text.split("/"):
        case [*namespace, kind, name] if name and len(namespace) < 2 and is_kind(kind, "Pod"):
            return next(iter(namespace), None), name
    return None


def not_a_gang(maker: str) -> str:
    return f"a {maker} is not one gang: each {MAKERS[maker][0]} that it makes is queued by itself"


def namespace_in(text: str, kinds: Iterable[str]) -> str | None:
    *scopes, _ = text.split("/")
    if len(scopes) == 1 and any(is_kind(scopes[0], kind) for kind in (*kinds, *MAKERS)):
        return None
    return scopes[0] if scopes else None


def names(text: str, ref: Ref) -> bool:
    match text.split("/"):
        case [name]:
            return name == ref.name
        case [scope, name]:
            return name == ref.name and (is_kind(scope, ref.kind) or scope == ref.namespace)
        case [namespace, kind, name]:
            return (namespace, name) == (ref.namespace, ref.name) and is_kind(kind, ref.kind)
    return False


def pick(text: str, namespace: str | None, home: str | None, gangs: Iterable[N]) -> N | None:
    """Of gangs that have had the same name in turn, the last that `gangs` gives."""
    name = text.rpartition("/")[2]
    found: dict[Ref, N] = {}
    for gang in gangs:
        if gang.uid == text:
            return gang
        ref = gang.ref
        if ref.name == name and namespace in (None, ref.namespace) and names(text, ref):
            found[ref] = gang
    refs = [ref for ref in found if ref.namespace == home] or list(found)
    refs = [ref for ref in refs if str(ref) == text] or refs
    if len(refs) > 1:
        spelt = sorted(f"{ref.namespace}/{ref.kind.lower()}/{ref.name}" for ref in refs)
        raise BadQuestion(f"{len(refs)} gangs are named {text}; say which: {_some_of(spelt, 5)}")
    return found[refs[0]] if refs else None


def no_such_gang(text: str, namespace: str | None, known: Iterable[Named]) -> NotFound:
    if maker := maker_in(text):
        made = _latest_made(maker, text, namespace, known)
        advice = f"ask about one, such as {', '.join(made)}" if made else "none is known by name"
        return NotFound(f"{not_a_gang(maker)}; {advice}")
    by_name: dict[str, set[Ref]] = {}
    for gang in known:
        by_name.setdefault(gang.ref.name, set()).add(gang.ref)
    near = get_close_matches(text.rpartition("/")[2], by_name, _SUGGESTED)
    meant = namespace_in(text, ()) or namespace
    refs = (
        str(ref)
        for name in near
        for ref in sorted(by_name[name], key=lambda r: (r.namespace != meant, natural(str(r))))
    )
    advice = _did_you_mean([*refs][:_SUGGESTED]) or (
        "for a pod that is part of one, name its Job or other owner, or podgroup/NAME"
        if pod_in(text)
        else "Gangline knows only workloads with the label kueue.x-k8s.io/queue-name"
    )
    where = f" in namespace {namespace}" if namespace else ""
    return NotFound(f"there is no gang {text}{where}; {advice}")


def _latest_made(maker: str, text: str, namespace: str | None, known: Iterable[Named]) -> list[str]:
    kind, suffix = MAKERS[maker]
    made = re.compile(re.escape(text.rpartition("/")[2]) + suffix)
    namespace = namespace_in(text, ()) or namespace
    newest_first = dict.fromkeys(
        str(ref)
        for ref in reversed([gang.ref for gang in known])
        if ref.kind == kind and namespace in (None, ref.namespace) and made.fullmatch(ref.name)
    )
    return list(newest_first)[:_SUGGESTED]


def no_such(kind: str, name: str, known: Iterable[str], where: str = "") -> NotFound:
    others = sorted(known, key=natural)
    near = [other for other in others if other.endswith(f"/{name}")][:_SUGGESTED]
    advice = _did_you_mean(near or get_close_matches(name, others, _SUGGESTED)) or (
        f"there are: {_some_of(others, 10)}" if others else "none was found at all"
    )
    return NotFound(f"there is no {kind} {name}{where}; {advice}")


def _some_of(items: list[str], most: int) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def _did_you_mean(near: list[str]) -> str:
    return f"did you mean {' or '.join(near)}?" if near else ""
