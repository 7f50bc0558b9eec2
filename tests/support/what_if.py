"""The report of `what-if`, without the command."""

import yaml

from gangline_schemas.documents import read_documents
from gangline_sim.what_if import effect, report
from gangline_sim.what_if.changes import read_changes
from gangline_sim.what_if.play import known_objects


def report_on(history, manifests):
    documents = read_documents(yaml.safe_dump_all(manifests).encode(), "change.yaml")
    changes = read_changes(documents, known_objects(history))[0] if manifests else {}
    return report.compare(history, changes, effect.under(history, changes))
