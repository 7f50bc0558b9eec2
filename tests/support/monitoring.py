"""The queries in deploy/monitoring, held against what a process really exports."""

import json
import re
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

FOLDER = Path(__file__).parents[2] / "deploy" / "monitoring"
_METRIC = r"\b(?:kueue|gangline|process)_\w+"


def dashboard_queries():
    panels = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def alert_queries():
    groups = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["groups"]
    return [rule["expr"] for group in groups for rule in group["rules"]]


def unknown_names(exposition):
    """The metrics, labels and label values that a query uses and the exposition lacks."""
    samples = [s for family in text_string_to_metric_families(exposition) for s in family.samples]
    unknown = set()
    for query in (*dashboard_queries(), *alert_queries()):
        names = set(re.findall(_METRIC, query))
        pairs = {pair for s in samples if s.name in names for pair in s.labels.items()}
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \(([^)]*)\)", query)))
        labels = {*grouped, *re.findall(r'(\w+)=~"', query)}
        unknown |= names - {sample.name for sample in samples}
        unknown |= labels - {label for label, _ in pairs}
        unknown |= set(re.findall(r'(\w+)="(\w+)"', query)) - pairs
    return unknown
