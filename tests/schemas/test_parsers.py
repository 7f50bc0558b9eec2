import random
from fractions import Fraction

import pytest

from gangline_schemas.api.base import LabelSelector
from gangline_schemas.api.validation import InvalidObject, validate
from gangline_schemas.durations import InvalidDuration, format_duration, parse_duration_ms
from gangline_schemas.quantities import (
    MAX_AMOUNT,
    InvalidQuantity,
    format_amount,
    parse_quantity,
    to_amount,
)
from gangline_schemas.selectors import (
    InvalidSelector,
    parse_selector,
)

NOT_TEXT = [None, True, [], {"a": 1}, float("nan"), float("inf")]


@pytest.mark.parametrize(
    ("resource", "quantity", "amount"),
    [
        ("cpu", "1500m", 1500),
        ("cpu", 0.1, 100),
        ("cpu", "1n", 1),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "12e2", 1200),
        ("memory", "2E", 2 * 10**18),
        ("example.com/gpu", "500m", 1),
        ("memory", "1e999999999", MAX_AMOUNT),
        ("cpu", "1e-999999999", 1),
        ("cpu", "0e999999999", 0),
        ("cpu", 10**400, MAX_AMOUNT),
    ],
)
def test_a_quantity_is_rounded_up_and_capped(resource, quantity, amount):
    assert to_amount(resource, quantity) == amount


@pytest.mark.parametrize("bad", ["", "Gi", "1K", "1e", "1_000", "٣", "9" * 5000, *NOT_TEXT])
def test_anything_else_is_not_a_quantity(bad):
    to_amount("cpu", 1)  # True equals 1, and must not find it in the cache.
    with pytest.raises(InvalidQuantity):
        to_amount("cpu", bad)


def test_a_unit_from_everyday_writing_gets_the_right_one():
    with pytest.raises(InvalidQuantity, match="did you mean 36Gi"):
        parse_quantity("36 GB")
    assert parse_quantity("-1.5") == Fraction(-3, 2)


def test_amounts_print_as_kubernetes_prints_them():
    amounts = [
        ("cpu", 1500),
        ("cpu", 8000),
        ("memory", 3 * 2**30),
        ("memory", 10**9),
        ("a/b", 1024),
    ]
    assert [format_amount(*each) for each in amounts] == ["1500m", "8", "3Gi", "1G", "1024"]


def test_printed_amounts_and_durations_read_back_the_same():
    rng = random.Random(1)
    for _ in range(2000):
        number = rng.randrange(5000) * rng.choice((1, 1000, 1024, 2**20, 10**9))
        resource = rng.choice(("cpu", "memory", "example.com/gpu"))
        assert to_amount(resource, format_amount(resource, number)) == number
        assert parse_duration_ms(format_duration(number)) == number


def test_durations_follow_go_and_add_days():
    texts = ("0", "1h30m", "1.5s", "2d", "5ms", "1ns", ".5m")
    assert [*map(parse_duration_ms, texts)] == [0, 5_400_000, 1500, 172_800_000, 5, 1, 30_000]


@pytest.mark.parametrize("bad", ["", "5", "5 m", "5min", "-1s", "999999d", "1s" * 99, 5, *NOT_TEXT])
def test_anything_else_is_not_a_duration(bad):
    with pytest.raises(InvalidDuration):
        parse_duration_ms(bad)


@pytest.mark.parametrize(
    ("text", "position"),
    [("a in (b", 8), ("a in b", 6), ("a=b,", 5), ("a=b c", 5), ("-a", 1), ("a>x", 3), ("!a=b", 3)],
)
def test_a_bad_selector_gives_its_position(text, position):
    with pytest.raises(InvalidSelector, match=f"position {position}:"):
        parse_selector(text)


def test_a_label_selector_means_the_same_as_its_text():
    expression = {"key": "b", "operator": "NotIn", "values": ["x", "y"]}
    body = {"matchLabels": {"a": "1"}, "matchExpressions": [expression]}
    selector = validate(LabelSelector, body, "").requirements()
    assert selector == parse_selector("a=1,b notin (x,y)")


@pytest.mark.parametrize(
    "bad", [{"matchLabels": ["a"]}, {"matchLabels": {"a": 1}}, {"matchExpressions": [{"key": "a"}]}]
)
def test_a_malformed_label_selector_is_refused(bad):
    with pytest.raises(InvalidObject):
        validate(LabelSelector, bad, "")


@pytest.mark.parametrize(
    ("parse", "error"),
    [
        (parse_quantity, InvalidQuantity),
        (parse_duration_ms, InvalidDuration),
        (parse_selector, InvalidSelector),
    ],
)
def test_any_text_gives_a_value_or_the_named_error(parse, error):
    rng, refused = random.Random(3), 0
    for _ in range(5000):
        try:
            parse("".join(rng.choices("0019.+-eEimsdhGn (),=!<a\n\0²", k=rng.randint(0, 7))))
        except error:
            refused += 1
    assert 0 < refused < 5000
