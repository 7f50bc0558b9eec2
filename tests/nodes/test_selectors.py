import subprocess
import sys

import pytest

from gangline_scheduler.capacity.devices.selectors import Description, Trait, selector

GPU = Description(
    "d",
    False,
    (
        Trait("d", "model", "str", "A100"),
        Trait("d", "index", "int", 1),
        Trait("d", "fast", "bool", True),
        Trait("d", "driver", "version", "1.10.0-rc.2+build"),
        Trait("other", "root", "str", "pci0"),
        Trait("d", "memory", "capacity", "80Gi"),
    ),
)


def spelt_out(text):
    return text.replace("A.", 'device.attributes["d"].').replace("C.", "device.capacity['d'].")


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ('device.driver == "d" && !device.allowMultipleAllocations', True),
        ('A.model.lowerAscii().matches("^a[0-9]+$") && A.fast', True),
        ('A.model in ["T4", "L4"]', False),
        ('device.attributes["other"].root == "pci0"', True),
        ('C.memory.compareTo(quantity("40Gi")) >= 0', True),
        ('C.memory.isLessThan(quantity("80G"))', False),
        ('C.memory.sub(quantity("1Gi")).add(1).asInteger() == 79 * 1073741824 + 1', True),
        ('C.memory == quantity("81920Mi") && !isQuantity("80 gigs")', True),
        ('A.driver.isGreaterThan(semver("1.9.9"))', True),
        ('A.driver.isLessThan(semver("1.10.0")) && A.driver.minor() == 10', True),
        ('A.driver.compareTo(semver("v1.10-rc.10", true)) == -1', True),
        (
            'cel.bind(g, device.attributes["d"], cel.bind(n, [g.index, 2][0], n == 1 && g.fast))',
            True,
        ),
        ('"cel.bind(a, ]" == "cel.bind(a, " + "]" // .?', True),
        ('A.?absent.orValue(7) == 7 && device.attributes["d"][?"index"].hasValue()', True),
        ('has(device.attributes["unknown"].model) || "unknown" in device.attributes', False),
        ('"model" in device.attributes["d"]', True),
        ('device.attributes["d"]["mod" + "el"] == "A100"', True),
        ('device.attributes["d"].exists(name, name.startsWith("mod"))', True),
        ("A.absent == 1 || A.fast", True),
        ("A.absent == 1", "no such key: absent"),
        ("A.model", "its result is not true or false"),
        ('A.index > "1"', "No such overload"),
    ],
)
def test_a_selector_means_what_it_does_to_kubernetes(text, verdict):
    compiled = selector(spelt_out(text))
    assert (compiled.invalid, compiled.beyond, compiled.verdict(GPU)) == (None, None, verdict)


@pytest.mark.parametrize(
    "text", ["", "A.model ==", "A.model = 'x'", "'open", "devise.driver == ''"]
)
def test_a_selector_that_does_not_compile_is_invalid(text):
    assert selector(spelt_out(text)).invalid


@pytest.mark.parametrize(
    "text",
    [
        'A.model.find("[0-9]+") == "100"',
        "sets.contains([1], [A.index])",
        "[?A.?index].size() == 1",
        "device.?attributes.d.hasValue()",
        "A.`a-b` == 1",
        "(" * 3000 + "true" + ")" * 3000,
    ],
    ids=lambda text: text[:30],
)
def test_what_the_library_lacks_is_not_held_against_the_selector(text):
    compiled = selector(spelt_out(text))
    assert compiled.beyond and not compiled.invalid


def test_the_library_is_not_imported_until_a_selector_needs_it():
    script = (
        "import sys, gangline_scheduler as s; assert 'cel' not in sys.modules; s.selector('true'); "
        "assert 'cel' in sys.modules and 'prompt_toolkit' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
