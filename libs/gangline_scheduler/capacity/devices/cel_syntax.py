"""Kubernetes' additions to CEL's syntax, spelt in the plain CEL that the library runs.

| Kubernetes                 | Plain                         |
|----------------------------|-------------------------------|
| `cel.bind(x, value, body)` | `[value].map(x, body)[0]`     |
| `a.?b` and `a[?"b"]`       | `a.lookUp("b")`               |
| `device.attributes["d"]`   | `device.attributes.domain("d")`, which is empty for an unknown one |
"""

import re

_STRING = "|".join(
    (
        r"""[rR](?:\"\"\".*?\"\"\"|'''.*?'''|"[^"]*"|'[^']*')""",
        *(rf"{quote}(?:\\.|[^\\])*?{quote}" for quote in ('"""', "'''", '"', "'")),
    )
)
_TOKEN = re.compile(
    rf"""(?P<text>{_STRING}|//[^\n]*)
    |\bcel\s*\.\s*bind\s*\(\s*(?P<bind>\w+)\s*,
    |\.\s*\?\s*(?P<field>\w+)
    |(?<=[\w)\]])(?P<index>\[\s*\?)
    |\.\s*(?P<domain>attributes|capacity)\s*\[(?!\s*\?)
    |(?P<open>[(\[{{])|(?P<close>[)\]}}])|,""",
    re.VERBOSE | re.DOTALL,
)
# A plain selection from an optional value, which is optional too.
_CHAINED = re.compile(r"\s*(\.\s*\w+\b(?!\s*\()|\[(?!\s*\?))")


def to_plain(expression: str) -> str | None:
    """None if it has no such spelling. Its brackets must be balanced."""
    # For each open bracket, what its first comma and its end become.
    opened: list[dict[str, str]] = []
    chained = False

    def respell(token: re.Match[str]) -> str:
        nonlocal chained
        inside, optional = opened[-1] if opened else {}, bool(token["field"])
        if token["bind"]:
            opened.append({",": f"].map({token['bind']},", "end": ")[0]"})
            text = "["
        elif token["index"]:
            opened.append({"end": ")", "optional": ""})
            text = ".lookUp("
        elif token["domain"]:
            opened.append({"end": ")"})
            text = f".{token['domain']}.domain("
        elif token["close"] and opened:
            text, optional = opened.pop().get("end", token[0]), "optional" in inside
        elif token["open"]:
            opened.append({})
            text = token[0]
        else:
            text = f'.lookUp("{token["field"]}")' if optional else inside.pop(token[0], token[0])
        chained |= optional and bool(_CHAINED.match(expression, token.end()))
        return text

    plain = _TOKEN.sub(respell, expression)
    return None if chained else plain
