"""Wording shared by error messages."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 20


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Says that there is no `kind` called `name`, with the nearest match or the choices."""
    choices = [choice for choice in known if choice]
    if nearest := difflib.get_close_matches(str(name), choices, n=1):
        return f"There is no {kind} {name!r}. Did you mean {nearest[0]!r}?"
    listed = ", ".join(choices[:_MOST_LISTED]) + (", ..." if len(choices) > _MOST_LISTED else "")
    return f"There is no {kind} {name!r}. The choices are: {listed or 'none'}."
