import json
import random

import pytest

from gangline_schemas.documents import MAX_BYTES, InvalidDocument, read_documents

TEXT = """\
---
# Nothing here.
---
kind: Job
spec:
  containers:
  - name: café
    args: [2026-01-01, 12:30, 7]
---
"""
BODY = {
    "kind": "Job",
    "spec": {"containers": [{"name": "café", "args": ["2026-01-01", "12:30", 7]}]},
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline):
    [document] = read_documents(TEXT.replace("\n", newline).encode(encoding), "job.yaml")
    assert document.body == BODY
    assert document.line_of(("spec", "containers", 0, "args")) == 8
    assert document.line_of(("spec", "containers", 0, "missing")) == 7


def test_a_list_in_tab_indented_json_gives_its_items():
    data = b'{\n\t"kind": "List",\n\t"items": [\n\t\t{"kind": "A"},\n\t\t{"kind":"B"}\n\t]\n}'
    found = [(each.body["kind"], each.line_of()) for each in read_documents(data, "list.json")]
    assert found == [("A", 4), ("B", 5)]


@pytest.mark.parametrize("kind", ["JobList", "LIST", "List "])
def test_items_make_a_list_however_its_kind_is_spelt(kind):
    data = json.dumps({"kind": kind, "items": [{"kind": "Job"}]}).encode()
    assert [each.body for each in read_documents(data, "f")] == [{"kind": "Job"}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_json_reads_as_json_defines_it(encoding):
    body = {"note": "\N{ROCKET} \\ud83d\\ude80", "count": 8.0}
    [document] = read_documents(json.dumps(body).encode(encoding), "f")
    assert document.body == body
    assert type(document.body["count"]) is int


def test_a_number_past_64_bits_is_a_float_as_it_is_to_kubectl():
    [document] = read_documents(b"a: [100000000000000000000, 1.0e+20]", "f")
    assert [(type(each), each) for each in document.body["a"]] == [(float, 1e20)] * 2


def test_a_mapping_overrides_what_it_merges():
    [document] = read_documents(b"a: &base {x: 1, z: 1}\nb: {x: 2, <<: *base}", "f")
    assert document.body["b"] == {"x": 2, "z": 1}


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a: " + b"[" * 100_000, "nest"),
        (b"a: 1\nb: 2\na: 3", "f:3: 'a' is already set on line 1"),
        (b"a: 1\n b: 2", "f:2: not valid YAML"),
        (b"a:\n\tb: 2", "f:2: .*spaces"),
        (b"a: caf\xe9\n", "UTF-8"),
        (b"```yaml\na: 1\n```", "f:1: .*Markdown fence"),
        (b"a:\xc2\xa01\nb: 2", "no-break space"),
        (b"just words", "f:1: expected an object"),
        (b"name: {{ .Values.name }}", "template"),
        (b"a: " + b"[" * 100, "nested more than"),
        (b"a: &a [*a]", "nested more than"),
        (b"a: &a {<<: *a}", "nested more than"),
        (ALIASES.encode(), "values, aliases included"),
        (b"a: " + b"9" * 5000, "put it in quotes"),
        (b"#" * (MAX_BYTES + 1), "larger than 8 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(data, message):
    with pytest.raises(InvalidDocument, match=message):
        read_documents(data, "f")


def test_a_damaged_file_gives_documents_or_the_named_error():
    rng, refused = random.Random(1), 0
    pieces = (*"[]{}:-&*!|>?'\"#\n\t ", "<<: ", "!!int ", "!!bool ", "!!float ", "0x", "=")
    for _ in range(2000):
        text = TEXT
        for at in rng.sample(range(len(TEXT)), 2):
            text = text[:at] + rng.choice(pieces) + text[at:]
        try:
            read_documents(text.encode(), "f")
        except InvalidDocument:
            refused += 1
    assert 0 < refused < 2000
