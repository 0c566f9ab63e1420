"""The one error that users see without a traceback."""


class InputError(Exception):
    """Something the user can put right. The message says which file, what was found and what to do."""
