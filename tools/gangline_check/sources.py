"""The documents in files, folders and standard input."""

from collections.abc import Iterable
from pathlib import Path

from gangline_check.findings import Finding, split_fix
from gangline_schemas.documents import Document, InvalidDocument, read_file
from gangline_schemas.errors import GanglineError

_SUFFIXES = (".yaml", ".yml", ".json")


def read_paths(paths: Iterable[Path]) -> tuple[list[Document], list[Finding]]:
    """A file that cannot be read is a finding, and the others are still read."""
    documents: list[Document] = []
    findings: list[Finding] = []
    for file in dict.fromkeys(file for path in paths for file in _files(path)):
        try:
            documents += read_file(file)
        except InvalidDocument as error:
            problem, fix = split_fix(error.problem)
            findings.append(Finding(error.source, error.line or 1, "error", "", "", problem, fix))
    if not documents and not findings:
        raise GanglineError("The input is empty: it holds no objects. Check what wrote it.")
    return documents, findings


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in _SUFFIXES
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    if not files:
        raise GanglineError(f"{path} holds no {', '.join(_SUFFIXES)} files; check the path.")
    return files
