"""The option `--labels`, which numbers the words in a table's column of choices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import typer

Labels = Annotated[
    list[str] | None,
    typer.Option(help="A text column's words for 0, 1, ..., as in valve=shut,open. Repeatable."),
]


def parse(options: Sequence[str] | None) -> dict[str, list[str]]:
    labels = {}
    for option in options or ():
        name, _, words = (part.strip() for part in option.partition("="))
        if not name or not words:
            raise ValueError(f"--labels takes COLUMN=WORDS, as in valve=shut,open, not {option!r}.")
        labels[name] = [word.strip() for word in words.split(",")]
    return labels
