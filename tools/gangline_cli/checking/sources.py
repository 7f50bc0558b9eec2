"""The documents in files, folders and standard input."""

import sys
from collections.abc import Iterable
from pathlib import Path

from gangline_cli.checking.findings import Finding, split_fix
from gangline_schemas.documents import MAX_BYTES, Document, InvalidDocument, read_documents
from gangline_schemas.errors import GanglineError

_SUFFIXES = (".yaml", ".yml", ".json")


def read_file(path: Path) -> list[Document]:
    """`-` is standard input. One byte past the limit is enough to refuse a larger file."""
    if str(path) == "-":
        return read_documents(sys.stdin.buffer.read(MAX_BYTES + 1), "<stdin>")
    try:
        with path.open("rb") as file:
            return read_documents(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        problem = f"cannot be read ({error.strerror}); check the path"
        raise InvalidDocument(str(path), None, problem) from None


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
