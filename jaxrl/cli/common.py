"""What the commands share. Each imports its work only when it runs, to keep `--help` fast."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seed for the whole run.")]


@contextlib.contextmanager
def reporting(*kinds: type[Exception]) -> Iterator[None]:
    """Ends the command with the message of such an error, and no traceback."""
    try:
        yield
    except kinds as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from error
