"""`jaxrl ope`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.console import Console

from jaxrl.cli.common import (
    AsJson,
    Deterministic,
    Gamma,
    Overwrite,
    Policies,
    Seed,
    refuse_to_replace,
    reporting,
)
from jaxrl.cli.labels import Labels


def command(
    logs: Annotated[str, typer.Argument(help="A file, a folder or a quoted glob of logs.")],
    policies: Policies,
    gamma: Gamma = 0.99,
    estimator: Annotated[
        list[str] | None,
        typer.Option(help="is, wis, dr, wdr, fqe or model. Repeatable.", show_default="all"),
    ] = None,
    out: Annotated[Path, typer.Option(help="The HTML report to write.")] = Path("ope-report.html"),
    truth: Annotated[
        Path | None, typer.Option(help="What `jaxrl evaluate --json` printed, to score against.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(help="Where a column is, as in rewards=score or obs=x,v. Repeatable."),
    ] = None,
    labels: Labels = None,
    deterministic: Deterministic = False,
    updates: Annotated[
        int | None,
        typer.Option(min=1, help="Gradient steps for each network.", show_default="each model's"),
    ] = None,
    action_repeat: Annotated[
        int | None,
        typer.Option(min=1, help="How many steps a row lasts, if the logs do not say."),
    ] = None,
    action_units: Annotated[
        Literal["task", "policy"] | None,
        typer.Option(help="Whose units the logged actions are in, if the logs do not say."),
    ] = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Rank policies from the logs of others, and say how far each estimate can be trusted."""
    from jaxrl._core import files
    from jaxrl.cli.ope import alignment, estimation, inputs, page, text, verdicts

    with reporting(OSError, ValueError, ImportError):
        if out.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"The report's name must end in .html, unlike {out}.")
        refuse_to_replace(out, overwrite)
        methods, declared = (
            estimation.choose(estimator),
            alignment.Declared(action_repeat, action_units),
        )
        with files.drafting(out, overwrite) as draft:
            study = inputs.read(
                logs, column or [], policies, truth, gamma, deterministic, declared, labels
            )
            results = estimation.run(study, methods, updates, seed, Console(stderr=True))
            summary = verdicts.summarize(study, results) | {"seed": seed, "report": str(out)}
            draft.write_text(page.render(summary), "utf-8", errors="replace")
    if as_json:
        typer.echo(json.dumps(summary, indent=2, allow_nan=False))
    else:
        text.show(summary, Console(highlight=False, markup=False, emoji=False))
