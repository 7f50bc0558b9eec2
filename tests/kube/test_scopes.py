import pytest

from gangline_schemas.kinds import POD, POD_CARRIERS
from gangline_workloads.hold import HoldSettings


@pytest.mark.parametrize(
    ("listed", "held"),
    [
        ("pod", {"Pod"}),
        ("deployment", {"Pod", "Deployment"}),
        ("statefulset", {"Pod", "StatefulSet"}),
        ("batch/job", set()),
    ],
)
def test_a_kind_that_is_queued_by_its_pods_turns_pods_on_and_not_the_reverse(listed, held):
    settings = HoldSettings(frameworks=(listed,))
    assert {each.kind for each in (POD, *POD_CARRIERS) if settings.holds(each)} == held
