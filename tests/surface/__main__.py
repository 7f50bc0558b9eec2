"""`python -m tests.surface` writes docs/commands.md, and adds what is new to the promises.

It never takes a promise away.
"""

from tests.surface.commands import reference
from tests.surface.promises import PARTS, REPOSITORY, promised

(REPOSITORY / "docs/commands.md").write_text(reference())
for path, part in PARTS.items():
    path.write_text("".join(f"{line}\n" for line in sorted(promised(path) | set(part()))))
