"""`jaxrl predict`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer
from rich import progress
from rich.console import Console

from jaxrl.cli.common import (
    AsJson,
    OnePolicy,
    Overwrite,
    PolicyId,
    Seed,
    cleaning_up_if_terminated,
    refuse_to_replace,
    reporting,
)
from jaxrl.cli.labels import Labels, parse


def command(
    policy: OnePolicy,
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="Observations: .csv, .tsv or .parquet.")
    ],
    out: Annotated[Path, typer.Option(help="The actions to write: .csv, .tsv or .parquet.")],
    keep: Annotated[
        list[str] | None,
        typer.Option(help="Columns to pass through. Repeat it, or put commas between them."),
    ] = None,
    labels: Labels = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Sample each action, and do not take the mode.")
    ] = False,
    log_prob: Annotated[
        bool, typer.Option("--log-prob", help="Add the column action_logp.")
    ] = False,
    seed: Seed = 0,
    policy_id: PolicyId = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write a policy's action for each row of a file, of any size."""
    import jax

    from jaxrl.serving import RLPredictor, streaming

    console = Console(stderr=True)
    bar = progress.Progress(console=console, transient=True, disable=not console.is_terminal)
    with reporting(OSError, ValueError), cleaning_up_if_terminated(), bar:
        if out.exists() and source.exists() and out.samefile(source):
            raise ValueError(f"{out} is the input. Write the actions to another file.")
        refuse_to_replace(out, overwrite)
        task = bar.add_task("Predicting", total=1)
        summary = streaming.predict(
            RLPredictor.from_checkpoint(policy, policy_id=policy_id),
            source,
            out,
            jax.random.key(seed) if sample else None,
            log_prob,
            keep or (),
            lambda share: bar.update(task, completed=share),
            parse(labels),
            overwrite,
        )
    if as_json:
        paths = {"policy": str(policy), "input": str(source), "out": str(out)}
        typer.echo(json.dumps({"command": "predict"} | paths | summary, indent=2))
        return
    typer.echo(f"Wrote {summary['rows']:,} rows of {', '.join(summary['columns'])} to {out}")
    if summary["guarded_cells"]:
        typer.echo(
            f"Cells that a spreadsheet would run as formulas now start with an apostrophe: "
            f"{summary['guarded_cells']:,}. Parquet keeps them as they are."
        )
