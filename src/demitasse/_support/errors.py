"""Tells a user's mistake, which gets one line, from a bug of ours, which gets a traceback."""


class InputError(ValueError):
    """A file, a picture or an argument cannot be used. The message says why."""


MISTAKES = InputError, OSError


def reason(error: Exception) -> str:
    """A library's error, for within a line of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
