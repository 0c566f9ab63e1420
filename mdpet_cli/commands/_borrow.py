"""Let one command offer the options of others, with the same names, defaults, checks and help."""

import inspect
from collections.abc import Callable


def options_of[F: Callable[..., None]](lender: Callable[..., None], *, but: str) -> Callable[[F], F]:
    """Add the lender's parameters, except those named in `but`, to a command that takes them as `**keywords`."""

    def extend(command: F) -> F:
        own = inspect.signature(command).parameters
        lent = {name: each for name, each in inspect.signature(lender).parameters.items() if name not in but.split()}
        both = (dict(own) | lent).values()
        named = [each.replace(kind=each.KEYWORD_ONLY) for each in both if each.kind != each.VAR_KEYWORD]
        command.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in named}
        return command

    return extend
