"""Tells a misspelt resource name from one that we merely have not heard of."""

import re
from collections.abc import Collection

from gangline_schemas.api.validation import nearest

STANDARD = ("cpu", "memory", "ephemeral-storage")
HAMI_COUNTS = ("nvidia.com/gpu", "nvidia.com/gpualloc")
# Asked for in a container, and by default not in any node's allocatable.
HAMI_PER_CARD = tuple(
    f"nvidia.com/{name}" for name in ("gpucores", "gpumem", "gpumem-percentage", "priority")
)
QUOTA_ONLY = ("pods", "nvidia.com/total-gpucores", "nvidia.com/total-gpumem")

_OTHER_DEVICES = {
    "nvidia.com": "gpu.shared vgpu pgpu hostdev mlnxnics",
    "amd.com": "gpu",
    "aws.amazon.com": "neuron neuroncore neurondevice",
    "cambricon.com": "mlu vmlu",
    "google.com": "tpu",
    "gpu.intel.com": "i915 xe",
    "habana.ai": "gaudi",
    "hygon.com": "dcu dcunum dcumem dcucores",
    "volcano.sh": "vgpu-number vgpu-memory vgpu-cores",
    "vpc.amazonaws.com": "efa",
}
DEVICES = (
    *HAMI_COUNTS,
    *HAMI_PER_CARD,
    *(f"{domain}/{name}" for domain, names in _OTHER_DEVICES.items() for name in names.split()),
)
_KNOWN = (*STANDARD, *DEVICES, *QUOTA_ONLY)
_FAMILIES = re.compile(r"hugepages-\d+[KMG]i|nvidia\.com/mig-(\d+c\.)?\d+g\.\d+gb([.+-].*)?")
_MIG_LIKE = re.compile(r"nvidia\.com/mig\W?(\d+)g?\W?(\d+)(?:gb?|gi)?", re.IGNORECASE)
_SYNONYMS = {"mem": "memory", "ram": "memory", "storage": "ephemeral-storage"}


def is_known(name: str) -> bool:
    return name in _KNOWN or _FAMILIES.fullmatch(name) is not None


def meant_by(name: str, real: Collection[str] = ()) -> str | None:
    """The name that `name` is a misspelling of. `real` adds names that are known to exist."""
    if name in real or is_known(name):
        return None
    if mig := _MIG_LIKE.fullmatch(name):
        return f"nvidia.com/mig-{mig[1]}g.{mig[2]}gb"
    # ResourceQuota's spelling.
    text = re.sub(r"^(requests|limits)\.", "", name[:320].lower())
    domain, _, word = text.rpartition("/")
    if not domain:
        whole = _SYNONYMS.get(word) or nearest(word, _KNOWN, 0.8)
        return whole or _nearest_word(word, (*STANDARD, *HAMI_COUNTS, *HAMI_PER_CARD))
    domains = dict.fromkeys(each.rpartition("/")[0] for each in DEVICES)
    same_vendor = (each for each in domains if _company(each) == _company(domain))
    vendor = next(same_vendor, None) or nearest(domain, domains, 0.88)
    if vendor is None:
        return None
    return _nearest_word(word, [each for each in _KNOWN if each.startswith(f"{vendor}/")])


def _company(domain: str) -> str:
    return domain.rsplit(".", 1)[0]


def _nearest_word(word: str, names: Collection[str]) -> str | None:
    by_word: dict[str, str] = {}
    for name in names:
        by_word.setdefault(name.rpartition("/")[2], name)
    transposed = (each for each in by_word if sorted(each) == sorted(word))
    found = next(transposed, None) or nearest(word, by_word, 0.8)
    return by_word[found] if found else None
