"""The one error that users see without a traceback."""


class InputError(Exception):
    """Something the user can put right. The message says which file, what was found and what to do."""


def explain(error: OSError) -> str:
    """One line for a missing file, a full disk and the like."""
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."
