"""What someone is told who names a workload that is not itself a gang."""

from types import SimpleNamespace

import pytest

from gangline_api.naming import namespace_in, no_such_gang
from gangline_schemas.gangs import Ref

KNOWN = [
    SimpleNamespace(uid=name, ref=Ref(kind=kind, namespace=namespace, name=name))
    for kind, namespace, name in [
        ("Pod", "a", "serve-7cfd9fd75f-6mrd6"),
        ("Pod", "a", "serve-big-7cfd9fd75f-nqf96"),
        ("Pod", "a", "shards-0"),
        ("Pod", "a", "shards-1"),
        ("Pod", "b", "shards-2"),
        ("Job", "a", "nightly-29000000"),
    ]
]


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("deploy/serve", "such as a/pod/serve-7cfd9fd75f-6mrd6"),
        ("a/deployments.apps/serve", "such as a/pod/serve-7cfd9fd75f-6mrd6"),
        ("cronjob/nightly", "such as a/nightly-29000000"),
        ("deployment/other", "none is known by name"),
        ("pod/ring-leader", "or podgroup/NAME"),
    ],
)
def test_the_error_points_to_the_gangs_that_are_meant(text, ending):
    assert str(no_such_gang(text, None, KNOWN)).endswith(ending)


def test_a_kind_that_makes_gangs_is_not_taken_for_a_namespace():
    assert namespace_in("deployment/serve", ["Job"]) is None
