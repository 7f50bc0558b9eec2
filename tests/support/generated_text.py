"""Seeded text for the parsers: mostly well formed, and sometimes damaged."""

KEYS = ("a", "in", "example.com/tier", "workload-type")
VALUES = ("", "job", "in", "7", "12", "notin")
_DAMAGE = (*"(),!=<> \t/-_.*é\"'", "in", "notin", "A", "x" * 64, "9" * 20, "==", ",,")


def selector_text(rng):
    text = rng.choice((",", ", ", " ,")).join(_requirement(rng) for _ in range(rng.randint(1, 3)))
    for _ in range(rng.choice((0, 1, 1, 2))):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(("", *_DAMAGE)) + text[at + rng.randint(0, 1) :]
    return text


def _requirement(rng):
    key, space = rng.choice(KEYS), rng.choice(("", " "))
    values = f",{space}".join(rng.choices(VALUES, k=rng.randint(0, 4)))
    return rng.choice(
        (
            rng.choice(("", "!", "! ")) + key,
            space.join((key, rng.choice(("=", "==", "!=")), rng.choice(VALUES))),
            space.join((key, rng.choice("<>"), rng.choice(("0", "7", "010", "-1")))),
            f"{key} {rng.choice(('in', 'notin'))}{space}({values})",
        )
    )


def quantity_text(rng):
    whole, part = rng.randrange(2000), rng.randrange(1, 10_000)
    number = rng.choice((f"{whole}", f"{whole}", f"+{whole}", f"{whole}.{part}", f".{part}"))
    good = ("", "n", "u", "m", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti", "e3", "E-2", "e+1")
    bad = ("K", "ki", "GB", "g", " Gi", "e", "e1.5", "Gii", ",5", "mi")
    return number + rng.choice(good if rng.random() < 0.75 else bad)
