"""The one kind of error that is shown to a person without a traceback."""


class GanglineError(Exception):
    """Its message is a line or two that name the object, the cause and the fix."""
