"""The image's pinned packages."""

from packaging.utils import canonicalize_name

from tests.support.image import LOCAL_STACK, PINS, needs


def test_the_pins_meet_what_the_services_require_and_leave_out_the_rest():
    pins = dict(line.split("==") for line in PINS.read_text().splitlines()[1:])
    for each in needs("gangline"):
        assert pins[canonicalize_name(each.name)] in each.specifier
    assert not pins.keys() & {*LOCAL_STACK, "matplotlib"}
