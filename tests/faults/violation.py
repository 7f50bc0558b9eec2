"""How a check fails."""


class Violation(AssertionError):
    pass


def require(holds, complaint):
    if not holds:
        raise Violation(complaint)
