"""One thing that is wrong, where it is, and how to mend it."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from gangline_check.shapes import mapping_at
from gangline_ledger.short_forms import printable
from gangline_schemas.documents import Document, FieldPath, format_path

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True, order=True)
class Finding:
    """One problem in a checked file."""

    file: str
    line: int
    severity: Severity
    object: str
    field: str
    message: str
    fix: str

    def __str__(self) -> str:
        parts = (f"{self.file}:{self.line}", self.severity, self.object, self.field, self.message)
        text = ": ".join(filter(None, parts))
        lines = [text, f"  fix: {self.fix}"] if self.fix else [text]
        return "\n".join(map(printable, lines))


def split_fix(text: str) -> tuple[str, str]:
    """Our errors read "problem; fix". One that only states a rule is its own fix."""
    problem, _, fix = text.removesuffix(".").rpartition("; ")
    return problem or "not valid", fix


def finding(severity: Severity, document: Document, path: FieldPath, text: str) -> Finding:
    metadata = mapping_at(document.body, "metadata")
    name = metadata.get("name") or metadata.get("generateName") or ""
    subject = f"{document.body.get('kind') or ''} {name}".strip()
    line = document.line_of(path)
    return Finding(document.source, line, severity, subject, format_path(path), *split_fix(text))


error = partial(finding, "error")
warning = partial(finding, "warning")
