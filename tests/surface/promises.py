"""The public surface as lines, each one promise. Changing or removing anything loses a line."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from typer.testing import CliRunner

from gangline_admission.metrics import Metrics
from gangline_api.answers import Replayed
from gangline_api.queries.catalog import ANSWERERS
from gangline_api.questions import API
from gangline_cli.main import app
from gangline_install.doctor.findings import Report
from gangline_process.process import Process
from gangline_schemas import keys
from gangline_schemas.audit import AuditEvent
from gangline_schemas.facts import Fact
from gangline_schemas.topics import DEFAULT_PREFIX, Topic
from gangline_schemas.totals import DayUsage, QuotaUse
from gangline_schemas.trends import QueueHour
from gangline_sim.loop import run
from gangline_sim.world import World
from tests.surface.commands import choices, is_option, public_commands, value_kind
from tests.surface.record_log import History

HERE = Path(__file__).parent
REPOSITORY = HERE.parents[1]
_PRIVATE_ROUTES = {"prospect", "timeline"}
# These recur in many places, so each is spelt out once.
_SHARED = {"AuditEvent", "Billing", "Cause", "GangRow", "Grant", "Reason", "Ref", "Request"}
_SHARED |= {"Slice", "Toleration"}


def commands():
    for name, command in public_commands():
        required = [p.opts[0] for p in command.params if p.required and is_option(p)]
        arguments = [param for param in command.params if not is_option(param)]
        # A caller that gives more arguments than are required still meets the requirement.
        for count in range(sum(p.required for p in arguments), len(arguments) + 1):
            yield f"{name} requires {count} arguments and {required}"
        for param in command.params:
            spellings = param.opts if is_option(param) else [f"argument {arguments.index(param)}"]
            yield from (f"{name} {each}: {value_kind(param)}" for each in spellings)
            yield from (f"{name} {spellings[0]} = {choice}" for choice in choices(param))
            if param.default:
                yield f"{name} {spellings[0]} defaults to {param.default}"
            if param.envvar:
                yield f"{name} {spellings[0]} reads {param.envvar}"


def answers():
    """The reading commands print their routes' answers."""
    for question in ANSWERERS:
        if question.route not in _PRIVATE_ROUTES:
            route, schema = f"{API}/{question.route}", question.model_json_schema()
            yield f"{route} requires {sorted(schema.get('required', []))}"
            for name, field in schema["properties"].items():
                yield from _schema_lines(f"{route}?{name}", field, {})
            yield from model_lines(question.route, question.answer)
    yield from model_lines("replay", Replayed)
    yield from model_lines("doctor", Report)


def topics():
    records = {Topic.AUDIT: AuditEvent, Topic.QUOTAS: QuotaUse, Topic.USAGE: DayUsage}
    records[Topic.TRENDS] = QueueHour
    for topic, model in records.items():
        yield f"{DEFAULT_PREFIX}{topic} holds {model.__module__}.{model.__name__}"
        yield from model_lines(model.__name__, model)


def names():
    """Our strings on Kubernetes objects, whatever Python calls them, and the classes of facts."""
    yield from (key for name, key in vars(keys).items() if name.isupper() and isinstance(key, str))
    for fact in get_args(get_args(Fact)[0]):
        yield f"{fact.model_fields['type'].default} is {fact.__module__}.{fact.__name__}"


def metrics():
    process = Process("sqlite:///unused.db")
    process.leader.labels("admission")
    registry = process.health.registry
    counted = Metrics(registry, "leader")

    async def scraped():
        async with World() as world:

            def observe(step):
                counted.admission = world.admission
                counted.observe(step)()

            world.listeners.append(observe)
            await History(world).tell()
            return list(registry.collect())

    for family in run(scraped()):
        if family.name.startswith(("gangline_", "kueue_")):
            yield f"{family.name}: {family.type}"
            labels = {label for sample in family.samples for label in sample.labels}
            yield from (f"{family.name} by {label}" for label in labels - {"le"})


def reports():
    """These answers have no model, so their shape is read from real runs."""
    with TemporaryDirectory() as folder:
        log = shutil.copy(HERE.parent / "data/format-1/log.sqlite", folder)
        samples = HERE / "samples"
        runs = [
            ("simulate", [REPOSITORY / "examples/scenarios/borrowing.yaml"]),
            ("simulate", [samples / "misspelt.yaml"]),
            ("simulate --trace", [samples / "trace.csv", "--gpus", 16]),
            ("what-if", ["--log", f"sqlite:///{log}", "-f", samples / "more-quota.yaml"]),
            ("check", ["--offline", samples / "misspelt.yaml"]),
            ("pool import", [samples / "anyscale-pool.yaml"]),
        ]
        for name, words in runs:
            done = CliRunner().invoke(app, [*name.split(), *map(str, words), "-o", "json"])
            assert done.stdout, f"{name}: {done.stderr} {done.exception!r}"
            yield from _value_lines(name, json.loads(done.stdout))


def _value_lines(path, value):
    kinds = {dict: "object", list: "array", str: "string", bool: "boolean"}
    if value is not None:
        yield f"{path}: {kinds.get(type(value), 'number')}"
    if isinstance(value, dict) and not path.endswith(("manifests[]", "annotations")):
        for name, item in value.items():
            yield from _value_lines(f"{path}.{name}", item)
    elif isinstance(value, list):
        for item in value:
            yield from _value_lines(f"{path}[]", item)


def model_lines(path, model):
    schema = model.model_json_schema(mode="serialization")
    models = schema.get("$defs", {})
    yield from _schema_lines(path, schema, models)
    for name in _SHARED & set(models) - {"AuditEvent"}:
        yield from _schema_lines(name, models[name], models)


def _schema_lines(path, schema, models, note=""):
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if name in _SHARED:
            yield f"{path}: {name}{note}"
        else:
            yield from _schema_lines(path, models[name], models, note)
    elif members := schema.get("anyOf") or schema.get("oneOf"):
        tags = {ref: tag for tag, ref in schema.get("discriminator", {}).get("mapping", {}).items()}
        for member in members:
            tag = f"<{tags[member['$ref']]}>" if tags else ""
            yield from _schema_lines(path + tag, member, models, note)
    elif schema.get("type") != "null":
        constant = f" = {schema['const']}" if "const" in schema else ""
        yield f"{path}: {schema.get('type', 'any')}{constant}{note}"
        yield from (f"{path} = {value}" for value in schema.get("enum", ()))
        yield from _inner_lines(path, schema, models)


def _inner_lines(path, schema, models):
    for name, field in schema.get("properties", {}).items():
        note = ", optional" if {"type": "null"} in field.get("anyOf", ()) else ""
        yield from _schema_lines(f"{path}.{name}", field, models, note)
    for key, step in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from _schema_lines(path + step, schema[key], models)
    for index, item in enumerate(schema.get("prefixItems", ())):
        yield from _schema_lines(f"{path}[{index}]", item, models)


PARTS = {
    HERE / f"promised/{part.__name__}.txt": part
    for part in (commands, answers, topics, names, metrics, reports)
}


def promised(path):
    return set(path.read_text().splitlines()) if path.exists() else set()
