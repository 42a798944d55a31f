"""What the commands share. Each imports its work only when it runs, to keep `--help` fast."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seed for the whole run.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output at --out.")]
OnePolicy = Annotated[Path, typer.Argument(help="A saved policy's folder.")]
PolicyId = Annotated[
    str | None, typer.Option(help="Which of the policies, if several agents' are saved together.")
]
Policies = Annotated[
    list[Path], typer.Argument(metavar="POLICY...", help="Saved policies' folders.")
]
Task = Annotated[
    str | None,
    typer.Option(help="A task from `jaxrl list`.", show_default="the one saved with the policy"),
]
Steps = Annotated[int, typer.Option(min=1, help="End an episode after this many steps at most.")]
ActionRepeat = Annotated[
    int | None,
    typer.Option(min=1, help="How many steps each action lasts.", show_default="as saved"),
]
Gamma = Annotated[float, typer.Option(min=0, max=1, help="The discount of a value.")]
Deterministic = Annotated[
    bool, typer.Option("--deterministic", help="Value a policy's mode, and not its samples.")
]


def refuse_to_replace(out: Path, overwrite: bool) -> None:
    if out.is_file() and not overwrite:
        raise FileExistsError(f"{out} exists. Pass --overwrite to replace it.")


@contextlib.contextmanager
def cleaning_up_if_terminated() -> Iterator[None]:
    """Lets `kill` or a closed terminal unwind the stack as Ctrl-C does, which removes a draft."""
    with handling(lambda number: sys.exit(128 + number), "SIGTERM", "SIGHUP"):
        yield


@contextlib.contextmanager
def handling(handler: Callable[[int], None], *names: str) -> Iterator[None]:
    """Of those signals, unless they are ignored, as under `nohup`."""
    with contextlib.ExitStack() as stack:
        for number in (x for x in signal.Signals if x.name in names):
            if signal.getsignal(number) != signal.SIG_IGN:
                before = signal.signal(number, lambda number, _: handler(number))
                stack.callback(signal.signal, number, before)
        yield


@contextlib.contextmanager
def reporting(*kinds: type[Exception]) -> Iterator[None]:
    """Ends the command with the message of such an error, and no traceback."""
    try:
        yield
    except kinds as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from error
