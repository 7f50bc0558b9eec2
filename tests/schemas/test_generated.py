from pathlib import Path

import pytest

from gangline_schemas import keys
from gangline_schemas.api import fields
from gangline_schemas.api.configuration_model import Configuration
from gangline_schemas.api.crds import MODELS
from gangline_schemas.api.validation import field_models
from gangline_schemas.generate import generated_files

ROOT = Path(__file__).parents[2]
KUEUE_MODELS = [Configuration, *(model for model in MODELS if model.group == "kueue.x-k8s.io")]


def test_generated_files_are_current():
    files = dict(generated_files(ROOT))
    on_disk = {*files, *ROOT.glob("deploy/crds/*"), *ROOT.glob("schemas/json/*")}
    stale = [path for path in on_disk if not path.exists() or path.read_text() != files.get(path)]
    assert not stale, "Run `python -m gangline_schemas.generate`."


def paths_of(model, at=()):
    for name, inner in field_models(model).items():
        if at or name not in ("apiVersion", "kind", "metadata", "status"):
            yield from paths_of(inner, (*at, name)) if inner else [(*at, name)]


@pytest.mark.parametrize("model", KUEUE_MODELS)
def test_the_table_of_fields_and_the_models_cover_each_other(model):
    kind, paths = model.__name__, list(paths_of(model))
    if kind not in fields.FIELDS:
        assert fields.entry_for(fields.KINDS, (kind,))
        return
    assert [path for path in paths if fields.entry_for(kind, path) is None] == []
    for listed in (path.split(".") for entry in fields.FIELDS[kind] for path in entry.paths):
        assert any(list(path[: len(listed)]) == listed[: len(path)] for path in paths), listed


def test_every_kueue_key_that_we_use_is_listed_as_honoured():
    used = [key for key in vars(keys).values() if str(key).startswith(fields.KUEUE_PREFIX)]
    assert {fields.entry_for_key(key).support for key in used} == {fields.Support.HONOURED}
